package changes

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Tree is a directory that someone hostile may be changing. Paths in it are relative and clean,
// with "." for the root. They are resolved one name at a time, and no link is ever followed.
type Tree struct {
	root *os.File
	// Unlock allows chmod on what the owner cannot read. Files get their modes back; directories do not.
	Unlock bool
}

// Info is an entry, and the facts about it that a record does not keep.
type Info struct {
	Entry
	UID, GID int
	// Used is Size without the holes.
	Used   int64
	Device uint64
}

// ErrNotFile means that a path is neither a regular file nor a symbolic link.
var ErrNotFile = errors.New("not a file or a symbolic link")

// OpenTree trusts the path of the root itself.
func OpenTree(root string) (*Tree, error) {
	fd, err := openAt(unix.AT_FDCWD, root, searchOnly|unix.O_DIRECTORY)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: root, Err: err}
	}
	return &Tree{root: os.NewFile(uintptr(fd), root)}, nil
}

// Close does not wait for calls that hang on a dead server.
func (t *Tree) Close() error { return t.root.Close() }

// Cursor reads from a tree, and keeps the last directory open. Each goroutine needs its own.
type Cursor struct {
	tree *Tree
	dir  string
	fd   int
}

// Cursor returns a cursor, which must be closed.
func (t *Tree) Cursor() *Cursor { return &Cursor{tree: t} }

// Close releases the last directory.
func (c *Cursor) Close() {
	if c.dir != "" {
		_ = unix.Close(c.fd) // it was only searched
		c.dir = ""
	}
}

// Dir returns a descriptor for calls like openat. It is valid until the cursor's next use.
func (c *Cursor) Dir(dir string) (int, error) {
	if dir == c.dir {
		return c.fd, nil
	}
	c.Close()
	root, err := c.tree.root.SyscallConn()
	if err != nil {
		return 0, err
	}
	var fd int
	if closed := root.Control(func(root uintptr) { fd, err = descend(int(root), dir) }); closed != nil {
		return 0, closed
	}
	if err != nil {
		return 0, err
	}
	c.dir, c.fd = dir, fd
	return fd, nil
}

// descend opens a directory below root.
func descend(root int, dir string) (int, error) {
	if fd, opened := openBelow(root, dir); opened {
		return fd, nil
	}
	first, rest, _ := strings.Cut(dir, "/")
	fd, err := enter(root, first)
	for err == nil && rest != "" {
		parent := fd
		first, rest, _ = strings.Cut(rest, "/")
		fd, err = enter(parent, first)
		_ = unix.Close(parent)
	}
	return fd, err
}

func enter(parent int, name string) (int, error) {
	if name == ".." {
		return 0, fs.ErrInvalid
	}
	fd, err := openAt(parent, name, searchOnly|unix.O_DIRECTORY|unix.O_NOFOLLOW)
	if errors.Is(err, unix.ELOOP) {
		err = unix.ENOTDIR
	}
	return fd, err
}

func openAt(dir int, name string, flags int) (int, error) {
	for {
		fd, err := unix.Openat(dir, name, flags|unix.O_CLOEXEC, 0)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

// Parent returns Dir of the directory that holds file, and the name in it.
func (c *Cursor) Parent(file string) (dir int, name string, err error) {
	parent, name := Split(file)
	dir, err = c.Dir(parent)
	return dir, name, err
}

// Stat describes a path. The error is ENOTDIR if a file or link is in the way.
func (c *Cursor) Stat(file string) (Info, error) {
	dir, name, err := c.Parent(file)
	if err != nil {
		return Info{}, err
	}
	return statAt(dir, name)
}

func statAt(dir int, name string) (Info, error) {
	for {
		var stat unix.Stat_t
		if err := unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW); !errors.Is(err, unix.EINTR) {
			return infoOf(name, &stat), err
		}
	}
}

func infoOf(name string, stat *unix.Stat_t) Info {
	mode := fs.FileMode(stat.Mode).Perm()
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
	case unix.S_IFDIR:
		mode |= fs.ModeDir
	case unix.S_IFLNK:
		mode = LinkMode
	case unix.S_IFCHR:
		mode |= fs.ModeDevice | fs.ModeCharDevice
	default:
		mode |= fs.ModeIrregular
	}
	stamp := Stamp{Mode: mode, Size: stat.Size, Inode: stat.Ino, Mtime: stat.Mtim.Nano(), Ctime: stat.Ctim.Nano()}
	return Info{
		Entry: Entry{Name: name, Stamp: stamp, Names: uint32(stat.Nlink)},
		UID:   int(stat.Uid), GID: int(stat.Gid), Used: min(stat.Size, stat.Blocks*512),
		Device: uint64(stat.Dev), //nolint:unconvert // the type differs between systems
	}
}

// File is an open regular file, or the target of a link. It ends at Size even if the file grows.
type File struct {
	Info Info
	*io.SectionReader
	// OS is nil for a link.
	OS *os.File
}

// Close closes OS.
func (f *File) Close() {
	if f.OS != nil {
		_ = f.OS.Close() // it was only read
	}
}

// Open never waits for a named pipe.
func (c *Cursor) Open(file string) (*File, error) {
	dir, name, err := c.Parent(file)
	if err != nil {
		return nil, err
	}
	const flags = unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK | unix.O_NOCTTY
	fd, err := openAt(dir, name, flags)
	if errors.Is(err, unix.EACCES) && c.tree.Unlock {
		if info, statErr := statAt(dir, name); statErr == nil && chmodAt(dir, name, info.Mode|0o400) == nil {
			fd, err = openAt(dir, name, flags)
			_ = chmodAt(dir, name, info.Mode) // it just worked
		}
	}
	if errors.Is(err, unix.ELOOP) {
		return openLink(dir, name)
	}
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		_ = unix.Close(fd)
		return nil, errors.Join(ErrNotFile, err)
	}
	opened := os.NewFile(uintptr(fd), file)
	return &File{Info: infoOf(name, &stat), SectionReader: io.NewSectionReader(opened, 0, stat.Size), OS: opened}, nil
}

// Text reads a file such as .gitignore. It returns "" for a link or an unreadable file, which git passes over too.
func (c *Cursor) Text(path string, limit int64) string {
	file, err := c.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	if !file.Info.Mode.IsRegular() || file.Size() > limit {
		return ""
	}
	text, _ := io.ReadAll(file)
	return string(text)
}

func openLink(dir int, name string) (*File, error) {
	info, err := statAt(dir, name)
	if err != nil {
		return nil, err
	}
	var buf [unix.PathMax]byte
	n, err := unix.Readlinkat(dir, name, buf[:])
	if errors.Is(err, unix.EINVAL) || info.Mode != LinkMode {
		return nil, ErrNotFile
	}
	if err != nil {
		return nil, err
	}
	return &File{Info: info, SectionReader: io.NewSectionReader(strings.NewReader(string(buf[:n])), 0, int64(n))}, nil
}

// OpenDir opens a directory for reading.
func (c *Cursor) OpenDir(dir string) (*os.File, error) {
	fd, err := c.Dir(dir)
	if err == nil {
		fd, err = openAt(fd, ".", unix.O_RDONLY|unix.O_DIRECTORY)
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), dir), nil
}

// Chmod changes the mode of anything but a link.
func (c *Cursor) Chmod(file string, mode fs.FileMode) error {
	dir, name, err := c.Parent(file)
	if err != nil {
		return err
	}
	return chmodAt(dir, name, mode)
}

// Gone reports whether an error means that a path was removed or replaced.
func Gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, ErrNotFile)
}
