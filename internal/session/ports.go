package session

import (
	"fmt"
	"net"
	"os"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/peer"
	"github.com/agent-container/agent-container/internal/wire"
)

// publisher holds the host ports that lead inside.
type publisher struct {
	listeners []net.Listener
	inside    []uint16
}

// reserve comes before the container starts, so that a taken port costs nothing.
func (p *publisher) reserve(published []config.Ports) error {
	for _, ports := range published {
		host, inside := ports.Host, ports.Inside
		if _, err := p.listen(host, inside); err != nil {
			return fmt.Errorf("publish: %w; choose another host port, as in --publish %d:%d", err, 20000+host%10000, inside)
		}
	}
	return nil
}

func (p *publisher) listen(host, inside uint16) (net.Listener, error) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(host)})
	if err == nil {
		p.listeners, p.inside = append(p.listeners, listener), append(p.inside, inside)
	}
	return listener, err
}

func (s *Session) forwardPublished() {
	for i, listener := range s.ports.listeners {
		go s.forward(listener, s.ports.inside[i])
	}
}

// forward carries the user's own connections inside. The node's other users share its loopback, and are kept out.
func (s *Session) forward(listener net.Listener, inside uint16) {
	refused := func(who string) { s.Gateway.Log.RefusePeer(listener.Addr().String(), who) }
	wire.Forward(peer.OwnOnly(listener, refused), s.mux, inside)
}

func (p *publisher) close() {
	for _, listener := range p.listeners {
		_ = listener.Close()
	}
}

// forwardCallback lets the browser reach a port that a login has opened.
func (s *Session) forwardCallback(port uint16) {
	const maxCallbacks = 4
	if !s.Plan.ForwardsCallbacks() || len(s.ports.listeners) >= len(s.Plan.Publish)+maxCallbacks {
		return
	}
	listener, err := s.ports.listen(port, port)
	if err != nil {
		s.say("the browser cannot call back: %v; end whatever uses that port, or sign in with a code", err)
		return
	}
	go s.forward(listener, port)
	if os.Getenv("SSH_CONNECTION") != "" {
		s.say("if the browser has to call back, first run this on your own computer:\n  ssh -N -L %[1]d:127.0.0.1:%[1]d %s@%s", port, s.Plan.User.Name, host.Node())
	}
}
