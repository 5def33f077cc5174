package mediator

import (
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/peer"
)

// fence gives the sandbox a localhost of its own on the host's loopback. Each server really has a free port at
// the fence's address, and takes only a SYN that carries this run's secret, as an IP option.
type fence struct {
	address netip.Addr
	secret  []byte
	// listenerAt gives the inode of the socket that listens at an address.
	listenerAt func(netip.AddrPort) uint64
	// hostAddresses are those that programs find on the interfaces, and may use for their own servers.
	hostAddresses func() []netip.Addr

	mu       sync.Mutex
	ports    map[uint16]*port // by the real one
	abstract abstractNames
}

// port is an address that a program has bound.
type port struct {
	shown             netip.AddrPort
	real              uint16
	onlyIPv6, sharing bool
	inodes            []uint64
}

var localhost = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func newFence(address netip.Addr) *fence {
	// Any user may send a router alert. One with a value other than 0 means nothing, and is not echoed.
	const routerAlert, size = 0x94, 20
	secret := make([]byte, size)
	_, _ = rand.Read(secret)
	secret[0], secret[1], secret[2] = routerAlert, size, 1
	return &fence{
		address: address, secret: secret, ports: map[uint16]*port{}, listenerAt: peer.ListenerFinder(),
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

// mark makes a socket send the secret.
func (f *fence) mark(s socket) error {
	return unix.SetsockoptString(s.fd, unix.IPPROTO_IP, unix.IP_OPTIONS, string(f.secret))
}

// guard makes a socket drop every SYN that lacks the secret.
func (f *fence) guard(s socket) error {
	const (
		flagsOffset, syn = 13, 0x02
		optionsOffset    = 1<<32 - 0x100000 + 20 // SKF_NET_OFF, and the fixed part of the IP header
		keep, drop       = everyBit, 0
	)
	var tests []test
	for i := 0; i < len(f.secret); i += 4 {
		tests = append(tests, test{optionsOffset + uint32(i), everyBit, binary.BigEndian.Uint32(f.secret[i:])})
	}
	check := requiring(tests)
	program := slices.Concat(
		[]unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_B | unix.BPF_ABS, K: flagsOffset}, jump(unix.BPF_JSET, syn, 0, len(check))},
		check, []unix.SockFilter{finish(keep), finish(drop)})
	return unix.SetsockoptSockFprog(s.fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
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
	return slices.Contains(p.inodes, f.listenerAt(netip.AddrPortFrom(f.address, p.real)))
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
	if bound := f.ports[s.localIP().Port()]; bound != nil && bound.shown == at && slices.Contains(bound.inodes, s.inode) {
		return nil // a signal has restarted the call
	}
	p := &port{shown: at, onlyIPv6: s.family == unix.AF_INET6 && s.has(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY), sharing: s.has(unix.SOL_SOCKET, unix.SO_REUSEPORT)}
	if other := f.listener(at.Port(), func(other *port) bool { return other.covers(at.Addr()) || p.covers(other.shown.Addr()) }); other != nil {
		if !other.sharing || !p.sharing {
			return unix.EADDRINUSE
		}
		p = other
	}
	if err := s.bind(s.ipv4(netip.AddrPortFrom(f.address, p.real))); err != nil {
		return err
	}
	p.real, p.inodes = s.localIP().Port(), append(p.inodes, s.inode)
	p.shown = netip.AddrPortFrom(p.shown.Addr(), cmp.Or(p.shown.Port(), p.real))
	f.ports[p.real] = p
	return nil
}

// listen guards the socket wherever it is bound, so its safety does not rest on bind.
func (f *fence) listen(s socket, backlog int) error {
	if err := f.guard(s); err != nil {
		return err
	}
	if local := s.localIP(); local.Port() == 0 {
		if err := f.bind(s, local); err != nil {
			return err
		}
	}
	return unix.Listen(s.fd, backlog)
}

// connect reaches a server inside. It reports false, and does nothing, if the address is for the launcher to judge.
func (f *fence) connect(s socket, to netip.AddrPort) (inside bool, err error) {
	ip := to.Addr()
	if ip.IsUnspecified() || ip == f.address {
		ip = localhost
	}
	f.mu.Lock()
	p := f.listener(to.Port(), func(p *port) bool { return p.covers(ip) && f.isOwn(ip) })
	f.mu.Unlock()
	if p == nil {
		return isLocal(ip), unix.ECONNREFUSED
	}
	if err := f.mark(s); err != nil {
		return true, err
	}
	return true, s.connect(s.ipv4(netip.AddrPortFrom(f.address, p.real)))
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
	if ip.IsUnspecified() && state != unix.BPF_TCP_LISTEN && state != unix.BPF_TCP_CLOSE || ip.Is6() && s.family == unix.AF_INET {
		ip = localhost
	}
	return ipAddress(s.family, netip.AddrPortFrom(ip, p.shown.Port()))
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
