package mediator

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Listen opens a port on the sandbox's localhost, and returns its number. 0 takes a free one.
func (m *Mediator) Listen(number uint16) (net.Listener, uint16, error) {
	at := netip.AddrPortFrom(localhost, number)
	if m.fence == nil {
		listener, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(at))
		if err != nil {
			return nil, 0, err
		}
		return listener, listener.Addr().(*net.TCPAddr).AddrPort().Port(), nil
	}
	s, err := newSocket(unix.AF_INET, unix.SOCK_STREAM)
	if err != nil {
		return nil, 0, err
	}
	if err = m.fence.bind(s, at); err == nil {
		err = m.fence.listen(s, unix.SOMAXCONN)
	}
	listener, err := s.listener(err)
	if err != nil {
		return nil, 0, err
	}
	return guarded{listener, m.fence}, cmp.Or(number, listener.Addr().(*net.TCPAddr).AddrPort().Port()), nil
}

// ListenUnix opens a Unix socket that the sandbox may connect to.
func (m *Mediator) ListenUnix(path string) (net.Listener, error) {
	s, err := newSocket(unix.AF_UNIX, unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	if err = s.bind(pathAddress(path)); err == nil {
		m.files.adopt("/", path, s.kind)
		err = cmp.Or(os.Chmod(path, 0o600), unix.Listen(s.fd, unix.SOMAXCONN))
	}
	return s.listener(err)
}

// listener hands the socket over to the net package or, after a failure, closes it.
func (s socket) listener(failure error) (net.Listener, error) {
	file := os.NewFile(uintptr(s.fd), "listener")
	defer file.Close()
	if failure != nil {
		return nil, failure
	}
	return net.FileListener(file)
}

// Dial connects to a server inside, on either loopback address.
func (m *Mediator) Dial(number uint16) (conn net.Conn, err error) {
	for _, ip := range []netip.Addr{localhost, netip.IPv6Loopback()} {
		if conn, err = m.dial(netip.AddrPortFrom(ip, number)); err == nil {
			break
		}
	}
	return conn, err
}

func (m *Mediator) dial(to netip.AddrPort) (net.Conn, error) {
	if m.fence == nil {
		return new(net.Dialer).Dial("tcp", to.String())
	}
	s, err := newSocket(unix.AF_INET, unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	if _, err = m.fence.connect(s, to); errors.Is(err, unix.EINPROGRESS) && s.ready(unix.POLLOUT, time.Minute) {
		err = s.pendingError()
	}
	if err != nil {
		s.close()
		return nil, err
	}
	return s.conn()
}

// Listening lists the TCP ports that are open inside, in order.
func (m *Mediator) Listening() (numbers []uint16) {
	if m.fence != nil {
		return slices.Compact(slices.Sorted(slices.Values(m.fence.listening())))
	}
	const listenState = "0A"
	v4, _ := os.ReadFile("/proc/net/tcp")
	v6, _ := os.ReadFile("/proc/net/tcp6")
	for line := range strings.Lines(string(v4) + string(v6)) {
		fields := strings.Fields(line)
		if len(fields) < 4 || fields[3] != listenState {
			continue
		}
		host, digits, _ := strings.Cut(fields[1], ":")
		word, _ := strconv.ParseUint(host, 16, 32)
		ip, _ := netip.AddrFromSlice(binary.NativeEndian.AppendUint32(nil, uint32(word)))
		if number, err := strconv.ParseUint(digits, 16, 16); err == nil && !m.private.Contains(ip) {
			numbers = append(numbers, uint16(number))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(numbers)))
}
