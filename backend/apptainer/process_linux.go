package apptainer

import (
	"errors"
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

// askForSender makes the kernel say which process sent each message on a socket.
func askForSender(socket int) { _ = unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PASSCRED, 1) }

// awaitSender returns the id of the process whose message is next on socket, or 0. It leaves the message there.
func awaitSender(socket *os.File) (pid int) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Read(func(fd uintptr) bool {
		control := make([]byte, unix.CmsgSpace(unix.SizeofUcred))
		_, size, _, _, err := unix.Recvmsg(int(fd), make([]byte, 1), control, unix.MSG_PEEK)
		if messages, _ := unix.ParseSocketControlMessage(control[:max(0, size)]); len(messages) == 1 {
			if sender, err := unix.ParseUnixCredentials(&messages[0]); err == nil {
				pid = int(sender.Pid)
			}
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return pid
}
