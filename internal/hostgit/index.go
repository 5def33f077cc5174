package hostgit

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"os"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/textfile"
)

// IndexEntry is a tracked path. Its slices hold only until the next entry is read.
type IndexEntry struct {
	Path, ID []byte

	size         uint32
	mtime, ctime int64
	// racy is set if the file could have changed again within the tick in which the index was written.
	racy bool
}

// HasSize reports whether a file is as long as git saw it.
func (e *IndexEntry) HasSize(s changes.Stamp) bool { return e.size == uint32(s.Size) }

// Unchanged reports whether a file is untouched since git saw it. Unlike git, it honours no flag or setting that says not to look.
func (e *IndexEntry) Unchanged(s changes.Stamp) bool {
	return !e.racy && e.HasSize(s) && e.mtime == s.Mtime && e.ctime == s.Ctime
}

// ErrIndex means that a file is no index of version 2, 3 or 4.
var ErrIndex = errors.New("git's index is damaged, or in an unknown format")

// ReadIndex calls each for the entries of a repository's index, until that returns false. It starts no git, which
// cannot tell what is unchanged without running filters, and would look at every file a second time.
// Of a split index it reads both parts, so it may yield paths that are no longer tracked.
func ReadIndex(gitDir string, objects Objects, each func(*IndexEntry) bool) error {
	shared, err := readIndex(gitDir, "index", objects.IDLength(), each)
	if err == nil && shared != "" {
		_, err = readIndex(gitDir, "sharedindex."+shared, objects.IDLength(), each)
	}
	return err
}

func readIndex(gitDir, name string, idLength int, each func(*IndexEntry) bool) (shared string, err error) {
	file, err := textfile.OpenIn(gitDir, name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	r, count, err := newIndexReader(file, idLength)
	if err != nil {
		return "", err
	}
	for range count {
		if r.next() != nil {
			return "", ErrIndex
		}
		if len(r.entry.Path) > 0 && !each(&r.entry) { // a split index has entries without names
			return "", nil
		}
	}
	return r.sharedIndex(), nil
}

// indexReader follows gitformat-index(5).
type indexReader struct {
	in         *bufio.Reader
	idLength   int
	compressed bool
	written    int64
	// fixed[:length] is the last entry, up to its path.
	fixed  [128]byte
	length int
	entry  IndexEntry
}

const (
	statLength = 40
	// extended says that a second word of flags follows.
	extended = 0x4000
)

func newIndexReader(file *os.File, idLength int) (r *indexReader, entries uint32, err error) {
	info, err := file.Stat()
	if err != nil {
		return nil, 0, err
	}
	r = &indexReader{in: bufio.NewReaderSize(file, 1<<17), idLength: idLength, written: info.ModTime().UnixNano()}
	var header [12]byte
	if _, err := io.ReadFull(r.in, header[:]); err != nil || string(header[:7]) != "DIRC\x00\x00\x00" || header[7] < 2 || header[7] > 4 {
		return nil, 0, ErrIndex
	}
	r.compressed = header[7] == 4
	return r, binary.BigEndian.Uint32(header[8:]), nil
}

func (r *indexReader) next() error {
	e, fixed := &r.entry, r.fixed[:statLength+r.idLength+2]
	if _, err := io.ReadFull(r.in, fixed); err != nil {
		return err
	}
	number := func(i int) int64 { return int64(binary.BigEndian.Uint32(fixed[4*i:])) }
	e.ctime, e.mtime, e.size = number(0)*1e9+number(1), number(2)*1e9+number(3), uint32(number(9))
	e.ID, e.racy = fixed[statLength:][:r.idLength], e.mtime >= r.written
	length := len(fixed)
	if binary.BigEndian.Uint16(fixed[length-2:])&extended != 0 {
		length += 2
		_, _ = io.ReadFull(r.in, r.fixed[len(fixed):length]) // the next read fails too
	}
	r.length = length
	kept := 0
	if r.compressed {
		if kept = len(e.Path) - r.offset(); kept < 0 {
			return ErrIndex
		}
	}
	rest, err := r.in.ReadSlice(0)
	if err != nil {
		return err
	}
	e.Path = append(e.Path[:kept], rest[:len(rest)-1]...)
	if !r.compressed {
		_, err = r.in.Discard(-(length + len(rest)) & 7)
	}
	return err
}

// offset reads git's own kind of variable-length number, as far as a path's length can need.
func (r *indexReader) offset() int {
	b, _ := r.in.ReadByte()
	value := int(b & 0x7f)
	for i := 0; b&0x80 != 0 && i < 3; i++ {
		b, _ = r.in.ReadByte()
		value = (value+1)<<7 | int(b&0x7f)
	}
	return value
}

// sharedIndex looks among the extensions for the id of a split index's other part.
func (r *indexReader) sharedIndex() string {
	for {
		head, err := r.in.Peek(8 + r.idLength)
		if err != nil {
			return ""
		}
		if id := head[8:]; string(head[:4]) == "link" && len(bytes.Trim(id[:sha1.Size], "\x00")) > 0 {
			return hex.EncodeToString(id)
		}
		_, _ = r.in.Discard(8 + int(binary.BigEndian.Uint32(head[4:]))) // Peek sees the end
	}
}
