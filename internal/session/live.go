package session

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/wire"
)

// ErrEnded is the answer to whatever is asked of a sandbox that is gone.
var ErrEnded = errors.New("the run has ended")

// additions are the host ports that were allowed during the run. Their streams are numbered after those of the plan's listeners.
type additions struct {
	mu        sync.Mutex
	hostPorts []config.Ports
	// ownPorts are the guest's own, inside.
	ownPorts []uint16
}

func (s *Session) serve(number uint16, conn net.Conn) {
	var hostPort uint16
	if i := int(number) - len(s.Plan.Listeners); i >= 0 && number < wire.Connections {
		s.added.mu.Lock()
		if i < len(s.added.hostPorts) {
			hostPort = s.added.hostPorts[i].Host
		}
		s.added.mu.Unlock()
	}
	if hostPort != 0 {
		s.Gateway.ServeHostPort(hostPort, conn)
	} else {
		s.Serve(number, conn)
	}
}

func (s *Session) request(request wire.Request) (reply wire.Reply, err error) {
	const patience = 10 * time.Second
	stream, err := wire.Open(s.mux, wire.Requests)
	if err != nil {
		return reply, ErrEnded
	}
	defer stream.Close()
	_ = stream.SetDeadline(time.Now().Add(patience))
	if err := cmp.Or(wire.Send(stream, request), wire.Receive(stream, &reply)); err != nil {
		return reply, fmt.Errorf("the sandbox does not answer: %w", err)
	}
	if reply.Error != "" {
		return reply, errors.New(reply.Error)
	}
	return reply, nil
}

// OpenExec returns the stream for one call of Exec.
func (s *Session) OpenExec() (net.Conn, error) {
	stream, err := wire.Open(s.mux, wire.Requests)
	if err != nil || wire.Send(stream, wire.Request{Exec: true}) != nil {
		return nil, ErrEnded
	}
	return stream, nil
}

// Listening lists the ports on which the sandbox's programs listen. On the host's network, those cannot be told from anyone else's.
func (s *Session) Listening() []uint16 {
	if s.Spec.HostNetwork {
		return nil
	}
	reply, err := s.request(wire.Request{})
	if err != nil {
		return nil
	}
	s.added.mu.Lock()
	defer s.added.mu.Unlock()
	return slices.DeleteFunc(reply.Ports, func(port uint16) bool { return slices.Contains(s.added.ownPorts, port) })
}

// Publish is --publish for a command that is running.
func (s *Session) Publish(ports config.Ports) error {
	if slices.Contains(s.Published(), ports.Canonical()) {
		return nil
	}
	listener, err := s.ports.listen(ports)
	if err != nil {
		return explainTaken(err, ports)
	}
	go s.forward(listener, ports.Inside)
	return nil
}

// AllowHostPort is --host-port for a command that is running.
func (s *Session) AllowHostPort(ports config.Ports) error {
	s.added.mu.Lock()
	defer s.added.mu.Unlock()
	for _, listener := range s.Plan.Listeners {
		if listener.HostPort == ports.Host && listener.Port == ports.Inside {
			return nil
		}
	}
	if slices.Contains(s.added.hostPorts, ports.Canonical()) {
		return nil
	}
	_, err := s.request(wire.Request{Listen: ports.Inside, As: uint16(len(s.Plan.Listeners) + len(s.added.hostPorts))})
	if err != nil {
		return err
	}
	s.added.hostPorts, s.added.ownPorts = append(s.added.hostPorts, ports.Canonical()), append(s.added.ownPorts, ports.Inside)
	return nil
}
