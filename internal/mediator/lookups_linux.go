package mediator

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/wire"
)

const (
	dnsPort  = 53
	maxQuery = 4096
)

// lookups carries what is sent to any name server's port to the launcher, and makes its answers look like that server's.
type lookups struct {
	mu sync.Mutex
	// servers holds the address that each socket, by inode, believes that it is asking. older is the map before it was last full.
	servers, older map[uint64]address
	// standIns holds the family that each stand-in for a UDP socket was asked to have.
	standIns map[uint64]int
	// resolver is our UDP socket, in a network namespace.
	resolver *net.UDPConn
	// linksListed are the netlink sockets that last asked for the interfaces.
	linksListed [16]uint64
}

func (l *lookups) remember(s socket, server address) {
	const room = 4096
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.servers == nil || len(l.servers) >= room {
		l.older, l.servers = l.servers, map[uint64]address{}
	}
	l.servers[s.inode] = server
}

func (l *lookups) server(inode uint64) address {
	l.mu.Lock()
	defer l.mu.Unlock()
	if server := l.servers[inode]; server != nil {
		return server
	}
	return l.older[inode]
}

func (m *Mediator) ask(query []byte, reply func(answer []byte)) {
	stream, err := m.open(wire.Lookups)
	if err != nil {
		return
	}
	defer stream.Close()
	if wire.WriteMessage(stream, query) == nil {
		if answer, err := wire.ReadMessage(stream); err == nil {
			reply(answer)
		}
	}
}

// resolverAddress opens our UDP socket when it is first needed.
func (m *Mediator) resolverAddress() (netip.AddrPort, error) {
	l := &m.lookups
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.resolver == nil {
		conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(m.privateAddress(1), 0)))
		if err != nil {
			return netip.AddrPort{}, err
		}
		l.resolver = conn
		go func() {
			for {
				query := make([]byte, maxQuery)
				if n, from, err := conn.ReadFromUDPAddrPort(query); err == nil {
					go m.ask(query[:n], func(answer []byte) { _, _ = conn.WriteToUDPAddrPort(answer, from) })
				}
			}
		}()
	}
	return l.resolver.LocalAddr().(*net.UDPAddr).AddrPort(), nil
}

func (m *Mediator) connectResolver(s socket, server address) error {
	m.lookups.remember(s, server)
	if m.fence != nil { // a stand-in is connected to us already
		return nil
	}
	resolver, err := m.resolverAddress()
	if err != nil {
		return err
	}
	return s.connect(s.ipv4(resolver))
}

// sendTo may continue, since no socket that the filter allows can send beyond the sandbox by this call.
func (m *Mediator) sendTo(c *call, s socket) (int, error) {
	if s.family == unix.AF_NETLINK {
		return 0, m.lookups.sendToKernel(c, s)
	}
	isStandIn := m.lookups.isStandIn(s)
	if !isStandIn && (!s.isIP() || s.kind != unix.SOCK_DGRAM) {
		return 0, errContinue
	}
	to, err := c.address(4, 5)
	if err != nil {
		return 0, err
	}
	if at, _ := to.ip(); at.Port() != dnsPort || c.args[2] > maxQuery {
		if isStandIn {
			return 0, unix.ENETUNREACH
		}
		return 0, errContinue
	}
	query, err := c.read(c.args[1], int(c.args[2]))
	if err != nil {
		return 0, err
	}
	m.lookups.remember(s, to)
	if isStandIn {
		return unix.SendmsgN(s.fd, query, nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
	}
	resolver, err := m.resolverAddress()
	if err != nil {
		return 0, err
	}
	target := s.ipv4(resolver)
	sent, _, errno := unix.Syscall6(unix.SYS_SENDTO, uintptr(s.fd), uintptr(unsafe.Pointer(unsafe.SliceData(query))), uintptr(len(query)),
		unix.MSG_DONTWAIT, uintptr(unsafe.Pointer(&target[0])), uintptr(len(target)))
	if errno != 0 {
		return 0, errno
	}
	return int(sent), nil
}

// sendToKernel refuses the one request with which glibc's getaddrinfo checks that the host has an address besides loopback.
// Finding none, it would look up no IPv4 name for a caller that sets AI_ADDRCONFIG. Refused, it assumes that there is one.
// getifaddrs sends the same request, but only after one for the links, and other programs number theirs from 1.
func (l *lookups) sendToKernel(c *call, s socket) error {
	const size, earliestClock = 20, 1e9
	header, err := c.read(c.args[1], unix.SizeofNlMsghdr)
	if err != nil || c.args[2] != size {
		return errContinue
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	listed := &l.linksListed[s.inode%uint64(len(l.linksListed))]
	switch kind, sequence := binary.NativeEndian.Uint16(header[4:]), binary.NativeEndian.Uint32(header[8:]); {
	case kind == unix.RTM_GETLINK:
		*listed = s.inode
	case kind == unix.RTM_GETADDR && sequence > earliestClock && *listed != s.inode:
		return unix.EOPNOTSUPP
	}
	return errContinue
}

// receive serves recvfrom and recvmsg for a socket that has asked a name server.
func (l *lookups) receive(c *call, s socket) (int, error) {
	server := l.server(s.inode)
	if server == nil {
		return 0, errContinue
	}
	buffer, room, flags, name, nameLength := c.args[1], c.args[2], c.int(3), c.args[4], c.args[5]
	if c.number == unix.SYS_RECVMSG {
		const nameLengthOffset, vectorOffset, countOffset = 8, 16, 24 // in struct msghdr
		header, err := c.read(c.args[1], unix.SizeofMsghdr)
		if err != nil || binary.NativeEndian.Uint64(header) == 0 || binary.NativeEndian.Uint64(header[countOffset:]) != 1 {
			return 0, errContinue
		}
		vector, err := c.read(binary.NativeEndian.Uint64(header[vectorOffset:]), unix.SizeofIovec)
		if err != nil {
			return 0, err
		}
		buffer, room, flags = binary.NativeEndian.Uint64(vector), binary.NativeEndian.Uint64(vector[8:]), 0
		name, nameLength = binary.NativeEndian.Uint64(header), c.args[1]+nameLengthOffset
	}
	answer := make([]byte, min(room, maxQuery))
	n, _, err := unix.Recvfrom(s.fd, answer, flags|unix.MSG_DONTWAIT)
	if errors.Is(err, unix.EAGAIN) && s.blocks() && flags&unix.MSG_DONTWAIT == 0 { // resolvers that check the source poll first
		return 0, errContinue
	} else if err != nil {
		return 0, err
	}
	return n, cmp.Or(c.write(buffer, answer[:min(n, len(answer))]), c.writeAddress(name, nameLength, server))
}
