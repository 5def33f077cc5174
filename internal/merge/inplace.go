package merge

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
)

const (
	// sector is the least that an interrupted write leaves whole.
	sector = 512
	page   = 4096
	chunk  = 64 * page
)

// openAs opens a file of ours even if its mode forbids that. A kill can leave it with ownerAccess added.
func (t *tree) openAs(name string, flag int) (*os.File, error) {
	file, err := t.open(name, flag)
	if !errors.Is(err, unix.EACCES) {
		return file, err
	}
	e, statErr := t.lstat(name)
	if statErr != nil || !e.is(unix.S_IFREG) || !isOurs(e) {
		return nil, err
	}
	if err := t.chmod(name, e.mode()|ownerAccess); err != nil {
		return nil, err
	}
	file, err = t.open(name, flag)
	if err := t.chmod(name, e.mode()); err != nil {
		_ = file.Close() // it may be nil
		return nil, err
	}
	return file, err
}

const ownerAccess = 0o600

// hasMode allows for what openAs may have left, and for a write, which clears setuid and setgid.
func hasMode(mode fs.FileMode, v *changes.Version) bool {
	return mode == v.Mode || mode.Perm() == v.Mode.Perm() || mode.Perm() == v.Mode.Perm()|ownerAccess
}

// readAt fills buf, with zeros past the end of the file, and returns how many bytes the file had.
func readAt(file *os.File, buf []byte, offset int64) (int, error) {
	n, err := file.ReadAt(buf, offset)
	clear(buf[n:])
	if err == io.EOF {
		err = nil
	}
	return n, err
}

// writeInPlace lays source over the start of a file, which keeps its other names, and gives it a size and a mode.
// It writes only the pages that differ, so holes stay and putting back the old content takes no new blocks.
func (t *tree) writeInPlace(name, source string, size int64, mode fs.FileMode) error {
	from, err := t.open(source, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := t.openAs(name, os.O_RDWR)
	if err != nil {
		return err
	}
	if err := errors.Join(overlay(to, from, size), to.Sync(), to.Close()); err != nil {
		return err
	}
	return t.setMode(name, mode)
}

// setMode does nothing if the mode is right, since the file may be another user's.
func (t *tree) setMode(name string, mode fs.FileMode) error {
	e, err := t.lstat(name)
	if err != nil || e == nil || e.mode() == mode || e.mode().Perm() == mode.Perm() && !isOurs(e) {
		return err
	}
	return t.chmod(name, mode)
}

func overlay(to, from *os.File, size int64) error {
	info, err := to.Stat()
	if err != nil {
		return err
	}
	if info.Size() != size {
		if err := beforeWrite(); err != nil {
			return err
		}
		if err := to.Truncate(size); err != nil {
			return err
		}
	}
	have, want := make([]byte, min(chunk, size)), make([]byte, min(chunk, size))
	for offset := int64(0); offset < size; offset += chunk {
		n, fromErr := readAt(from, want, offset)
		_, toErr := readAt(to, have, offset)
		if err := errors.Join(fromErr, toErr); err != nil {
			return err
		}
		for start := 0; start < n; start += page {
			end := min(n, start+page)
			if bytes.Equal(have[start:end], want[start:end]) {
				continue
			}
			if err := beforeWrite(); err != nil {
				return err
			}
			if _, err := to.WriteAt(want[start:end], offset+int64(start)); err != nil {
				return err
			}
		}
	}
	return nil
}

// isPartlyWritten reports whether each sector of the step's file is as before writeInPlace, or as after it.
// Anything else is the user's edit.
func (t *tree) isPartlyWritten(s *step, oldFile, newFile string) (bool, error) {
	e, err := t.lstat(s.Path)
	if err != nil || !e.is(unix.S_IFREG) || e.Size != s.Old.Size && e.Size != max(s.Old.Size, s.New.Size) {
		return false, err
	}
	var files [3]*os.File
	var data [3][]byte
	for i, name := range []string{s.Path, oldFile, newFile} {
		if files[i], err = t.openAs(name, os.O_RDONLY); err != nil {
			return false, err
		}
		defer files[i].Close()
		data[i] = make([]byte, min(chunk, e.Size))
	}
	now, before, after := data[0], data[1], data[2]
	for offset := int64(0); offset < e.Size; offset += chunk {
		var n [3]int
		for i, file := range files {
			if n[i], err = readAt(file, data[i], offset); err != nil {
				return false, err
			}
		}
		copy(after[n[2]:], before[n[2]:])
		for start := 0; start < n[0]; start += sector {
			end := min(n[0], start+sector)
			if !bytes.Equal(now[start:end], before[start:end]) && !bytes.Equal(now[start:end], after[start:end]) {
				return false, nil
			}
		}
	}
	return true, nil
}
