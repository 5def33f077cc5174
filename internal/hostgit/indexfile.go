package hostgit

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Index is a whole index file, to change and write again. Of its extensions it has only the cached trees.
type Index struct {
	Entries []Entry
	// Trees spares git from reading unchanged trees. Git does not check it, and commits whatever it says.
	Trees []byte
	// Written is the file's time, by which git tells the entries that it cannot trust.
	Written time.Time
}

// Entry is one stage of one path.
type Entry struct {
	Path string
	// Stat is what git saw of the file, as it stores it.
	Stat  [statLength]byte
	ID    string
	Flags Flags
}

// Flags are an entry's two words of flags, without the length of its path.
type Flags uint32

// The flags that an entry can have.
const (
	AssumeUnchanged Flags = 0x8000 << 16
	Stage           Flags = 0x3000 << 16
	SkipWorktree    Flags = 0x4000
	IntentToAdd     Flags = 0x2000
)

// The modes that an entry can have.
const (
	ModeFile       = 0o100644
	ModeExecutable = 0o100755
	ModeLink       = 0o120000
	ModeSubmodule  = 0o160000
)

const modeOffset = 24

// Mode is one of the modes above, unless the index is damaged.
func (e Entry) Mode() uint32 { return binary.BigEndian.Uint32(e.Stat[modeOffset:]) }

// NewEntry returns an entry whose file git has not seen.
func NewEntry(path string, mode uint32, id string) Entry {
	e := Entry{Path: path, ID: id}
	binary.BigEndian.PutUint32(e.Stat[modeOffset:], mode)
	return e
}

// See records a file as the entry's own, as git does once it has found the two equal.
func (e *Entry) See(file *unix.Stat_t) {
	for i, number := range []int64{
		file.Ctim.Sec, file.Ctim.Nsec, file.Mtim.Sec, file.Mtim.Nsec, 0, int64(file.Ino), int64(e.Mode()), int64(file.Uid), int64(file.Gid), file.Size,
	} {
		binary.BigEndian.PutUint32(e.Stat[4*i:], uint32(number))
	}
}

// Saw reports whether a file is untouched since git saw it, which must be before the index was written.
func (e Entry) Saw(file *unix.Stat_t, written time.Time) bool {
	const times, size = 16, 36
	now := e
	now.See(file)
	return [times]byte(now.Stat[:]) == [times]byte(e.Stat[:]) && [4]byte(now.Stat[size:]) == [4]byte(e.Stat[size:]) && time.Unix(file.Mtim.Unix()).Before(written)
}

// Compare gives the order of an index.
func (e Entry) Compare(other Entry) int {
	return cmp.Or(strings.Compare(e.Path, other.Path), cmp.Compare(e.Flags&Stage, other.Flags&Stage))
}

// ErrPartialIndex means that an index is split or sparse, so that it does not hold every path itself.
var ErrPartialIndex = errors.New("git's index is split or sparse")

// LoadIndex reads an index file, which may be hostile.
func LoadIndex(file *os.File, objects Objects) (Index, error) {
	const maxEntries, maxBytes = 20_000_000, 2 << 30
	r, count, err := newIndexReader(file, objects.IDLength())
	if err != nil || count > maxEntries {
		return Index{}, cmp.Or(err, ErrIndex)
	}
	index := Index{Entries: make([]Entry, 0, min(count, 1<<20)), Written: time.Unix(0, r.written)}
	for size := 0; len(index.Entries) < int(count); size += len(r.entry.Path) {
		if r.next() != nil || size > maxBytes {
			return Index{}, ErrIndex
		}
		var words [4]byte
		copy(words[:], r.fixed[statLength+r.idLength:r.length])
		both := string(r.entry.ID) + string(r.entry.Path)
		index.Entries = append(index.Entries, Entry{
			Path: both[r.idLength:], Stat: [statLength]byte(r.fixed[:]), ID: both[:r.idLength],
			Flags: Flags(binary.BigEndian.Uint32(words[:])) & (AssumeUnchanged | Stage | SkipWorktree | IntentToAdd),
		})
	}
	for {
		head, err := r.in.Peek(8 + r.idLength)
		if err != nil { // what is left is the checksum
			return index, nil //nolint:nilerr // as above
		}
		name, size := string(head[:4]), int64(binary.BigEndian.Uint32(head[4:]))
		_, _ = r.in.Discard(8)
		content := io.LimitReader(r.in, size)
		if name[0] < 'A' || name[0] > 'Z' { // git may not skip these either
			return Index{}, ErrPartialIndex
		} else if name == "TREE" {
			index.Trees, _ = io.ReadAll(io.LimitReader(content, 64<<20))
		}
		if left, _ := io.Copy(io.Discard, content); left > 0 && name == "TREE" {
			index.Trees = nil
		}
	}
}

// Write writes the index in a version that every git reads, and gives the file its time.
func (x Index) Write(file *os.File, objects Objects) error {
	const longestPath, secondWord = 0xfff, 0xffff
	version, sum := byte(2), objects.newHash()
	for i := range x.Entries {
		if x.Entries[i].Flags&secondWord != 0 {
			version = 3
		}
	}
	out := bufio.NewWriterSize(io.MultiWriter(file, sum), 1<<17)
	record := binary.BigEndian.AppendUint32([]byte{'D', 'I', 'R', 'C', 0, 0, 0, version}, uint32(len(x.Entries)))
	_, _ = out.Write(record) // Flush has the error
	for i := range x.Entries {
		e := &x.Entries[i]
		first := uint16(e.Flags>>16) | uint16(min(len(e.Path), longestPath))
		record = append(append(record[:0], e.Stat[:]...), e.ID...)
		if second := uint16(e.Flags); second == 0 {
			record = binary.BigEndian.AppendUint16(record, first)
		} else {
			record = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(record, first|extended), second)
		}
		record = append(record, e.Path...)
		record = append(record, "\x00\x00\x00\x00\x00\x00\x00\x00"[len(record)%8:]...)
		_, _ = out.Write(record)
	}
	if len(x.Trees) > 0 {
		_, _ = out.Write(binary.BigEndian.AppendUint32([]byte("TREE"), uint32(len(x.Trees))))
		_, _ = out.Write(x.Trees)
	}
	err := out.Flush()
	if err == nil {
		_, err = file.Write(sum.Sum(nil))
	}
	if err != nil || x.Written.IsZero() {
		return err
	}
	written := unix.NsecToTimeval(x.Written.UnixNano())
	return unix.Futimes(int(file.Fd()), []unix.Timeval{written, written})
}
