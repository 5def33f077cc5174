package hardlinks

import (
	"os"

	"golang.org/x/sys/unix"
)

// clone makes out share the blocks of source, where the filesystem can.
func clone(out, source *os.File) bool {
	return unix.IoctlFileClone(int(out.Fd()), int(source.Fd())) == nil
}
