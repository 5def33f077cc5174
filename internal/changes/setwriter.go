package changes

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const pendingName = "manifest.new"

// SetWriter replaces the set in a directory, and reuses its contents. Until Commit the old set
// stays whole. It is not safe for concurrent use.
type SetWriter struct {
	dir  string
	lock *os.File
	pack *pack
	// named tells whether the manifest on disk names pack, and committed is the length that it knows.
	named     bool
	committed int64
	// synced is how much of the pack is known to be on disk.
	synced extent
}

// NewSetWriter makes dir if it is missing. A directory has one writer at a time.
func NewSetWriter(dir string) (*SetWriter, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.OpenFile(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	w := &SetWriter{dir: dir, lock: lock}
	// Other errors mean a filesystem without locks, which must not cost the user's work.
	if errors.Is(unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		err = fmt.Errorf("another process is saving changes in %s; try again when it has ended", dir)
	} else {
		err = w.openPack()
	}
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	return w, nil
}

// openPack also clears away what a killed writer left. A damaged set has nothing to reuse.
func (w *SetWriter) openPack() error {
	old, err := openSet(w.dir, os.O_RDWR, false)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrDamaged) {
		fresh, err := createPack(w.dir)
		if err == nil {
			w.pack = fresh
		}
		return err
	}
	if err != nil {
		return err
	}
	w.pack, w.named, w.committed = old.pack, true, old.pack.end
	w.synced = extent{size: w.pack.end, stored: w.pack.stored}
	w.removeOtherPacks()
	return w.pack.file.Truncate(w.pack.end)
}

func (w *SetWriter) removeOtherPacks() {
	entries, _ := os.ReadDir(w.dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), packPrefix) && entry.Name() != w.pack.name {
			_ = os.Remove(filepath.Join(w.dir, entry.Name())) // the next writer tries again
		}
	}
}

// Has reports whether a content is stored.
func (w *SetWriter) Has(hash Hash) bool {
	_, held := w.pack.index[hash]
	return held
}

// Count is the number of contents.
func (w *SetWriter) Count() int { return len(w.pack.index) }

// Cost is the disk space that a stored content takes.
func (w *SetWriter) Cost(hash Hash) int64 { return w.pack.index[hash].stored }

// Store adds a content, unless it is there already. After an error the writer can still be used.
func (w *SetWriter) Store(mode fs.FileMode, content io.Reader) (*Version, error) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	n, err := fill(buf[:], content)
	v := &Version{Mode: mode, Size: int64(n)}
	var at extent
	switch {
	case errors.Is(err, io.EOF):
		if v.Hash = sha256.Sum256(buf[:n]); w.Has(v.Hash) {
			return v, nil
		}
		at, err = writeSparse(w.pack.file, w.pack.end, bytes.NewReader(buf[:n]))
	case err == nil:
		sum := sha256.New()
		at, err = writeSparse(w.pack.file, w.pack.end, io.TeeReader(io.MultiReader(bytes.NewReader(buf[:n]), content), sum))
		v.Size, v.Hash = at.size, Hash(sum.Sum(nil))
	}
	if err != nil {
		return nil, errors.Join(err, w.pack.file.Truncate(w.pack.end))
	}
	if w.Has(v.Hash) {
		return v, w.pack.file.Truncate(w.pack.end)
	}
	w.pack.add(v.Hash, at)
	return v, nil
}

// Sync writes the stored contents to disk. NFS may report a full quota only here. After an
// error, the contents that were stored since the last Sync are gone, and Has says so.
func (w *SetWriter) Sync() error {
	p := w.pack
	if p.end == w.synced.size {
		return nil
	}
	if err := p.file.Sync(); err != nil {
		p.end, p.stored = w.synced.size, w.synced.stored
		maps.DeleteFunc(p.index, func(_ Hash, at extent) bool { return at.offset+at.size > p.end })
		return errors.Join(err, p.file.Truncate(p.end))
	}
	w.synced = extent{size: p.end, stored: p.stored}
	return nil
}

// Reserve sets aside disk space for the manifest, so that Commit works after contents have filled the quota.
func (w *SetWriter) Reserve(size int64) error {
	return w.writePending(func(file io.Writer) error {
		_, err := io.CopyN(file, rand.Reader, size) // a filesystem may compress anything else
		return err
	})
}

// writePending overwrites in place, which keeps the blocks that Reserve took.
func (w *SetWriter) writePending(write func(io.Writer) error) error {
	file, err := os.OpenFile(filepath.Join(w.dir, pendingName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if err := write(file); err != nil {
		return errors.Join(err, file.Close())
	}
	end, err := file.Seek(0, io.SeekCurrent)
	if err == nil {
		err = errors.Join(file.Truncate(end), file.Sync())
	}
	return errors.Join(err, file.Close())
}

// Commit sorts changes and makes them the set. Every After must be stored; a Before that is
// not becomes unavailable. Contents that no change uses are forgotten.
func (w *SetWriter) Commit(changes []Change, leftOut []LeftOut) error {
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(a.Path, b.Path) })
	if err := checkPaths(changes); err != nil {
		return err
	}
	if err := w.Sync(); err != nil {
		return err
	}
	if err := w.keepOnly(changes); err != nil {
		return err
	}
	return w.publishAndCompact(&Set{Changes: changes, LeftOut: leftOut, pack: w.pack})
}

// CommitOnly is CommitContents that forgets the contents that are not used.
func (w *SetWriter) CommitOnly(used func(Hash) bool) error {
	if err := w.Sync(); err != nil {
		return err
	}
	maps.DeleteFunc(w.pack.index, func(hash Hash, _ extent) bool { return !used(hash) })
	return w.publishAndCompact(&Set{pack: w.pack})
}

func (w *SetWriter) publishAndCompact(set *Set) error {
	if err := w.publish(set); err != nil || !w.pack.wasteful() {
		return err
	}
	// The set is safe now. If there is no room to compact it, the next commit tries again.
	if fresh, err := w.pack.compact(w.dir); err == nil {
		set.pack = fresh
		if w.publish(set) != nil && w.pack != fresh {
			fresh.remove()
		}
	}
	return nil
}

// CommitContents makes a set of every stored content and no changes, for a caller that lists them elsewhere.
func (w *SetWriter) CommitContents() error {
	if err := w.Sync(); err != nil {
		return err
	}
	return w.publish(&Set{pack: w.pack})
}

func (w *SetWriter) keepOnly(changes []Change) error {
	used := make([]int64, 0, len(w.pack.index))
	for _, c := range changes {
		if c.After != nil && !w.Has(c.After.Hash) {
			return fmt.Errorf("the content of %q was not stored", c.Path)
		}
		for _, v := range []*Version{c.Before, c.After} {
			if v != nil && w.Has(v.Hash) {
				used = append(used, w.pack.index[v.Hash].offset)
			}
		}
	}
	slices.Sort(used)
	maps.DeleteFunc(w.pack.index, func(_ Hash, at extent) bool {
		_, found := slices.BinarySearch(used, at.offset)
		return !found
	})
	return nil
}

// publish replaces the manifest, and only then removes the pack that it named before.
func (w *SetWriter) publish(set *Set) error {
	encode := func(encoder *gob.Encoder) error { return encodeManifest(encoder, set) }
	if err := w.writePending(func(file io.Writer) error { return WriteChecked(file, manifestFormat, encode) }); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(w.dir, pendingName), filepath.Join(w.dir, manifestName)); err != nil {
		return err
	}
	if w.pack != set.pack {
		_ = w.pack.file.Close() // it was synced
	}
	w.pack, w.named, w.committed = set.pack, true, set.pack.end
	w.synced = extent{size: w.pack.end, stored: w.pack.stored}
	dir, err := os.Open(w.dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Sync(); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	w.removeOtherPacks()
	return nil
}

// Close drops whatever was not committed.
func (w *SetWriter) Close() error {
	var err error
	if w.pack != nil {
		_ = os.Remove(filepath.Join(w.dir, pendingName)) // there is none after a Commit
		if w.named {
			err = errors.Join(w.pack.file.Truncate(w.committed), w.pack.file.Close())
		} else {
			w.pack.remove()
		}
		w.pack = nil
	}
	// A child between fork and exec shares the lock, so closing alone might not release it.
	_ = unix.Flock(int(w.lock.Fd()), unix.LOCK_UN)
	return errors.Join(err, w.lock.Close())
}
