package changes

import (
	"encoding/binary"
	"encoding/gob"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"
)

// Stamp is what a file's metadata says about its version. No program can set Ctime back.
type Stamp struct {
	// Mode has the permission bits and the type. Pipes, sockets and block devices are fs.ModeIrregular.
	Mode  fs.FileMode
	Size  int64
	Inode uint64
	// Mtime and Ctime are in nanoseconds since 1970.
	Mtime, Ctime int64
}

// IsFile reports whether this is a regular file or a symbolic link, which is what a Version can hold.
func (s Stamp) IsFile() bool { return s.Mode.IsRegular() || s.Mode == LinkMode }

// Entry is a name in a directory.
type Entry struct {
	Name string
	Stamp
	// Names counts its hard links.
	Names uint32
	// Hash is zero unless the caller that made the record filled it in.
	Hash Hash
}

// Record is a tree at one time.
type Record struct {
	// Dirs has every directory that was read.
	Dirs map[string]Listing
	// Uncovered names the directories that were not read. Nothing is known about what lies below them.
	Uncovered []LeftOut
	Started   time.Time
}

type recordHeader struct {
	Dirs      int
	Uncovered []LeftOut
	Started   time.Time
}

type recordDir struct {
	Path    string
	Listing Listing
}

// Encode writes a directory at a time, because gob holds several copies of each value.
func (r *Record) Encode(encoder *gob.Encoder) error {
	if err := encoder.Encode(recordHeader{len(r.Dirs), r.Uncovered, r.Started}); err != nil {
		return err
	}
	for path, listing := range r.Dirs {
		if err := encoder.Encode(recordDir{path, listing}); err != nil {
			return err
		}
	}
	return nil
}

// Decode undoes Encode. It trusts the data, as ReadChecked allows.
func (r *Record) Decode(decoder *gob.Decoder) error {
	var header recordHeader
	if err := decoder.Decode(&header); err != nil {
		return err
	}
	*r = Record{Dirs: make(map[string]Listing, header.Dirs), Uncovered: header.Uncovered, Started: header.Started}
	for range header.Dirs {
		var dir recordDir
		if err := decoder.Decode(&dir); err != nil {
			return err
		}
		r.Dirs[dir.Path] = dir.Listing
	}
	return nil
}

// Racy reports whether a file changed so shortly before the record that another change could leave its stamp as it is.
func (r *Record) Racy(s Stamp) bool {
	tick := 50 * time.Millisecond
	if s.Ctime%int64(time.Second) == 0 { // Lustre, for one, keeps whole seconds
		tick = 2 * time.Second
	}
	return s.Ctime >= r.Started.Add(-tick).UnixNano()
}

// All yields every entry with its path. A directory comes before what it holds.
func (r *Record) All() iter.Seq2[string, Entry] {
	return func(yield func(string, Entry) bool) {
		for _, dir := range sortedDirs(r.Dirs) {
			for entry := range r.Dirs[dir].All() {
				if !yield(Join(dir, entry.Name), entry) {
					return
				}
			}
		}
	}
}

func sortedDirs(dirs map[string]Listing) []string {
	sorted := slices.Sorted(maps.Keys(dirs))
	if root, found := slices.BinarySearch(sorted, "."); found { // names such as "#a" sort before it
		copy(sorted[1:], sorted[:root])
		sorted[0] = "."
	}
	return sorted
}

// Finder returns a function that looks up paths. It is quick while they stay in one directory.
func (r *Record) Finder() func(path string) (Entry, bool) {
	var last string
	var entries []Entry
	return func(path string) (Entry, bool) {
		dir, name := Split(path)
		if dir != last {
			last, entries = dir, slices.AppendSeq(entries[:0], r.Dirs[dir].All())
		}
		i, found := slices.BinarySearchFunc(entries, name, func(e Entry, name string) int { return strings.Compare(e.Name, name) })
		if !found {
			return Entry{}, false
		}
		return entries[i], true
	}
}

// Listing is a directory's entries, sorted by name and packed. Each number is stored as its
// difference from the entry before, so an entry takes about 15 bytes and its name.
type Listing string

// NewListing packs sorted entries.
func NewListing(entries []Info) Listing {
	packed := make([]byte, 0, 32*len(entries))
	var last Stamp
	for _, e := range entries {
		hash := e.Hash[:]
		if e.Hash == (Hash{}) {
			hash = nil
		}
		for _, number := range [...]int64{
			int64(len(e.Name)), int64(len(hash)), int64(e.Mode) - int64(last.Mode), e.Size,
			int64(e.Inode - last.Inode), e.Mtime - last.Mtime, e.Ctime - last.Ctime, int64(e.Names),
		} {
			packed = binary.AppendVarint(packed, number)
		}
		packed = append(append(packed, e.Name...), hash...)
		last = e.Stamp
	}
	return Listing(packed)
}

// All yields the entries in order.
func (l Listing) All() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for r := (listingReader{rest: string(l)}); r.next() && yield(r.entry); {
			continue
		}
	}
}

type listingReader struct {
	rest  string
	entry Entry
}

func (r *listingReader) next() bool {
	if r.rest == "" {
		return false
	}
	e := &r.entry
	nameLength, hashLength := r.number(), r.number()
	e.Mode += fs.FileMode(r.number())
	e.Size = r.number()
	e.Inode += uint64(r.number())
	e.Mtime += r.number()
	e.Ctime += r.number()
	e.Names = uint32(r.number())
	e.Name, e.Hash = r.rest[:nameLength], Hash{}
	copy(e.Hash[:hashLength], r.rest[nameLength:])
	r.rest = r.rest[nameLength+hashLength:]
	return true
}

func (r *listingReader) number() int64 {
	number, length := binary.Varint([]byte(r.rest[:min(len(r.rest), binary.MaxVarintLen64)]))
	r.rest = r.rest[length:]
	return number
}
