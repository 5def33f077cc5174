package guest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/wire"
)

// The exit codes that shells use.
const (
	cannotRun = 126
	notFound  = 127
	signalled = 128
)

// execute runs the command to its end, ends what it left behind, and returns its exit code. Its output may still be on the way.
func (g *guest) execute(command wire.Command, ownPorts []uint16) (int, error) {
	adoptEnvironment(command)
	unix.Umask(command.Umask)
	if err := os.Chdir(command.Dir); err != nil {
		return 0, err
	}
	if command.FakeOwners {
		var err error
		if confined(func() { err = fakeOwners() }); err != nil {
			return 0, fmt.Errorf("cannot install packages without root here: %w", err)
		}
	}
	streams, err := g.connect(command)
	if err != nil {
		return 0, err
	}
	pid, err := start(command.Argv, streams)
	for _, file := range streams.files {
		_ = file.Close()
	}
	if err != nil {
		return 0, err
	}
	if command.ReportListeners {
		go g.reportListeners(ownPorts)
	}
	go g.obey(pid, streams.terminal)
	code := g.await(pid)
	if os.Getpid() == 1 {
		endEverything()
	} else { // raw engine options took our process namespace, so kill(-1) would reach too far
		_ = unix.Kill(-pid, unix.SIGKILL)
	}
	return code, nil
}

// stdio is the command's end of its three streams.
type stdio struct {
	files    [3]*os.File
	terminal *os.File // our end, if there is one
	output   *sync.WaitGroup
}

func (g *guest) connect(command wire.Command) (streams *stdio, err error) {
	streams = &stdio{output: &g.output}
	if command.Terminal != nil {
		var device *os.File
		if streams.terminal, device, err = openTerminal(*command.Terminal); err != nil {
			return nil, fmt.Errorf("cannot open a terminal inside: %w; ask the administrator to set `mount devpts = yes`", err)
		}
		streams.files = [3]*os.File{device, device, device}
		go func() { _, _ = io.Copy(streams.terminal, g.stdin) }()
		streams.output.Go(func() { _ = wire.Copy(g.stdout, streams.terminal) })
	} else {
		var input *os.File
		if streams.files[0], input, err = os.Pipe(); err != nil {
			return nil, err
		}
		go func() { _, _ = wire.Copy(input, g.stdin), input.Close() }()
		err = streams.pipe(1, g.stdout)
	}
	if err == nil && !command.ErrToTerminal {
		err = streams.pipe(2, g.stderr)
	}
	return streams, err
}

func (s *stdio) pipe(fd int, to net.Conn) error {
	ours, theirs, err := os.Pipe()
	if err == nil {
		s.files[fd] = theirs
		s.output.Go(func() { _ = wire.Copy(to, ours) })
	}
	return err
}

// openTerminal makes the guest lead the terminal's session, as a shell does. Were the
// command the leader, its process group would be orphaned and Ctrl-Z ignored.
func openTerminal(size wire.Size) (ours, device *os.File, err error) {
	_, _ = unix.Setsid() // fails if we lead a session already
	if ours, device, err = pty.Open(); err != nil {
		return nil, nil, err
	}
	return ours, device, errors.Join(resize(ours, size), unix.IoctlSetInt(int(device.Fd()), unix.TIOCSCTTY, 0))
}

func resize(terminal *os.File, size wire.Size) error {
	return pty.Setsize(terminal, &pty.Winsize{Rows: size.Rows, Cols: size.Cols})
}

func start(argv []string, streams *stdio) (pid int, err error) {
	path, err := exec.LookPath(argv[0])
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 0, failure{Kind: wire.Failed, Code: notFound, Text: argv[0] + ": not found in the sandbox; add it with --package, or choose another --image"}
	}
	if err == nil {
		attributes := &syscall.ProcAttr{Env: os.Environ(), Sys: &syscall.SysProcAttr{Setpgid: true}}
		for _, file := range streams.files {
			attributes.Files = append(attributes.Files, file.Fd())
		}
		if streams.terminal != nil {
			attributes.Sys.Foreground, attributes.Sys.Ctty = true, int(streams.files[0].Fd())
		}
		confined(func() { pid, err = syscall.ForkExec(path, argv, attributes) })
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return 0, failure{Kind: wire.Failed, Code: cannotRun, Text: argv[0] + ": the image lacks its interpreter or C library; choose an --image that has it (most agents need glibc)"}
	case err != nil:
		return 0, failure{Kind: wire.Failed, Code: cannotRun, Text: fmt.Sprintf("cannot run %s: %v", argv[0], err)}
	}
	return pid, nil
}

func (g *guest) obey(group int, terminal *os.File) {
	for {
		var order wire.Order
		if g.orders.Decode(&order) != nil {
			return
		}
		if order.Resize != nil && terminal != nil {
			_ = resize(terminal, *order.Resize)
		}
		if order.Signal != "" {
			_ = unix.Kill(-group, unix.SignalNum(order.Signal))
		}
	}
}

// await reaps orphans, as process 1 must, until the command exits.
func (g *guest) await(command int) int {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WUNTRACED, nil)
		switch {
		case errors.Is(err, unix.ECHILD):
			return cannotRun
		case pid != command:
		case status.Stopped():
			g.send(wire.Event{Kind: wire.Stopped})
		case status.Signaled():
			return signalled + int(status.Signal())
		default:
			return status.ExitStatus()
		}
	}
}

// endEverything leaves no process that could write after the launcher's exit checks.
func endEverything() {
	for {
		_ = unix.Kill(-1, unix.SIGKILL)
		if _, err := unix.Wait4(-1, nil, unix.WALL, nil); errors.Is(err, unix.ECHILD) {
			return
		}
	}
}
