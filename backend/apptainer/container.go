package apptainer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/wire"
)

var guestCommand = []string{backend.GuestPath, wire.GuestFlag, wire.OverDescriptor}

// Describe implements backend.Backend.
func (b *Backend) Describe(image backend.Image, spec backend.Spec) []string {
	spec.Image = b.expectedPath(image)
	return slices.Concat([]string{b.program}, b.arguments(spec, false), guestCommand)
}

// arguments translates spec, up to the command. A container that builds an image is root in a writable one.
func (b *Backend) arguments(spec backend.Spec, building bool) []string {
	args := []string{
		"--quiet", "exec", "--containall", "--no-eval",
		"--no-init", // the guest is process 1
		"--no-mount", "hostfs,cwd,home", "--home", spec.Home, "--pwd", "/",
		"--workdir", spec.Scratch, // else /tmp holds only 64 MiB
	}
	switch {
	case building && b.isSingularity():
		args = append(args, "--writable", "--fakeroot")
	case building && spec.User.UID != 0:
		args = append(args, "--writable", "--fakeroot", "--ignore-subuid", "--ignore-fakeroot-command")
	case building:
		args = append(args, "--writable", "--userns")
	case spec.User.UID == 0: // root could otherwise remount a read-only bind
		args = append(args, "--userns", "--no-privs")
	}
	if b.isSingularity() && !strings.Contains(b.version, "version 3.") {
		args = append(args, "--no-oci")
	}
	if spec.Image != backend.HostImage && !building && b.lacksFUSE() {
		args = append(args, "--unsquash") // slow, but the engine would otherwise fail
	}
	if !spec.HostNetwork {
		args = append(args, "--net", "--network", "none")
	}
	// The negative forms override a site's "always use".
	args = append(args, map[bool]string{true: "--nv", false: "--no-nv"}[spec.GPU.NVIDIA], map[bool]string{true: "--rocm", false: "--no-rocm"}[spec.GPU.AMD])
	for _, mount := range spec.Mounts {
		args = append(args, "--mount", mount.Option())
	}
	if spec.Image == backend.HostImage {
		spec.Image = hostRoot(spec)
	}
	return slices.Concat(args, spec.RawArgs, []string{spec.Image})
}

// Start implements backend.Backend.
func (b *Backend) Start(ctx context.Context, spec backend.Spec) (backend.Container, error) {
	if spec.Image == backend.HostImage {
		if err := makeHostRoot(spec); err != nil {
			return nil, err
		}
	}
	return b.start(ctx, spec, false)
}

func (b *Backend) start(ctx context.Context, spec backend.Spec, building bool) (*container, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	// A file, not a pipe: the engine finishes its teardown after we have exited.
	log, err := os.Create(filepath.Join(spec.Scratch, "engine.log"))
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	defer log.Close()

	// The engine is a Go program whose start is serial: collecting and idle threads only slow it.
	env := []string{"GOGC=800", "GOMAXPROCS=1"}
	// An image that the engine unpacks then goes when scratch does, even after a kill.
	env = append(env, "APPTAINER_TMPDIR="+spec.Scratch, "SINGULARITY_TMPDIR="+spec.Scratch)
	for _, variable := range spec.GPU.Selection {
		env = append(env, "APPTAINERENV_"+variable, "SINGULARITYENV_"+variable)
	}
	cmd := b.command(context.WithoutCancel(ctx), env, append(b.arguments(spec, building), guestCommand...)...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, []*os.File{theirs}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	c := &container{File: ours, session: cmd.Process.Pid, log: log.Name(), ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		if cmd.Wait() != nil {
			_ = killSession(c.session) // a killed engine leaves its FUSE helpers running
		}
	}()
	return c, nil
}

func socketPair() (ours, theirs *os.File, err error) {
	syscall.ForkLock.RLock() // no other child may inherit either end
	defer syscall.ForkLock.RUnlock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	_ = unix.SetNonblock(fds[0], true)
	return os.NewFile(uintptr(fds[0]), "stream"), os.NewFile(uintptr(fds[1]), "stream"), nil
}

type container struct {
	*os.File
	session int
	log     string
	ended   chan struct{}
}

func (c *container) Abort() string {
	_ = c.Close()
	select {
	case <-c.ended:
	case <-time.After(time.Second):
		_ = killSession(c.session)
		<-c.ended
	}
	said, _ := os.ReadFile(c.log)
	return strings.TrimSpace(string(said))
}

// killSession kills the engine that leads session and its helpers, which have process groups of their own.
func killSession(session int) error {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, notProcess := strconv.Atoi(entry.Name()); notProcess == nil {
			if id, _ := unix.Getsid(pid); id == session {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
	}
	return err
}

func hostRoot(spec backend.Spec) string { return filepath.Join(spec.Scratch, "root") }

// makeHostRoot lays out the empty root. The engine fills in the files under etc.
func makeHostRoot(spec backend.Spec) error {
	dir := hostRoot(spec)
	problems := []error{os.Mkdir(dir, 0o755)}
	for link, target := range backend.HostRootLinks() {
		problems = append(problems, os.Symlink(target, filepath.Join(dir, link)))
	}
	if err := errors.Join(append(problems, makeMountPoints(dir, nil))...); err != nil {
		return fmt.Errorf("%w; point TMPDIR at a directory with space", err)
	}
	return nil
}

// standardDirs and standardFiles are where the engine mounts its own things.
var (
	standardDirs  = []string{"dev", "etc", "home", "proc", "root", "sys", "tmp", "var", "var/tmp"}
	standardFiles = []string{"etc/group", "etc/hosts", "etc/passwd", "etc/resolv.conf"}
)

// makeMountPoints creates the standard mount points in dir, and those of mounts.
func makeMountPoints(dir string, mounts []backend.Mount) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	dirs, files := slices.Clone(standardDirs), slices.Clone(standardFiles)
	for _, mount := range mounts {
		if info, err := os.Stat(mount.Source); err == nil && info.IsDir() {
			dirs = append(dirs, mount.Target[1:])
		} else {
			dirs, files = append(dirs, filepath.Dir(mount.Target[1:])), append(files, mount.Target[1:])
		}
	}
	var problems []error
	for _, name := range slices.Concat(dirs, files) {
		if _, err := root.Lstat(name); err == nil {
			continue
		}
		if slices.Contains(dirs, name) {
			problems = append(problems, root.MkdirAll(name, 0o755))
		} else {
			problems = append(problems, root.WriteFile(name, nil, 0o644))
		}
	}
	return errors.Join(problems...)
}
