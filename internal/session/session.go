// Package session is the launcher's end of a running sandbox: it drives the guest,
// carries the command's streams and signals, and serves the gateway.
package session

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/wire"
)

const (
	// startTimeout is long because an engine without FUSE unpacks the image on every start.
	startTimeout = 10 * time.Minute
	// grace is how long a command has to end once it is asked to.
	grace = 5 * time.Second
	// maxEventBytes bounds what a guest can make us read; it is not trusted.
	maxEventBytes = 16 << 20
)

// Session is one run of a plan.
type Session struct {
	Plan    *plan.Plan
	Spec    backend.Spec
	Start   backend.Starter
	Gateway *gateway.Gateway
	Fence   wire.Fence
	// Serve takes each connection that leaves the sandbox, with the number of its stream.
	Serve func(number uint16, conn net.Conn)
	// Streams are the command's. In may be nil.
	Streams console.Console
	// Console is for the launcher's own messages.
	Console console.Console
	// Foreground hands this process's signals and terminal to the command.
	Foreground bool
	// Abandon, if set, is called when an interrupted run should stop waiting for whoever reads its output.
	Abandon func()
	// Ready, if set, is called between the start of the container and that of the command, which an error prevents.
	Ready func() error
	// Warnings and Notices are said as they come, while the command runs.
	Warnings, Notices <-chan string
	Alarms            <-chan Alarm
	// Terminal, if set, is what Streams lead to in a detached run.
	Terminal Terminal
	// Stop ends the command once it is closed.
	Stop <-chan struct{}
	// Started, if set, is called once the command runs. The methods in live.go can be used from then on.
	Started func()
	// Unmediated, once the sandbox has started, says why programs that ignore proxies have no network, if that is so.
	Unmediated string

	mux    *yamux.Session
	orders *wire.Sender
	events chan wire.Event
	ports  publisher
	added  additions
	tty    *terminal
	// interrupted is set once the command has been sent a signal that usually ends it, and terminating once it must end.
	interrupted, terminating bool
}

// Alarm is said while the command runs, and ends it if it is Fatal.
type Alarm struct {
	Text  string
	Fatal bool
}

// ExitError is a failure that has an exit code of its own, such as a command that was not found.
type ExitError struct {
	Code int
	Text string
}

func (e ExitError) Error() string { return e.Text }

// EngineError means that the container did not start, or ended under the command.
type EngineError struct{ error }

// Run returns the command's exit code once the container is gone.
func (s *Session) Run(ctx context.Context) (int, error) {
	defer s.ports.close()
	if err := s.ports.reserve(s.Plan.Publish); err != nil {
		return 0, err
	}
	container, err := s.Start(ctx, s.Spec)
	if err != nil {
		return 0, s.engineError("the sandbox did not start", err.Error())
	}
	if s.mux, err = yamux.Client(container, wire.Config()); err != nil {
		return 0, errors.Join(err, container.Close())
	}
	code, err := s.drive(ctx)
	s.tty.restore()
	_ = s.mux.Close()
	_, unwritten := errors.AsType[OutputError](err)
	if (err == nil || unwritten) && awaitEnd(ctx, container, grace) == nil {
		return code, err
	}
	said := container.Abort()
	if lost, ok := errors.AsType[lostError](err); ok {
		err = s.engineError(string(lost), said)
	}
	if left := awaitEnd(ctx, container, time.Minute); left != nil {
		err = errors.Join(err, fmt.Errorf("%w (%w)", ErrNotGone, left))
	}
	return code, err
}

// ErrNotGone means that something may still be running in the container.
var ErrNotGone = errors.New("the engine cannot say that the sandbox has ended; check it with `agent-container doctor`")

func awaitEnd(ctx context.Context, container backend.Container, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	return container.Wait(ctx)
}

// lostError is a stream that ended or stayed silent; the engine's output says why.
type lostError string

func (e lostError) Error() string { return string(e) }

func (s *Session) engineError(what, said string) error {
	return EngineError{fmt.Errorf("%s\n`agent-container doctor` checks the usual causes", strings.TrimSuffix(what+": "+colours.ReplaceAllString(said, ""), ": "))}
}

// colours are what Apptainer puts around FATAL, even in a file.
var colours = regexp.MustCompile("\x1b\\[[0-9;]*m")

func (s *Session) drive(ctx context.Context) (int, error) {
	streams, err := s.openStreams()
	if err != nil {
		return 0, lostError("the sandbox did not start")
	}
	go s.send(s.setup()) // a large one blocks until the guest reads
	ports, err := s.awaitReady(ctx)
	if err == nil && s.Ready != nil {
		err = s.Ready()
	}
	if err != nil {
		return 0, err
	}
	go wire.Serve(s.mux, s.serve)
	s.forwardPublished()

	command, input := s.Plan.Command(ports)
	if s.Unmediated != "" {
		command.Env = append([]string{wire.NodeUsesProxy + "=1"}, command.Env...)
	}
	return s.runCommand(ctx, streams, command, input)
}

func (s *Session) openStreams() (wire.Streams, error) {
	streams, err := wire.NewStreams(s.mux.Open)
	if err == nil {
		s.orders, s.events = wire.NewSender(streams.Control), make(chan wire.Event)
		go s.readEvents(streams.Control)
	}
	return streams, err
}

// runCommand returns once the command has ended and its output is delivered. input, if set, takes the place of Streams.In.
func (s *Session) runCommand(ctx context.Context, streams wire.Streams, command wire.Command, input *string) (int, error) {
	signals := s.attach(&command, input == nil)
	defer signals.release()
	if ctx.Err() != nil { // the signal came before they were ours to pass on
		return 0, context.Cause(ctx)
	}
	s.send(command)

	go s.feed(streams.In, input)
	drained := make(chan error, 1)
	go func() { drained <- s.drainBoth(streams.Out, streams.Err) }()
	code, err := s.supervise(ctx, signals)
	if err != nil {
		_ = s.mux.Close()
	}
	const signalled = 128
	if err != nil || s.terminating || s.interrupted && code > signalled {
		s.abandon()
	}
	return code, cmp.Or(err, s.awaitOutput(ctx, signals, drained))
}

func (s *Session) send(message any) { s.orders.Send(message) }

func (s *Session) readEvents(control net.Conn) {
	defer close(s.events)
	for decoder := gob.NewDecoder(io.LimitReader(control, maxEventBytes)); ; {
		var event wire.Event
		if decoder.Decode(&event) != nil {
			return
		}
		select {
		case s.events <- event:
		case <-s.mux.CloseChan():
			return
		}
	}
}

func (s *Session) awaitReady(ctx context.Context) ([]uint16, error) {
	select {
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(startTimeout):
		return nil, lostError("the sandbox did not start in " + startTimeout.String())
	case event, open := <-s.events:
		switch {
		case !open:
			return nil, lostError("the sandbox did not start")
		case event.Kind == wire.ImageHangs:
			return nil, backend.ErrImageHangs
		case event.Kind != wire.Ready || len(event.Ports) != len(s.Plan.Listeners):
			return nil, errors.New(event.Text)
		}
		s.Unmediated, s.added.ownPorts = event.Text, event.Ports
		return event.Ports, nil
	}
}
