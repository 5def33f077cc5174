package mediator

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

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
	return m.proveGuard()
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

// proveGuard has a stranger, and then the sandbox, connect to a server inside. Loopback keeps their order.
func (m *Mediator) proveGuard() error {
	server, number, err := m.Listen(0)
	if err != nil {
		return err
	}
	defer server.Close()
	stranger, err := newSocket(unix.AF_INET, unix.SOCK_STREAM)
	if err != nil {
		return err
	}
	defer stranger.close()
	_ = stranger.begin(netip.AddrPortFrom(m.fence.address, number))
	own, err := newSocket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK)
	if err != nil {
		return err
	}
	defer own.close()
	_, _ = m.fence.connect(own, netip.AddrPortFrom(localhost, number))
	own.ready(unix.POLLOUT, 20*signalPoll)
	switch {
	case own.tcpState() != unix.BPF_TCP_ESTABLISHED:
		return errors.New("this host's loopback drops packets with IP options")
	case stranger.tcpState() != unix.BPF_TCP_SYN_SENT:
		return errors.New("a stranger could connect to a server inside")
	}
	return nil
}
