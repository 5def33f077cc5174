//go:build !linux

package changes

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

const searchOnly = unix.O_RDONLY

func openBelow(int, string) (fd int, opened bool) { return 0, false }

func chmodAt(dir int, name string, mode fs.FileMode) error {
	return unix.Fchmodat(dir, name, uint32(mode.Perm()), unix.AT_SYMLINK_NOFOLLOW)
}

// CopyAttributes does nothing here.
func CopyAttributes(_, _ *os.File) error { return nil }
