package merge

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// canCopyACL is true where an ACL is an extended attribute.
const canCopyACL = true

// chmodNoFollow goes through /proc because fchmodat follows links before Linux 6.6.
func chmodNoFollow(dir int, base string, mode uint32) error {
	fd, err := unix.Openat(dir, base, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Chmod(fmt.Sprintf("/proc/self/fd/%d", fd), mode)
}
