package merge

import (
	"errors"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
)

// beforeWrite is called before every change to the workspace or the journal. Tests fail or kill there.
var beforeWrite = func() error { return nil }

// tree reaches the files of a workspace without following any link. os.Root would follow one that leads into .git.
type tree struct {
	root *os.File
	// dirs are the directories that were used last.
	dirs map[string]*os.File
}

func openTree(dir string) (*tree, error) {
	root, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	return &tree{root: root, dirs: map[string]*os.File{}}, err
}

func (t *tree) close() {
	t.forget()
	_ = t.root.Close()
}

// forget makes the next calls look up their directories again.
func (t *tree) forget() {
	for name, dir := range t.dirs {
		_ = dir.Close()
		delete(t.dirs, name)
	}
}

// dir returns a directory that stays open only until the next call.
func (t *tree) dir(name string) (*os.File, error) {
	const kept = 64
	if name == "." {
		return t.root, nil
	}
	if dir := t.dirs[name]; dir != nil {
		return dir, nil
	}
	dir, err := t.open(name, os.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	if len(t.dirs) == kept {
		t.forget()
	}
	t.dirs[name] = dir
	return dir, nil
}

// at makes a system call on name's last element.
func (t *tree) at(op, name string, call func(dir int, base string) error) error {
	dir, err := t.dir(path.Dir(name))
	if err != nil {
		return err
	}
	err = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = call(int(dir.Fd()), path.Base(name))
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: name, Err: err}
	}
	return nil
}

// write is at, for a call that changes something.
func (t *tree) write(op, name string, call func(dir int, base string) error) error {
	if err := beforeWrite(); err != nil {
		return err
	}
	return t.at(op, name, call)
}

// isAbsent counts a name as missing also when a file or a link stands where one of its directories would be.
func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// open does not wait for a named pipe.
func (t *tree) open(name string, flag int) (file *os.File, err error) {
	err = t.at("open", name, func(dir int, base string) error {
		fd, err := unix.Openat(dir, base, flag|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
		if err == nil {
			file = os.NewFile(uintptr(fd), name)
		}
		return err
	})
	return file, err
}

// entry is what lstat says.
type entry struct{ unix.Stat_t }

func (e *entry) is(kind uint32) bool { return e != nil && uint32(e.Mode)&unix.S_IFMT == kind } //nolint:unconvert // 16 bits on macOS

func (e *entry) isDir() bool { return e.is(unix.S_IFDIR) }

// mode keeps setuid, setgid and sticky as the system numbers them, so that chmod can put them back.
func (e *entry) mode() fs.FileMode {
	if e.is(unix.S_IFLNK) {
		return changes.LinkMode
	}
	return fs.FileMode(e.Mode & 0o7777)
}

type inode struct{ device, number uint64 }

func (e *entry) inode() inode { return inode{uint64(e.Dev), e.Ino} } //nolint:unconvert // 32 bits on macOS

var stampSeed = maphash.MakeSeed()

// stamp changes when the file is written or replaced. It leaves out what changes with the file's other names.
func (e *entry) stamp() uint64 {
	if e == nil || e.isDir() {
		return 0
	}
	return maphash.Comparable(stampSeed, [...]int64{int64(e.Ino), e.Size, e.Mtim.Nano(), int64(e.Mode), int64(e.Uid), int64(e.Gid)})
}

// lstat returns nil where there is nothing.
func (t *tree) lstat(name string) (*entry, error) {
	var e entry
	err := t.at("lstat", name, func(dir int, base string) error {
		return unix.Fstatat(dir, base, &e.Stat_t, unix.AT_SYMLINK_NOFOLLOW)
	})
	if isAbsent(err) {
		return nil, nil
	}
	return &e, err
}

// read returns the entry at name, and its version if it is a file or a link.
func (t *tree) read(name string) (*entry, *changes.Version, error) {
	e, err := t.lstat(name)
	if err != nil || !e.is(unix.S_IFREG) && !e.is(unix.S_IFLNK) {
		return e, nil, err
	}
	content, err := t.content(name, e.mode())
	if err != nil {
		return e, nil, err
	}
	defer content.Close()
	v, err := changes.VersionOf(e.mode(), content)
	return e, v, err
}

func (t *tree) content(name string, mode fs.FileMode) (io.ReadCloser, error) {
	if mode != changes.LinkMode {
		return t.open(name, os.O_RDONLY)
	}
	var target [unix.PathMax]byte
	var n int
	err := t.at("readlink", name, func(dir int, base string) (err error) {
		n, err = unix.Readlinkat(dir, base, target[:])
		return err
	})
	return io.NopCloser(strings.NewReader(string(target[:max(n, 0)]))), err
}

func (t *tree) rename(from, to string) error { return t.between("rename", from, to, unix.Renameat) }

func (t *tree) link(from, to string) error {
	return t.between("link", from, to, func(fromDir int, from string, toDir int, to string) error {
		return unix.Linkat(fromDir, from, toDir, to, 0)
	})
}

func (t *tree) between(op, from, to string, call func(int, string, int, string) error) error {
	// Looking up the second directory could close one that dir returned.
	fromDir, err := t.open(path.Dir(from), os.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer fromDir.Close()
	return t.write(op, to, func(dir int, base string) error { return call(int(fromDir.Fd()), path.Base(from), dir, base) })
}

func (t *tree) mkdir(name string, mode uint32) error {
	return t.write("mkdir", name, func(dir int, base string) error { return unix.Mkdirat(dir, base, mode) })
}

func (t *tree) chmod(name string, mode fs.FileMode) error {
	return t.write("chmod", name, func(dir int, base string) error { return chmodNoFollow(dir, base, uint32(mode)) })
}

func (t *tree) remove(name string) error {
	return t.write("remove", name, func(dir int, base string) error { return unix.Unlinkat(dir, base, 0) })
}

// removeIfEmpty removes a directory, and reports whether it is gone.
func (t *tree) removeIfEmpty(name string) (bool, error) {
	t.forget()
	err := t.write("rmdir", name, func(dir int, base string) error { return unix.Unlinkat(dir, base, unix.AT_REMOVEDIR) })
	switch {
	case isAbsent(err):
		return true, nil
	case errors.Is(err, unix.ENOTEMPTY), errors.Is(err, unix.EEXIST):
		return false, nil
	}
	return err == nil, err
}

// walk visits what lies below dir, each directory after its contents.
func (t *tree) walk(dir string, visit func(name string, isDir bool) error) error {
	file, err := t.open(dir, os.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer file.Close()
	names, err := file.Readdirnames(0)
	if err != nil {
		return err
	}
	for _, base := range names {
		name := path.Join(dir, base)
		e, err := t.lstat(name)
		if err == nil && e.isDir() {
			err = t.walk(name, visit)
		}
		if err == nil {
			err = visit(name, e.isDir())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *tree) syncDir(name string) error {
	dir, err := t.dir(name)
	if isAbsent(err) {
		return nil
	}
	if err == nil {
		err = dir.Sync()
	}
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil // some network filesystems cannot sync a directory
	}
	return err
}
