package mediator

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// prove tries the filter from the thread that has it, before any command depends on it.
func (m *Mediator) prove(filtered chan<- func()) (err error) {
	runOn(filtered, func() { err = expectStandIn(unix.AF_UNIX) })
	if err != nil || m.fence == nil {
		return err
	}
	// To the fence, this one is a service of the host's.
	hostService, err := newSocket(unix.AF_INET, unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	defer hostService.close()
	if err := cmp.Or(hostService.bind(hostService.ipv4(netip.AddrPortFrom(localhost, 0))), unix.Listen(hostService.fd, 1)); err != nil {
		return err
	}
	target := hostService.localIP()
	runOn(filtered, func() { err = cmp.Or(expectStandIn(unix.AF_INET), expectRefusal(target)) })
	if err != nil {
		return err
	}
	return m.proveGuard(filtered)
}

func expectStandIn(family int) error {
	s, err := newSocket(family, unix.SOCK_DGRAM)
	if err != nil {
		return fmt.Errorf("it needs Linux 5.9 (%w)", err)
	}
	defer s.close()
	if s.kind != unix.SOCK_SEQPACKET {
		return errors.New("the filter let a datagram socket through")
	}
	return nil
}

func expectRefusal(target netip.AddrPort) error {
	s, err := newSocket(unix.AF_INET, unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	defer s.close()
	if err := s.connect(s.ipv4(target)); !errors.Is(err, unix.ECONNREFUSED) {
		return fmt.Errorf("the filter did not refuse a connection to the host (%w)", cmp.Or(err, error(unix.EISCONN)))
	}
	return nil
}

// proveGuard has a stranger connect to a server inside, and then the sandbox. The server must get the second only.
func (m *Mediator) proveGuard(filtered chan<- func()) error {
	var sockets [3]socket
	for i := range sockets {
		s, err := newSocket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK)
		if err != nil {
			return err
		}
		defer s.close()
		sockets[i] = s
	}
	server, stranger, own := sockets[0], sockets[1], sockets[2]
	if err := m.fence.listen(server, len(sockets)); err != nil {
		return err
	}
	_ = stranger.begin(server.localIP())
	_, _ = m.fence.connect(own, netip.AddrPortFrom(localhost, server.localIP().Port()))
	own.ready(unix.POLLOUT, time.Second)
	var accepted socket
	var err error
	runOn(filtered, func() { accepted.fd, _, err = unix.Accept4(server.fd, unix.SOCK_CLOEXEC) })
	if err != nil {
		return fmt.Errorf("a server inside got no connection (%w)", err)
	}
	defer accepted.close()
	if peer, _ := accepted.name(unix.SYS_GETPEERNAME); !slices.Equal(peer, ipAddress(unix.AF_INET, own.localIP())) {
		return errors.New("a stranger could connect to a server inside")
	}
	return nil
}
