package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"syscall"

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
	if warning := adoptEnvironment(command); warning != "" {
		g.send(wire.Event{Kind: wire.Warning, Text: warning})
	}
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
	if streams.terminal != nil {
		// The guest leads the session, as a shell does. Were the command the leader, its process group would be orphaned and Ctrl-Z ignored.
		_, _ = unix.Setsid() // fails if we lead one already
		if err := unix.IoctlSetInt(int(streams.files[0].Fd()), unix.TIOCSCTTY, 0); err != nil {
			return 0, err
		}
	}
	pid, err := g.start(command.Argv, os.Environ(), streams, nil)
	if err != nil {
		return 0, err
	}
	g.send(wire.Event{Kind: wire.Started})
	if command.ReportListeners {
		go g.reportListeners(ownPorts)
	}
	go g.obey(pid, streams.terminal)
	code := g.children.await(pid, func() { g.send(wire.Event{Kind: wire.Stopped}) })
	g.children.endAll(pid)
	return code, nil
}

// start starts the run's own command if exited is nil, and else a second one, in a session of its own.
func (g *guest) start(argv, env []string, streams *stdio, exited chan<- int) (pid int, err error) {
	for _, file := range streams.files {
		defer file.Close()
	}
	path, err := exec.LookPath(argv[0])
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 0, failure{Kind: wire.Failed, Code: notFound, Text: argv[0] + ": not found in the sandbox; add it with --package, or choose another --image"}
	}
	if err == nil {
		attributes := &syscall.ProcAttr{Env: env, Sys: &syscall.SysProcAttr{Setpgid: true}}
		for _, file := range streams.files {
			attributes.Files = append(attributes.Files, file.Fd())
		}
		if exited != nil {
			attributes.Sys = &syscall.SysProcAttr{Setsid: true, Setctty: streams.terminal != nil}
		} else if streams.terminal != nil {
			attributes.Sys.Foreground, attributes.Sys.Ctty = true, int(streams.files[0].Fd())
		}
		pid, err = g.children.start(path, argv, attributes, exited)
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return 0, failure{Kind: wire.Failed, Code: cannotRun, Text: argv[0] + ": the image lacks its interpreter or C library; choose an --image that has it (most agents need glibc)"}
	case err != nil:
		return 0, failure{Kind: wire.Failed, Code: cannotRun, Text: fmt.Sprintf("cannot run %s: %v", argv[0], err)}
	}
	return pid, nil
}

func (l *link) obey(group int, terminal *os.File) {
	for {
		var order wire.Order
		if l.orders.Decode(&order) != nil {
			return
		}
		if order.Resize != nil && terminal != nil {
			resize(terminal, *order.Resize)
		}
		if order.Signal != "" {
			_ = unix.Kill(-group, unix.SignalNum(order.Signal))
		}
	}
}
