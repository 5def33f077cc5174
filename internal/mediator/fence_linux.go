package mediator

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/peer"
)

// fence gives the sandbox a localhost of its own on the host's loopback. Each server really has a free port at
// the fence's address, and is handed only the connections that the fence itself has made.
type fence struct {
	address netip.Addr
	// inodeAt finds a socket of this network namespace by its two addresses.
	inodeAt func(local, remote netip.AddrPort) uint64
	// hostAddresses are those that programs find on the interfaces, and may use for their own servers.
	hostAddresses func() []netip.Addr

	mu       sync.Mutex
	ports    map[uint16]*port // by the real one
	abstract abstractNames

	accepting sync.Mutex
	kept      map[uint64][]incoming // by the listener's inode
}

// port is an address that a program has bound.
type port struct {
	shown             netip.AddrPort
	real              uint16
	onlyIPv6, sharing bool
	inodes            []uint64
	// expected are the clients that are yet to be accepted.
	expected map[netip.AddrPort]client
}

type client struct {
	shown netip.Addr
	inode uint64
}

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func newFence(address netip.Addr) *fence {
	return &fence{
		address: address, ports: map[uint16]*port{}, kept: map[uint64][]incoming{}, inodeAt: peer.Finder(),
		hostAddresses: sync.OnceValue(func() (own []netip.Addr) {
			addresses, _ := net.InterfaceAddrs()
			for _, a := range addresses {
				if prefix, err := netip.ParsePrefix(a.String()); err == nil {
					own = append(own, prefix.Addr())
				}
			}
			return own
		}),
	}
}

func (f *fence) isOwn(ip netip.Addr) bool {
	return isLocal(ip) || slices.Contains(f.hostAddresses(), ip)
}

func (p *port) covers(ip netip.Addr) bool {
	own := p.shown.Addr()
	return own == ip || own.IsUnspecified() && (own.Is4() == ip.Is4() || own.Is6() && !p.onlyIPv6)
}

// listens asks the kernel, since nothing tells us of a close, and the real port may be a stranger's by now.
func (f *fence) listens(p *port) bool {
	return slices.Contains(p.inodes, f.inodeAt(netip.AddrPortFrom(f.address, p.real), netip.AddrPortFrom(netip.IPv4Unspecified(), 0)))
}

// listener finds a server on a port. Call it with the lock held.
func (f *fence) listener(number uint16, fits func(*port) bool) *port {
	for _, p := range f.ports {
		if p.shown.Port() == number && fits(p) && f.listens(p) {
			return p
		}
	}
	return nil
}

func (f *fence) bind(s socket, at netip.AddrPort) error {
	if !f.isOwn(at.Addr()) {
		return unix.EADDRNOTAVAIL
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if bound := f.ports[s.localIP().Port()]; bound != nil && bound.shown.Addr() == at.Addr() && slices.Contains(bound.inodes, s.inode) {
		return nil // a signal has restarted the call
	}
	p := &port{shown: at, expected: map[netip.AddrPort]client{}, onlyIPv6: s.family == unix.AF_INET6 && s.has(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY), sharing: s.has(unix.SOL_SOCKET, unix.SO_REUSEPORT)}
	if other := f.listener(at.Port(), func(other *port) bool { return other.covers(at.Addr()) || p.covers(other.shown.Addr()) }); other != nil {
		if !other.sharing || !p.sharing {
			return unix.EADDRINUSE
		}
		p = other
	}
	_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_IP, unix.IP_BIND_ADDRESS_NO_PORT, 0)
	if err := s.bind(s.ipv4(netip.AddrPortFrom(f.address, p.real))); err != nil {
		return err
	}
	p.real, p.inodes = s.localIP().Port(), append(p.inodes, s.inode)
	p.shown = netip.AddrPortFrom(p.shown.Addr(), cmp.Or(p.shown.Port(), p.real))
	f.ports[p.real] = p
	return nil
}

// listen does not rely on bind, which a program can get past.
func (f *fence) listen(s socket, backlog int) error {
	if local := s.localIP(); local.Port() == 0 {
		if err := f.bind(s, netip.AddrPortFrom(local.Addr(), 0)); err != nil {
			return err
		}
	}
	if s.localIP().Addr() != f.address {
		return unix.EACCES
	}
	return unix.Listen(s.fd, backlog)
}

// connect starts to connect to a server inside. It reports false, and does nothing, if the address is for the launcher to judge.
func (f *fence) connect(s socket, to netip.AddrPort) (inside bool, err error) {
	ip := to.Addr()
	if ip.IsUnspecified() || ip == f.address {
		ip = localhost
	}
	f.mu.Lock() // until the client is expected
	defer f.mu.Unlock()
	p := f.listener(to.Port(), func(p *port) bool { return p.covers(ip) && f.isOwn(ip) })
	if p == nil {
		return isLocal(ip), unix.ECONNREFUSED
	}
	if err = s.begin(netip.AddrPortFrom(f.address, p.real)); errors.Is(err, unix.EINPROGRESS) {
		p.expected[s.localIP()] = client{shown: ip, inode: s.inode}
	}
	return true, err
}

// asFamily gives an IPv4 socket an address that it can have.
func asFamily(family int, at netip.AddrPort) netip.AddrPort {
	if family == unix.AF_INET && at.Addr().Is6() {
		return netip.AddrPortFrom(localhost, at.Port())
	}
	return at
}

// shownName turns a real address into the one that the program knows. It is nil where they are the same.
func (f *fence) shownName(s socket, number uintptr) address {
	a, err := s.name(number)
	if err != nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if s.family == unix.AF_UNIX {
		return f.abstract.byFile[a.path()]
	}
	at, isIP := a.ip()
	p := f.ports[at.Port()]
	if !isIP || at.Addr() != f.address || p == nil {
		return nil
	}
	ip, state := p.shown.Addr(), s.tcpState()
	if ip.IsUnspecified() && state != unix.BPF_TCP_LISTEN && state != unix.BPF_TCP_CLOSE {
		ip = localhost
	}
	return ipAddress(s.family, asFamily(s.family, netip.AddrPortFrom(ip, p.shown.Port())))
}

func (f *fence) listening() (numbers []uint16) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.ports {
		if f.listens(p) {
			numbers = append(numbers, p.shown.Port())
		}
	}
	return numbers
}
