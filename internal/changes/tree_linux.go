package changes

import (
	"io/fs"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// searchOnly needs no read permission, and spares NFS a round trip for each directory of a path.
const searchOnly = unix.O_PATH

// openBelow does in one call, since Linux 5.6, what otherwise takes two for each name. Any failure is left to the slow way.
func openBelow(root int, dir string) (fd int, opened bool) {
	if !strings.Contains(dir, "/") || strings.Contains(dir, "..") {
		return 0, false
	}
	fd, err := unix.Openat2(root, dir, &unix.OpenHow{Flags: searchOnly | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS})
	return fd, err == nil
}

// chmodAt goes through a descriptor, because fchmodat follows links before Linux 6.6.
func chmodAt(dir int, name string, mode fs.FileMode) error {
	fd, err := openAt(dir, name, unix.O_PATH|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		return unix.ELOOP
	}
	bits := uint32(mode.Perm())
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR { // a group's shared directory relies on these
		bits |= stat.Mode & (unix.S_ISGID | unix.S_ISVTX)
	}
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), bits)
}
