package apptainer

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/host"
)

// MountFlag makes this program call MountAndExec, if it is the first argument.
const MountFlag = "--mount-overlays"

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
	if building && spec.User.UID != 0 && b.version.isSingularity { // its --fakeroot needs subordinate ids, which clusters seldom give
		becomeRoot(cmd)
	}
	if len(spec.Overlays) > 0 {
		mountFirst(cmd, spec.Overlays)
	}
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, []*os.File{theirs}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	c := &container{File: ours, session: cmd.Process.Pid, log: log.Name(), ended: make(chan struct{})}
	noted := os.WriteFile(filepath.Join(spec.Scratch, processFile), []byte(host.ProcessOf(c.session)), 0o600)
	go func() {
		defer close(c.ended)
		if cmd.Wait() != nil {
			_ = killSession(c.session) // a killed engine leaves its FUSE helpers running
		}
	}()
	if noted != nil {
		c.Abort()
		return nil, noted
	}
	return c, nil
}

// processFile, in scratch, names the engine's process.
const processFile = "engine.process"

// Remove implements backend.Backend. The engine ends by itself once the guest has lost its stream.
func (b *Backend) Remove(ctx context.Context, scratch string) error {
	name, _ := os.ReadFile(filepath.Join(scratch, processFile))
	engine, began := host.Process(name), time.Now()
	for engine.Liveness() == host.Alive {
		if time.Since(began) > 3*time.Second {
			_ = killSession(engine.PID())
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(5 * time.Millisecond):
		}
	}
	return nil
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
	askForSender(fds[0])
	return os.NewFile(uintptr(fds[0]), "stream"), os.NewFile(uintptr(fds[1]), "stream"), nil
}

type container struct {
	*os.File
	session int
	log     string
	ended   chan struct{}
	// first is process 1 inside. The first Read finds it.
	first     backend.FirstProcess
	firstRead sync.Once
}

// Read learns the guest's process id from the kernel, with the guest's first bytes.
func (c *container) Read(data []byte) (int, error) {
	c.firstRead.Do(func() { c.first.Watch(awaitSender(c.File), func() bool { return true }) })
	return c.File.Read(data)
}

func (c *container) Wait(ctx context.Context) error {
	if c.first.Wait(ctx) {
		return nil
	}
	select {
	case <-c.ended:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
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
