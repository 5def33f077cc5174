package mediator

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// socketFiles knows which Unix sockets are the sandbox's own. A read-only mount does not stop a connection,
// and a host service's socket may lie in any listed directory.
type socketFiles struct {
	own sync.Map // of fileID
	// bound holds the full path of each socket that was bound by a relative one, until it listens.
	bound sync.Map
}

// fileID has the time of birth, since an inode's number is used again.
type fileID struct {
	major, minor uint32
	inode        uint64
	birth        unix.StatxTimestamp
}

// socketFile is an open path, so that what was checked is what is connected to.
type socketFile struct {
	fd           int
	id           fileID
	isMountPoint bool
}

func openSocketFile(root, path string) (socketFile, error) {
	dir, err := unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return socketFile{}, err
	}
	defer unix.Close(dir)
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(dir, path, how)
	for errors.Is(err, unix.EAGAIN) { // a rename anywhere on the host has raced a ".."
		fd, err = unix.Openat2(dir, path, how)
	}
	if err != nil {
		return socketFile{}, err
	}
	var stat unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_BTIME|unix.STATX_MTIME, &stat); err != nil {
		_ = unix.Close(fd)
		return socketFile{}, err
	}
	id := fileID{major: stat.Dev_major, minor: stat.Dev_minor, inode: stat.Ino, birth: stat.Btime}
	if stat.Mask&unix.STATX_BTIME == 0 { // as on NFS; use does not change a socket's
		id.birth = stat.Mtime
	}
	return socketFile{fd: fd, id: id, isMountPoint: stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0}, nil
}

func (f socketFile) close()           { _ = unix.Close(f.fd) }
func (f socketFile) address() address { return pathAddress("/proc/self/fd/" + strconv.Itoa(f.fd)) }

// absolute spells a path so that it means the same to us as to the caller. Programs shorten long ones through /proc/self/fd.
func (c *call) absolute(path string) string {
	link, rest := "cwd", path
	if below, found := strings.CutPrefix(path, "/proc/self/fd/"); found {
		link, rest, _ = strings.Cut(below, "/")
		link = "fd/" + link
	} else if filepath.IsAbs(path) {
		return path
	}
	dir, _ := os.Readlink(c.proc(link))
	return strings.TrimSuffix(dir+"/"+rest, "/")
}

func (files *socketFiles) noteBind(c *call, s socket, path string) {
	if full := c.absolute(path); full != path {
		files.bound.Store(s.inode, full)
	}
}

func (files *socketFiles) noteListener(c *call, s socket, path string) {
	if full, noted := files.bound.LoadAndDelete(s.inode); noted {
		path = full.(string)
	}
	if !s.has(unix.SOL_SOCKET, unix.SO_ACCEPTCONN) {
		files.adopt(c.proc("root"), c.absolute(path), s.kind)
	}
}

// adopt takes the file of a socket that is about to listen. Were it swapped for a host service's, that one would answer.
func (files *socketFiles) adopt(root, path string, kind int) {
	file, err := openSocketFile(root, path)
	if err != nil {
		return
	}
	defer file.close()
	probe, err := newSocket(unix.AF_UNIX, kind|unix.SOCK_NONBLOCK)
	if err != nil {
		return
	}
	defer probe.close()
	if errors.Is(probe.connect(file.address()), unix.ECONNREFUSED) {
		files.own.Store(file.id, true)
	}
}

func (m *Mediator) connectUnix(c *call, s socket, to address) error {
	path := to.path()
	switch _, unconnected := s.name(unix.SYS_GETPEERNAME); {
	case unconnected == nil: // a signal has restarted the call
		return nil
	case to.family() != unix.AF_UNIX:
		return unix.EINVAL
	case path == "" && m.fence == nil: // the namespace has its own abstract names
		return s.connect(to)
	case path == "":
		if path = m.fence.abstractFile(to); path == "" {
			return unix.ECONNREFUSED
		}
	}
	path = c.absolute(path)
	file, err := openSocketFile(c.proc("root"), path)
	if err != nil {
		return err
	}
	defer file.close()
	if _, own := m.files.own.Load(file.id); !own && !mountedByName(path, file) {
		// Not "permission denied": a server that finds the file of an earlier run replaces it only on this answer.
		return unix.ECONNREFUSED
	}
	return s.connect(file.address())
}

// mountedByName looks among our own mounts, since the caller may have made some in a namespace of its own.
func mountedByName(path string, file socketFile) bool {
	ours, err := openSocketFile("/", path)
	if err != nil {
		return false
	}
	defer ours.close()
	return ours.isMountPoint && ours.id == file.id
}

// abstractNames are kept as files in a private directory, since without a namespace the whole host shares those names.
type abstractNames struct {
	dir    string
	byName map[string]string
	byFile map[string]address
}

func (f *fence) abstractFile(name address) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.abstract.byName[string(name)]
}

func (f *fence) bindAbstract(s socket, name address) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	names := &f.abstract
	if names.dir == "" {
		if names.dir, err = os.MkdirTemp("/dev/shm", ".abstract"); err != nil {
			return err
		}
		names.byName, names.byFile = map[string]string{}, map[string]address{}
	}
	file := names.byName[string(name)]
	if bound, _ := s.name(unix.SYS_GETSOCKNAME); file != "" && bound.path() == file { // a signal has restarted the call
		return nil
	} else if file == "" {
		file = filepath.Join(names.dir, strconv.Itoa(len(names.byName)))
	} else if isBound(file) {
		return unix.EADDRINUSE
	}
	_ = os.Remove(file)
	if err := s.bind(pathAddress(file)); err != nil {
		return err
	}
	names.byName[string(name)], names.byFile[file] = file, name
	return nil
}

// isBound asks with a socket of the wrong type, which the server does not notice.
func isBound(file string) bool {
	probe, err := newSocket(unix.AF_UNIX, unix.SOCK_DGRAM)
	if err != nil {
		return false
	}
	defer probe.close()
	return errors.Is(probe.connect(pathAddress(file)), unix.EPROTOTYPE)
}
