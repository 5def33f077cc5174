package session

import (
	"fmt"
	"net"
	"os"
	"sync"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/peer"
	"github.com/agent-container/agent-container/internal/wire"
)

// publisher holds the host ports that lead inside.
type publisher struct {
	mu     sync.Mutex
	open   []published
	closed bool
}

type published struct {
	config.Ports
	listener net.Listener
}

// reserve comes before the container starts, so that a taken port costs nothing.
func (p *publisher) reserve(wanted []config.Ports) error {
	for _, ports := range wanted {
		if _, err := p.listen(ports); err != nil {
			return explainTaken(err, ports)
		}
	}
	return nil
}

func explainTaken(err error, ports config.Ports) error {
	return fmt.Errorf("publish: %w; choose another host port, as in --publish %d:%d", err, 20000+ports.Host%10000, ports.Inside)
}

func (p *publisher) listen(ports config.Ports) (net.Listener, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, ErrEnded
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(ports.Host)})
	if err == nil {
		p.open = append(p.open, published{Ports: ports.Canonical(), listener: listener})
	}
	return listener, err
}

// Published lists the host ports that lead inside.
func (s *Session) Published() (all []config.Ports) {
	s.ports.mu.Lock()
	defer s.ports.mu.Unlock()
	for _, one := range s.ports.open {
		all = append(all, one.Ports)
	}
	return all
}

func (s *Session) forwardPublished() {
	for _, one := range s.ports.open {
		go s.forward(one.listener, one.Inside)
	}
}

// forward carries the user's own connections inside. The node's other users share its loopback, and are kept out.
func (s *Session) forward(listener net.Listener, inside uint16) {
	refused := func(who string) { s.Gateway.Log.RefusePeer(listener.Addr().String(), who) }
	wire.Forward(peer.OwnOnly(listener, refused), s.mux, inside)
}

func (p *publisher) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, one := range p.open {
		_ = one.listener.Close()
	}
}

// forwardCallback lets the browser reach a port that a login has opened.
func (s *Session) forwardCallback(port uint16) {
	const maxCallbacks = 4
	if !s.Plan.ForwardsCallbacks() || len(s.Published()) >= len(s.Plan.Publish)+maxCallbacks {
		return
	}
	listener, err := s.ports.listen(config.Ports{Host: port, Inside: port})
	if err != nil {
		s.say("the browser cannot call back: %v; end whatever uses that port, or sign in with a code", err)
		return
	}
	go s.forward(listener, port)
	if os.Getenv("SSH_CONNECTION") != "" {
		s.say("if the browser has to call back, first run this on your own computer:\n  ssh -N -L %[1]d:127.0.0.1:%[1]d %s@%s", port, s.Plan.User.Name, host.Node())
	}
}
