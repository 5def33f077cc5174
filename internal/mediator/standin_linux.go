package mediator

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

// A datagram socket can send to any address with sendmsg. In its place a program gets a Unix socket of type
// SOCK_SEQPACKET, which also keeps messages apart, but sends only to its peer.
const standInType = unix.SOCK_SEQPACKET | unix.SOCK_CLOEXEC

// standIn answers socket. The peer of a stand-in for UDP is our name server.
func (m *Mediator) standIn(c *call) (int, error) {
	family, flags := c.int(0), c.int(1)
	if family == unix.AF_UNIX {
		fd, err := unix.Socket(unix.AF_UNIX, standInType|flags&unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return 0, err
		}
		defer unix.Close(fd)
		return c.giveAsResult(fd, flags)
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, standInType|flags&unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	theirs, _ := describe(pair[0])
	defer theirs.close()
	conn, err := socket{fd: pair[1]}.conn()
	if err != nil {
		return 0, err
	}
	m.lookups.setStandIn(theirs, family)
	go func() {
		defer conn.Close()
		defer m.lookups.setStandIn(theirs, unix.AF_UNSPEC)
		for {
			query := make([]byte, maxQuery)
			n, err := conn.Read(query)
			if err != nil {
				return
			}
			if m.lookups.server(theirs.inode) != nil {
				go m.ask(query[:n], func(answer []byte) { _, _ = conn.Write(answer) })
			}
		}
	}()
	return c.giveAsResult(theirs.fd, flags)
}

func standInPair(c *call) error {
	flags := c.int(1)
	pair, err := unix.Socketpair(unix.AF_UNIX, standInType|flags&unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	first, err := c.give(pair[0], flags, 0)
	if err != nil {
		return err
	}
	second, err := c.give(pair[1], flags, 0)
	if err != nil {
		return err
	}
	return c.write(c.args[3], binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(nil, uint32(first)), uint32(second)))
}

// setStandIn forgets the socket if family is AF_UNSPEC.
func (l *lookups) setStandIn(s socket, family int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.standIns == nil {
		l.standIns = map[uint64]int{}
	}
	if l.standIns[s.inode] = family; family == unix.AF_UNSPEC {
		delete(l.standIns, s.inode)
	}
}

func (l *lookups) standInFamily(s socket) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.standIns[s.inode]
}

func (l *lookups) isStandIn(s socket) bool { return l.standInFamily(s) != unix.AF_UNSPEC }

// standInName is the address of a stand-in for UDP, or of its peer. It is nil for any other socket.
func (l *lookups) standInName(s socket, ofPeer bool) address {
	family := l.standInFamily(s)
	if family == unix.AF_UNSPEC {
		return nil
	}
	if server := l.server(s.inode); ofPeer && server != nil {
		return server
	}
	return ipAddress(family, netip.AddrPortFrom(localhost, 0))
}
