package apptainer

import (
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sys/unix"
)

// widenPipe lets the two ends run without waking each other for every 64 KiB.
func widenPipe(pipe *os.File) { _, _ = unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, 1<<20) }

// becomeRoot starts cmd in a user namespace in which the user is root.
func becomeRoot(cmd *exec.Cmd) {
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWUSER
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
}
