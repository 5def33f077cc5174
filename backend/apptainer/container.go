package apptainer

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/host"
)

// MountFlag makes this program call MountAndExec, if it is the first argument.
const MountFlag = "--mount-first"

// Start implements backend.Backend.
func (b *Backend) Start(ctx context.Context, spec backend.Spec) (backend.Container, error) {
	if spec.Image == backend.HostImage {
		if err := makeHostRoot(spec); err != nil {
			return nil, err
		}
	}
	return b.start(ctx, spec, false)
}

// start mounts the image for the engine where it may. If the engine then fails before the guest is heard,
// as where namespaces cannot be nested, it is started again on the same stream, and mounts the image itself.
func (b *Backend) start(ctx context.Context, spec backend.Spec, building bool) (*container, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	c := &container{File: ours, theirs: theirs, scratch: spec.Scratch, ended: make(chan struct{})}
	image := b.premount(ctx, spec)
	var again *exec.Cmd
	if image != nil {
		again = b.engineCommand(ctx, spec, building, nil)
		c.blameMount = func() { b.options.Correct(b.program, premountQuestion, "") }
	}
	engine := b.engineCommand(ctx, spec, building, image)
	if err = c.run(engine); err != nil && again != nil {
		engine, again, c.isSecond = again, nil, true
		err = c.run(engine)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	go func() {
		defer close(c.ended)
		defer c.settle()
		if awaitEngine(engine) > 0 && again != nil && c.runAgain(again) {
			awaitEngine(again)
		}
	}()
	return c, nil
}

func (b *Backend) engineCommand(ctx context.Context, spec backend.Spec, building bool, image *imageMount) *exec.Cmd {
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
	if image != nil || len(spec.Overlays) > 0 {
		mountFirst(cmd, image, spec.Overlays)
	}
	return cmd
}

// awaitEngine returns the engine's exit code, or -1 if it was killed.
func awaitEngine(engine *exec.Cmd) int {
	if engine.Wait() != nil {
		_ = killSession(engine.Process.Pid) // a killed engine leaves its FUSE helpers running
	}
	return engine.ProcessState.ExitCode()
}

// processFile, in scratch, names the engine's process, and logFile has what it says.
const processFile, logFile = "engine.process", "engine.log"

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
	scratch string
	session atomic.Int64
	ended   chan struct{}
	// first is process 1 inside. The first Read finds it.
	first     backend.FirstProcess
	firstRead sync.Once

	starting sync.Mutex
	// theirs is the guest's end of the stream, for as long as another engine could be given it.
	theirs *os.File
	// blameMount is called if a second engine starts where the first could not.
	blameMount func()
	isSecond   bool
}

// run starts an engine, and notes its process for Remove.
func (c *container) run(engine *exec.Cmd) error {
	// A file, not a pipe: the engine finishes its teardown after we have exited.
	log, err := os.Create(filepath.Join(c.scratch, logFile))
	if err != nil {
		return err
	}
	defer log.Close()
	engine.Stdout, engine.Stderr, engine.ExtraFiles = log, log, []*os.File{c.theirs}
	if err := engine.Start(); err != nil {
		return err
	}
	c.session.Store(int64(engine.Process.Pid))
	if err = os.WriteFile(filepath.Join(c.scratch, processFile), []byte(host.ProcessOf(engine.Process.Pid)), 0o600); err != nil {
		_ = killSession(engine.Process.Pid)
		awaitEngine(engine)
	}
	return err
}

// runAgain starts a second engine, unless a guest was heard or the stream is closed.
func (c *container) runAgain(engine *exec.Cmd) bool {
	c.starting.Lock()
	defer c.starting.Unlock()
	if c.theirs == nil {
		return false
	}
	c.isSecond = true
	return c.run(engine) == nil
}

// settle rules out another engine, and reports whether there was a second.
func (c *container) settle() (isSecond bool) {
	c.starting.Lock()
	defer c.starting.Unlock()
	if c.theirs != nil {
		_ = c.theirs.Close()
		c.theirs = nil
	}
	return c.isSecond
}

// Read learns the guest's process id from the kernel, with the guest's first bytes.
func (c *container) Read(data []byte) (int, error) {
	c.firstRead.Do(func() {
		guest := awaitSender(c.File)
		if c.settle() && guest != 0 {
			c.blameMount()
		}
		c.first.Watch(guest, func() bool { return true })
	})
	return c.File.Read(data)
}

func (c *container) Close() error {
	c.settle()
	return c.File.Close()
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
		_ = killSession(int(c.session.Load()))
		<-c.ended
	}
	said, _ := os.ReadFile(filepath.Join(c.scratch, logFile))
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
