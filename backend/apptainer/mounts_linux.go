package apptainer

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/backend"
)

// The words that begin each mount among the arguments of MountAndExec.
const imageWord, overlayWord = "image", "overlay"

// mountFirst makes cmd mount the overlays, and the image if there is one, before it starts the engine. It does so in a user and
// mount namespace of its own, where the user is still themselves, so the mounts need no root and go when the engine does.
func mountFirst(cmd *exec.Cmd, image *imageMount, overlays []backend.Overlay) {
	const self = "/proc/self/exe"
	args, capabilities := []string{self, MountFlag}, []uintptr{unix.CAP_SYS_ADMIN}
	if image != nil {
		args = append(args, imageWord, image.squashfuse, image.sif, strconv.FormatInt(image.offset, 10))
	}
	for _, overlay := range overlays {
		args = append(args, overlayWord, overlay.Dir, overlay.Options())
	}
	if len(overlays) > 0 { // an overlay keeps the rights of whoever mounts it, and needs these to copy up a read-only file
		capabilities = append(capabilities, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_CHOWN, unix.CAP_FSETID)
	}
	cmd.Path, cmd.Args = self, slices.Concat(args, []string{"--", cmd.Path}, cmd.Args[1:])
	cmd.SysProcAttr.Unshareflags = unix.CLONE_NEWNS // unlike a clone flag, this also stops mounts from spreading back
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.Unshareflags = unix.CLONE_NEWUSER|unix.CLONE_NEWNS, 0
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}}
		cmd.SysProcAttr.AmbientCaps = capabilities
	}
}

// MountAndExec is the child's half of mountFirst. It returns only if it fails.
func MountAndExec(args []string) error {
	runtime.LockOSThread() // capabilities and mount namespaces belong to a thread
	if len(args) > 4 && args[0] == imageWord {
		if err := mountImage(args[1], args[2], args[3]); err != nil {
			return fmt.Errorf("cannot mount %s: %w", args[2], err)
		}
		args = args[4:]
	}
	for ; len(args) > 3 && args[0] == overlayWord; args = args[3:] {
		if err := unix.Mount("overlay", args[1], "overlay", 0, args[2]); err != nil {
			return fmt.Errorf("cannot mount an overlay on %s: %w", args[1], err)
		}
	}
	if len(args) < 2 {
		return errors.New("no engine to start")
	}
	if err := withholdCapabilities(); err != nil {
		return err
	}
	return unix.Exec(args[1], args[1:], os.Environ())
}

// withholdCapabilities keeps this thread's from the programs that it starts.
func withholdCapabilities() error {
	return unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0)
}

// mountImage shows this thread the image's files at the path of the SIF, so the engine's command is the same as without it.
// It does not wait for squashfuse, since the kernel holds each request until that answers.
//
// The mount is in a further namespace, which squashfuse is not in. So however the engine ends, the mount goes with it, and that ends squashfuse.
func mountImage(squashfuse, sif, offset string) error {
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("tmpfs", filepath.Dir(sif), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700"); err != nil {
		return err
	}
	if err := unix.Mkdir(sif, 0o700); err != nil {
		return err
	}
	// The options here and for squashfuse are those that the engine would use.
	options := fmt.Sprintf("fd=%d,rootmode=40000,user_id=%d,group_id=%d,allow_other", device, os.Getuid(), os.Getgid())
	if err := unix.Mount("squashfuse", sif, "fuse", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return err
	}
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // another one, which is still in the first namespace
		// Slurm sends SIGTERM to every process of a job, and the command needs its image to save its work.
		err := errors.Join(withholdCapabilities(), unix.PthreadSigmask(unix.SIG_BLOCK, &unix.Sigset_t{Val: [16]uint64{1 << (unix.SIGTERM - 1)}}, nil))
		if err == nil {
			args := []string{squashfuse, "-f", "-o", fmt.Sprintf("uid=%d,gid=%d,offset=%s", os.Getuid(), os.Getgid(), offset), sif, "/dev/fd/3"}
			// The device takes the place of the guest's stream, which squashfuse must not hold open.
			_, err = syscall.ForkExec(squashfuse, args, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2, uintptr(device)}})
		}
		started <- err
	}()
	return <-started
}
