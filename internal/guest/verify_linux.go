package guest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/wire"
)

// verify catches an engine that dropped part of the sandbox, as site settings make it do with only a warning.
func verify(setup wire.Setup) error {
	sameKernel := setup.Kernel == host.Kernel()
	if set, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); set != 1 && os.Getpid() == 1 { // Docker from Snap cannot set it
		_, _, _ = syscall.AllThreadsSyscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0)
	}
	if !setup.Confined {
		return nil
	}
	if os.Getpid() != 1 {
		return errors.New("the engine gave the sandbox no process namespace; ask the administrator to set `allow pid ns = yes`")
	}
	var capabilities [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &capabilities[0])
	if noNewPrivileges, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); err != nil || noNewPrivileges != 1 ||
		capabilities[0].Permitted|capabilities[1].Permitted != 0 {
		return errors.New("the engine left the sandbox with privileges; try another --engine")
	}
	for _, mount := range setup.Mounts {
		if err := verifyMount(mount, sameKernel); err != nil {
			return err
		}
	}
	return nil
}

func verifyMount(mount wire.Mount, sameKernel bool) error {
	var stat unix.Stat_t
	var fs unix.Statfs_t
	if errors.Join(unix.Stat(mount.Path, &stat), unix.Statfs(mount.Path, &fs)) != nil ||
		sameKernel && mount.Inode != 0 && mount.Inode != stat.Ino {
		return fmt.Errorf("%s was not mounted as planned; if it was not just replaced, the engine forbids mounts (Apptainer's `user bind control`)", mount.Path)
	}
	if !sameKernel && unix.Lstat(filepath.Join(mount.Path, mount.ExpectedEntry), &stat) != nil {
		return fmt.Errorf("%s is not shared with the engine's virtual machine; share it (colima start --mount DIR:w), or move it under your home", mount.Path)
	}
	if mount.ReadOnly && fs.Flags&unix.ST_RDONLY == 0 {
		return fmt.Errorf("the engine left %s writable; try another --engine", mount.Path)
	}
	return nil
}

// imageAnswers makes the call that Node makes first, and that squashfuse built on some libfuse versions never answers.
func imageAnswers() bool {
	answered := make(chan struct{})
	go func() {
		defer close(answered)
		var stat unix.Statx_t
		_ = unix.Statx(unix.AT_FDCWD, "/bin/sh", 0, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
	}()
	select {
	case <-answered:
		return true
	case <-time.After(10 * time.Second):
		return false
	}
}
