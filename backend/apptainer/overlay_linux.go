package apptainer

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/backend"
)

// mountFirst makes cmd mount overlays before it starts the engine. It does so in a user and mount namespace
// of its own, where the user is still themselves, so the mounts need no root and go when the engine does.
func mountFirst(cmd *exec.Cmd, overlays []backend.Overlay) {
	const self = "/proc/self/exe"
	args := []string{self, MountFlag}
	for _, overlay := range overlays {
		args = append(args, overlay.Dir, overlay.Options())
	}
	cmd.Path, cmd.Args = self, slices.Concat(args, []string{"--", cmd.Path}, cmd.Args[1:])
	cmd.SysProcAttr.Unshareflags = unix.CLONE_NEWNS // unlike a clone flag, this also stops mounts from spreading back
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.Unshareflags = unix.CLONE_NEWUSER|unix.CLONE_NEWNS, 0
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}}
		// The overlay keeps the rights of whoever mounts it, and needs these to copy up a read-only file.
		cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_CHOWN, unix.CAP_FSETID}
	}
}

// MountAndExec is the child's half of mountFirst. It returns only if it fails.
func MountAndExec(args []string) error {
	runtime.LockOSThread() // capabilities belong to a thread
	for ; len(args) > 2 && args[0] != "--"; args = args[2:] {
		if err := unix.Mount("overlay", args[0], "overlay", 0, args[1]); err != nil {
			return fmt.Errorf("cannot mount an overlay on %s: %w", args[0], err)
		}
	}
	if err := unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0); err != nil {
		return err
	}
	return unix.Exec(args[1], args[1:], os.Environ())
}
