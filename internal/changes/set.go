// Package changes records a tree before and after a run, and stores what differs as a change set.
package changes

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Hash is the SHA-256 of a content.
type Hash [32]byte

// Version is a regular file, or a symbolic link whose content is its target.
//
// A Before whose content could not be kept is unavailable: Set.Open returns ErrUnavailable.
// If the content could not even be read, its Hash is zero, which no file on disk matches.
type Version struct {
	// Mode is a file's permission bits, or LinkMode.
	Mode fs.FileMode
	Size int64
	Hash Hash
}

// LinkMode is the Mode of every symbolic link.
const LinkMode = fs.ModeSymlink | fs.ModePerm

// Change is what happened to one path. Directories are implied by paths, as in git.
type Change struct {
	// Path is relative and clean. It need not be UTF-8.
	Path string
	// Before and After are nil where there is no file.
	Before, After *Version
	Ignored       bool
}

// LeftOut names something that a set or a record does not hold.
type LeftOut struct{ Path, Reason string }

// Set is a stored list of changes with their contents. It is safe for concurrent use.
type Set struct {
	// Changes is sorted by Path.
	Changes []Change
	LeftOut []LeftOut

	pack *pack
}

var (
	// ErrUnavailable means that a set names a Before but does not hold its content.
	ErrUnavailable = errors.New("the earlier content was not kept")
	// ErrDamaged means that stored data is not as it was written.
	ErrDamaged = errors.New("the stored data is damaged")
)

// OpenSet reads the set in dir. The error is fs.ErrNotExist only if there is none.
func OpenSet(dir string) (*Set, error) { return openSet(dir, os.O_RDONLY, true) }

func openSet(dir string, flag int, withChanges bool) (*Set, error) {
	// A writer may replace the manifest and remove its pack between our two opens.
	for range 5 {
		set, err := readManifest(dir, withChanges)
		if errors.Is(err, syscall.ESTALE) {
			continue
		}
		if err != nil {
			return nil, err
		}
		err = set.pack.open(dir, flag)
		if err == nil {
			return set, nil
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ESTALE) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%s: %w: its pack is missing", filepath.Join(dir, manifestName), ErrDamaged)
}

// Open returns the content of a Before or an After. Reading it from start to end checks its hash.
func (s *Set) Open(v *Version) (io.ReadSeekCloser, error) {
	at, held := s.pack.index[v.Hash]
	if !held {
		return nil, ErrUnavailable
	}
	return &checkedReader{section: s.pack.section(at), name: s.pack.file.Name(), want: v.Hash, sum: sha256.New()}, nil
}

// Close ends all reading from the set.
func (s *Set) Close() error { return s.pack.file.Close() }

// checkedReader fails instead of returning the last bytes of a content that has the wrong hash.
type checkedReader struct {
	section *io.SectionReader
	name    string
	want    Hash
	sum     hash.Hash
	// The first summed bytes are in sum.
	position, summed int64
}

func (r *checkedReader) Read(p []byte) (int, error) {
	n, err := r.section.Read(p)
	if r.position == r.summed {
		r.sum.Write(p[:n])
		r.summed += int64(n)
	}
	r.position += int64(n)
	short := err == io.EOF && r.position < r.section.Size()
	if short || r.summed == r.section.Size() && Hash(r.sum.Sum(nil)) != r.want {
		return 0, fmt.Errorf("%s: %w", r.name, ErrDamaged)
	}
	return n, err
}

func (r *checkedReader) Seek(offset int64, whence int) (int64, error) {
	position, err := r.section.Seek(offset, whence)
	if err == nil {
		r.position = position
	}
	return position, err
}

func (r *checkedReader) Close() error { return nil }
