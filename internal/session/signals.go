package session

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/wire"
)

// signals are those of this process, while they belong to the command.
type signals struct {
	received  chan os.Signal
	continued chan os.Signal
	// suspending is set between the user's Ctrl-Z and the command's stop.
	suspending bool
}

func (s *signals) release() {
	signal.Stop(s.received)
	signal.Stop(s.continued)
}

// attach gives the command a terminal if both its input and output are one; a pipeline gets none.
func (s *Session) attach(command *wire.Command, readsInput bool) *signals {
	caught := &signals{received: make(chan os.Signal, 16), continued: make(chan os.Signal, 1)}
	if s.Terminal != nil {
		command.Terminal, command.ErrToTerminal = new(s.Terminal.Size()), true
	}
	if !s.Foreground {
		return caught
	}
	signal.Notify(caught.continued, unix.SIGCONT)
	for _, passed := range []os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2} {
		if !signal.Ignored(passed) { // as under nohup
			signal.Notify(caught.received, passed)
		}
	}
	if !readsInput || !console.IsTerminal(s.Streams.In) || !console.IsTerminal(s.Streams.Out) || inBackground(s.Streams.In) {
		signal.Notify(caught.received, unix.SIGTSTP)
		return caught
	}
	signal.Notify(caught.received, unix.SIGWINCH)
	s.tty = &terminal{fd: int(s.Streams.In.(*os.File).Fd())}
	s.tty.takeOver()
	command.Terminal, command.ErrToTerminal = s.tty.size(), console.IsTerminal(s.Streams.Err)
	return caught
}

func isInterruption(received os.Signal) bool {
	return slices.Contains([]os.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT}, received)
}

func (s *Session) pass(caught *signals, received os.Signal, terminate func(signal string)) {
	s.interrupted = s.interrupted || isInterruption(received)
	switch name := unix.SignalName(received.(syscall.Signal)); received {
	case unix.SIGWINCH:
		s.send(wire.Order{Resize: s.tty.size()})
	case unix.SIGTERM, unix.SIGHUP:
		terminate(name)
	default:
		caught.suspending = received == unix.SIGTSTP
		s.signal(name)
	}
}

// suspend stops the launcher now that the command has stopped, so that the shell takes over until fg.
func (s *Session) suspend(caught *signals) {
	if s.tty == nil && !caught.suspending {
		return
	}
	caught.suspending = false
	select {
	case <-caught.continued:
	default:
	}
	if s.tty == nil {
		_ = unix.Kill(os.Getpid(), unix.SIGSTOP) // the terminal has stopped the rest of the job
	} else {
		time.Sleep(20 * time.Millisecond) // the command's last output puts the screen back
		s.tty.restore()
		_ = unix.Kill(0, unix.SIGTSTP) // the whole job, as the terminal would
	}
	select {
	case <-caught.continued:
	case <-time.After(200 * time.Millisecond): // with no shell above us, the signal is discarded
	}
	if s.tty != nil {
		s.tty.takeOver() // after bg, this stops us again until fg
		s.send(wire.Order{Resize: s.tty.size()})
	}
	s.signal("SIGCONT")
}
