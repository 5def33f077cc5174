package mediator

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/wire"
)

func (m *Mediator) connectTCP(c *call, s socket, to netip.AddrPort) error {
	if s.tcpState() != unix.BPF_TCP_CLOSE { // the program asks how it is going, or a signal has restarted the call
		err := s.begin(netip.AddrPortFrom(m.privateAddress(1), 0))
		if errors.Is(err, unix.EISCONN) {
			return nil
		} else if errors.Is(err, unix.EALREADY) && s.blocks() {
			return awaitConnection(c, s)
		}
		return err
	}
	if to.Port() != dnsPort {
		if m.fence != nil {
			if inside, err := m.fence.connect(s, to); errors.Is(err, unix.EINPROGRESS) && s.blocks() {
				return awaitConnection(c, s)
			} else if inside {
				return err
			}
		} else if isLocal(to.Addr()) {
			return s.connect(ipAddress(s.family, to))
		}
	}
	return m.connectOutside(c, s, to)
}

func awaitConnection(c *call, s socket) error {
	for !s.ready(unix.POLLOUT, signalPoll) {
		if err := c.interruption(); err != nil {
			return err
		}
	}
	return s.begin(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), 0)) // which now only collects the result
}

// connectOutside leaves the socket connecting for as long as the launcher is, so an event loop does not
// stall, and a connection that succeeds has really been made.
func (m *Mediator) connectOutside(c *call, s socket, to netip.AddrPort) error {
	const firstAddress, addresses = 2, 65000 // many, so that closed connections do not use up one's ports
	held, err := m.hold(s, m.privateAddress(uint16(firstAddress+m.dialled.Add(1)%addresses)))
	if err != nil {
		return err
	}
	stream, err := m.request(to)
	if err != nil {
		s.disconnect()
		held.close()
		return err
	}
	outcome, gone := make(chan error), make(chan struct{})
	defer close(gone)
	go func() {
		var err error
		if to.Port() != dnsPort {
			err = readAnswer(stream)
		}
		var conn net.Conn
		if err == nil {
			conn, err = held.complete()
		}
		select {
		case outcome <- err:
			held.close()
		case <-gone:
			held.finishAlone(err)
		}
		if err != nil {
			_ = stream.Close()
			return
		}
		wire.Join(conn, stream)
	}()

	patience := signalPoll
	if !s.blocks() {
		patience = 2 * time.Millisecond // enough for a refusal from nearby to keep its name
	}
	for {
		select {
		case err := <-outcome:
			if err != nil {
				s.disconnect()
				return err
			} else if !s.blocks() {
				return unix.EINPROGRESS
			}
			return awaitConnection(c, s)
		case <-time.After(patience):
			if !s.blocks() {
				return unix.EINPROGRESS
			} else if err := c.interruption(); err != nil {
				return err
			}
		}
	}
}

// request returns a stream to the launcher, once its policy has allowed the destination.
func (m *Mediator) request(to netip.AddrPort) (net.Conn, error) {
	if to.Port() == dnsPort {
		return m.open(wire.Lookups)
	}
	stream, err := m.open(wire.Connections)
	if err != nil {
		return nil, err
	}
	if err = wire.WriteDestination(stream, to); err == nil {
		err = readAnswer(stream)
	}
	if err != nil {
		_ = stream.Close()
	}
	return stream, err
}

func readAnswer(stream net.Conn) error {
	switch wire.ReadAnswer(stream) {
	case wire.Proceed:
		return nil
	case wire.Blocked:
		return unix.EACCES
	case wire.Refused:
		return unix.ECONNREFUSED
	case wire.TimedOut:
		return unix.ETIMEDOUT
	case wire.Unreachable:
	}
	return unix.EHOSTUNREACH
}

// heldConnection is a program's socket that has sent its SYN to a listener of ours, which ignores it. To complete
// it, a second socket at the listener's address connects back, which TCP calls a simultaneous open.
type heldConnection struct {
	client, listener, partner socket
	clientAddress             netip.AddrPort
	fence                     *fence
}

func (m *Mediator) hold(s socket, at netip.Addr) (*heldConnection, error) {
	h := &heldConnection{fence: m.fence, client: s, listener: socket{fd: -1}, partner: socket{fd: -1}}
	var err error
	if h.client.fd, err = unix.FcntlInt(uintptr(s.fd), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return nil, err
	}
	if err := h.begin(at); err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

func (h *heldConnection) begin(at netip.Addr) error {
	const highestTTL = 255
	for _, s := range []*socket{&h.listener, &h.partner} {
		made, err := newSocket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_NONBLOCK)
		if err != nil {
			return err
		}
		*s = made
	}
	share := func(s socket) error { return unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) }
	err := cmp.Or(
		h.listener.bind(h.listener.ipv4(netip.AddrPortFrom(at, 0))), share(h.listener), share(h.partner),
		h.partner.bind(h.partner.ipv4(h.listener.localIP())),
		unix.SetsockoptInt(h.listener.fd, unix.IPPROTO_IP, unix.IP_MINTTL, highestTTL), // which drops the SYN in silence
		unix.Listen(h.listener.fd, 0))
	if err != nil {
		return err
	}
	if err = h.client.begin(h.listener.localIP()); errors.Is(err, unix.EINPROGRESS) && h.client.tcpState() == unix.BPF_TCP_SYN_SENT {
		h.clientAddress = h.client.localIP()
		return nil
	}
	h.client.disconnect() // as when the program has made a network namespace of its own
	return unix.ENETUNREACH
}

func (h *heldConnection) complete() (net.Conn, error) {
	if err := h.partner.begin(h.clientAddress); !errors.Is(err, unix.EINPROGRESS) {
		return nil, cmp.Or(err, error(unix.ECONNABORTED))
	}
	if !h.partner.ready(unix.POLLOUT, 5*time.Second) || h.partner.pendingError() != nil {
		return nil, unix.ECONNABORTED
	}
	// Had the program given up its address in time, a service of the host's could have answered in its place.
	if h.fence != nil && h.fence.inodeAt(h.clientAddress, h.partner.localIP()) != h.client.inode {
		return nil, unix.ECONNABORTED
	}
	partner := h.partner
	h.partner.fd = -1
	return partner.conn()
}

// finishAlone ends a connection whose call has already returned. After a failure the program's next SYN is
// refused, since the partner keeps the port without listening. If that SYN is far off, the connection is reset.
func (h *heldConnection) finishAlone(failure error) {
	h.listener.close()
	h.listener.fd = -1
	const firstRetry = 1200 * time.Millisecond
	if failure != nil && !h.client.ready(unix.POLLOUT, firstRetry) {
		_ = unix.Shutdown(h.client.fd, unix.SHUT_RDWR)
	}
	h.close()
}

func (h *heldConnection) close() {
	h.client.close()
	h.listener.close()
	h.partner.close()
}
