package session

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/wire"
)

func (s *Session) feed(stdin net.Conn, input *string) {
	switch {
	case input != nil:
		_ = wire.Copy(stdin, strings.NewReader(*input))
	case s.Streams.In != nil:
		awaitForeground(s.Streams.In)
		_ = wire.Copy(stdin, s.Streams.In)
	}
	_ = stdin.Close()
}

// OutputError means that the command ran, but some of its output could not be written.
type OutputError struct{ error }

// CheckOutput turns a failed write into an OutputError. A reader that has left, as in `| head`, is no failure.
func CheckOutput(err error) error {
	if err == nil || console.ReaderLeft(err) {
		return nil
	}
	return OutputError{fmt.Errorf("the output is incomplete: %w; free some space, or send it elsewhere", err)}
}

func (s *Session) drainBoth(stdout, stderr net.Conn) error {
	var both errgroup.Group
	both.Go(func() error { return s.drain(s.Streams.Out, stdout) })
	both.Go(func() error { return s.drain(s.Streams.Err, stderr) })
	return both.Wait()
}

// drain tells the command, as a pipe would, when its output has nowhere to go.
func (s *Session) drain(to io.Writer, from net.Conn) error {
	err := wire.Copy(to, from)
	if err == nil {
		return nil
	}
	s.signal("SIGPIPE")
	_, _ = io.Copy(io.Discard, from)
	return CheckOutput(err)
}

// awaitOutput waits, after the command has ended, until its output is delivered or given up.
func (s *Session) awaitOutput(ctx context.Context, caught *signals, drained <-chan error) error {
	cancelled := ctx.Done()
	if s.Foreground {
		cancelled = nil
	}
	for {
		select {
		case err := <-drained:
			if s.mux.IsClosed() {
				return lostError("the engine ended the sandbox before all its output had arrived")
			}
			return err
		case <-cancelled:
			cancelled = nil
			s.abandon()
		case received := <-caught.received:
			if isInterruption(received) {
				s.abandon()
			}
		}
	}
}

func (s *Session) abandon() {
	if s.Abandon != nil {
		s.Abandon()
	}
}
