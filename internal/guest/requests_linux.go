package guest

import (
	"net"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/wire"
)

// serveStream takes each stream that the launcher opens after the first four.
func (g *guest) serveStream(number uint16, stream net.Conn) {
	if number != wire.Requests {
		connectInside(number, stream)
		return
	}
	defer stream.Close()
	var request wire.Request
	if wire.Receive(stream, &request) != nil {
		return
	}
	var reply wire.Reply
	switch {
	case request.Exec:
		g.serveExec(stream)
		return
	case request.Listen != 0:
		if listener, _, err := open(wire.Listener{Port: request.Listen}); err != nil {
			reply.Error = err.Error()
		} else {
			go wire.Forward(listener, g.session, request.As)
		}
	default:
		reply.Ports = network.Listening()
	}
	_ = wire.Send(stream, reply)
}

// serveExec runs a second command. It has the first one's environment and directory, since those are the guest's own.
func (g *guest) serveExec(stream net.Conn) {
	session, err := yamux.Server(stream, wire.Config())
	if err != nil {
		return
	}
	defer session.Close()
	if l, err := acceptLink(session); err == nil {
		l.fail(g.executeSecond(l))
		<-session.CloseChan()
	}
}

func (g *guest) executeSecond(l *link) error {
	var command wire.Command
	if err := l.orders.Decode(&command); err != nil {
		return err
	}
	streams, err := l.connect(command)
	if err != nil {
		return err
	}
	env := os.Environ()
	for _, variable := range command.Env {
		name, _, _ := strings.Cut(variable, "=")
		env = append(slices.DeleteFunc(env, func(old string) bool { return strings.HasPrefix(old, name+"=") }), variable)
	}
	exited, hungUp := make(chan int, 1), make(chan struct{})
	pid, err := g.start(command.Argv, env, streams, exited)
	if err != nil {
		return err
	}
	go func() {
		l.obey(pid, streams.terminal)
		close(hungUp)
	}()
	select {
	case code := <-exited:
		streams.release()
		l.exit(code)
	case <-hungUp:
		_, _ = unix.Kill(-pid, unix.SIGHUP), unix.Kill(-pid, unix.SIGCONT)
		if streams.terminal != nil {
			_ = streams.terminal.Close()
		}
	}
	return nil
}
