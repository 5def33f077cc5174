package apptainer

import (
	"os"

	"golang.org/x/sys/unix"
)

// widenPipe lets the two ends run without waking each other for every 64 KiB.
func widenPipe(pipe *os.File) { _, _ = unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, 1<<20) }
