//go:build !linux

package merge

import "golang.org/x/sys/unix"

// canCopyACL is false, so a file keeps its attributes by being written in place.
const canCopyACL = false

func chmodNoFollow(dir int, base string, mode uint32) error {
	return unix.Fchmodat(dir, base, mode, unix.AT_SYMLINK_NOFOLLOW)
}
