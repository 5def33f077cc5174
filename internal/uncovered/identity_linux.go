package uncovered

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// identity tells the file at path from one that replaces it, and is "" if there is none. An inode's number is
// soon used again, so it adds the handle, which NFS has, or else the time of birth.
func identity(path string) string {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil {
		return ""
	}
	if handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, path, 0); err == nil {
		return fmt.Sprintf("%d %x", stat.Ino, handle.Bytes())
	}
	var extended unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &extended)
	return fmt.Sprint(stat.Ino, extended.Btime)
}
