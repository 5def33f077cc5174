package session

import (
	"context"
	"errors"
	"time"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/wire"
)

// supervise passes signals, sizes and messages along until the command has ended.
func (s *Session) supervise(ctx context.Context, signals *signals) (int, error) {
	var deadline <-chan time.Time
	terminate := func(signal string) {
		s.terminating = true
		s.signal(signal)
		s.signal("SIGCONT")
		if deadline == nil {
			deadline = time.After(grace)
		}
	}
	cancelled, stop, killed := ctx.Done(), s.Stop, false
	if s.Foreground { // signals arrive by name instead, and Ctrl-C need not end the command
		cancelled = nil
	}
	var resized <-chan wire.Size
	if s.Terminal != nil {
		resized = s.Terminal.Resized()
	}
	for {
		select {
		case <-cancelled:
			cancelled, stop = nil, nil
			terminate("SIGTERM")
		case <-stop:
			cancelled, stop = nil, nil
			terminate("SIGTERM")
		case <-deadline:
			if killed {
				return 0, lostError("the sandbox did not end when asked to")
			}
			s.signal("SIGKILL")
			deadline, killed = time.After(grace), true
		case warning := <-s.Warnings:
			s.say("%s", warning)
		case notice := <-s.Notices:
			s.say("%s", notice)
		case alarm := <-s.Alarms:
			if s.say("%s", alarm.Text); alarm.Fatal {
				terminate("SIGTERM")
			}
		case size := <-resized:
			s.send(wire.Order{Resize: &size})
		case received := <-signals.received:
			s.pass(signals, received, terminate)
		case event, open := <-s.events:
			if !open {
				return 0, lostError("the engine ended the sandbox while the command ran")
			}
			if event.Kind == wire.Exited {
				return event.Code, nil
			}
			if err := s.handle(event, signals); err != nil {
				return 0, err
			}
		}
	}
}

// handle returns an error if the event ends the run.
func (s *Session) handle(event wire.Event, signals *signals) error {
	switch {
	case event.Kind == wire.ImageHangs:
		return backend.ErrImageHangs
	case event.Kind == wire.Failed && event.Code != 0:
		return ExitError{Code: event.Code, Text: event.Text}
	case event.Kind == wire.Failed:
		return errors.New(event.Text)
	case event.Kind == wire.Warning:
		s.say("%s", event.Text)
	case event.Kind == wire.Started && s.Started != nil:
		s.Started()
		s.Started = nil
	case event.Kind == wire.Listening && len(event.Ports) == 1 && s.Plan != nil:
		s.forwardCallback(event.Ports[0])
	case event.Kind == wire.Stopped && s.Terminal != nil: // there is no shell to go back to
		s.signal("SIGCONT")
	case event.Kind == wire.Stopped:
		s.suspend(signals)
	}
	return nil
}

func (s *Session) signal(name string) { s.send(wire.Order{Signal: name}) }

// say speaks in the middle of a run, when the terminal may be raw.
func (s *Session) say(format string, args ...any) {
	s.tty.restore()
	s.Console.Say(format, args...)
	s.tty.takeOver()
}
