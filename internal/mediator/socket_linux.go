package mediator

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// address is a struct sockaddr, of at least two bytes.
type address []byte

const maxAddress = 128

func (a address) family() int { return int(binary.NativeEndian.Uint16(a)) }

// ip reads an IP address. One that is IPv4 in IPv6's form comes back as IPv4.
func (a address) ip() (netip.AddrPort, bool) {
	switch {
	case a.family() == unix.AF_INET && len(a) >= unix.SizeofSockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(a[4:])), binary.BigEndian.Uint16(a[2:])), true
	case a.family() == unix.AF_INET6 && len(a) >= 24: // the scope is optional
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(a[8:])).Unmap(), binary.BigEndian.Uint16(a[2:])), true
	}
	return netip.AddrPort{}, false
}

// path is the file that a Unix address names, or empty.
func (a address) path() string {
	path, _, _ := bytes.Cut(a[2:], []byte{0})
	return string(path)
}

func (a address) isAbstract() bool { return a.family() == unix.AF_UNIX && len(a) > 2 && a[2] == 0 }

func ofFamily(family int) address { return binary.NativeEndian.AppendUint16(nil, uint16(family)) }

func pathAddress(path string) address { return append(ofFamily(unix.AF_UNIX), path...) }

// ipAddress is the address for a socket of that family.
func ipAddress(family int, at netip.AddrPort) address {
	a := binary.BigEndian.AppendUint16(ofFamily(family), at.Port())
	if family == unix.AF_INET {
		return append(append(a, at.Addr().AsSlice()...), make([]byte, 8)...)
	}
	long := at.Addr().As16()
	return append(append(append(a, 0, 0, 0, 0), long[:]...), 0, 0, 0, 0)
}

// socket is a descriptor of ours.
type socket struct {
	fd, family, kind int
	inode            uint64
}

func describe(fd int) (socket, error) {
	var stat unix.Stat_t
	family, familyErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN)
	kind, kindErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	err := cmp.Or(familyErr, kindErr, unix.Fstat(fd, &stat))
	return socket{fd: fd, family: family, kind: kind, inode: stat.Ino}, err
}

func newSocket(family, kind int) (socket, error) {
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return socket{}, err
	}
	return describe(fd)
}

func (s socket) close() { _ = unix.Close(s.fd) }

func (s socket) isIP() bool  { return s.family == unix.AF_INET || s.family == unix.AF_INET6 }
func (s socket) isTCP() bool { return s.isIP() && s.kind == unix.SOCK_STREAM }

func (s socket) has(level, option int) bool {
	value, _ := unix.GetsockoptInt(s.fd, level, option)
	return value != 0
}

func (s socket) blocks() bool {
	flags, _ := unix.FcntlInt(uintptr(s.fd), unix.F_GETFL, 0)
	return flags&unix.O_NONBLOCK == 0
}

// tcpState is one of the BPF_TCP constants.
func (s socket) tcpState() int {
	state, _ := unix.GetsockoptByte(s.fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	return int(state)
}

func (s socket) withAddress(number uintptr, a address) error {
	for {
		if _, _, errno := unix.Syscall(number, uintptr(s.fd), uintptr(unsafe.Pointer(&a[0])), uintptr(len(a))); errno == 0 {
			return nil
		} else if errno != unix.EINTR {
			return errno
		}
	}
}

func (s socket) connect(a address) error { return s.withAddress(unix.SYS_CONNECT, a) }
func (s socket) bind(a address) error    { return s.withAddress(unix.SYS_BIND, a) }

// ipv4 is the address at which this socket finds an IPv4 one.
func (s socket) ipv4(at netip.AddrPort) address {
	if s.family == unix.AF_INET6 {
		_ = unix.SetsockoptInt(s.fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	}
	return ipAddress(s.family, at)
}

// begin starts to connect, and does not wait.
func (s socket) begin(to netip.AddrPort) error {
	if s.blocks() {
		_ = unix.SetNonblock(s.fd, true)
		defer func() { _ = unix.SetNonblock(s.fd, false) }()
	}
	return s.connect(s.ipv4(to))
}

// disconnect gives up connecting, and leaves no error behind.
func (s socket) disconnect() {
	_ = s.connect(ofFamily(unix.AF_UNSPEC))
	_ = s.pendingError()
}

func (s socket) pendingError() error {
	if errno, _ := unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_ERROR); errno != 0 {
		return unix.Errno(errno)
	}
	return nil
}

// name makes the call getsockname or getpeername.
func (s socket) name(number uintptr) (address, error) {
	a, size := make(address, maxAddress), uint32(maxAddress)
	if _, _, errno := unix.RawSyscall(number, uintptr(s.fd), uintptr(unsafe.Pointer(&a[0])), uintptr(unsafe.Pointer(&size))); errno != 0 {
		return ofFamily(unix.AF_UNSPEC), errno
	}
	return a[:max(size, 2)], nil
}

func (s socket) localIP() netip.AddrPort {
	a, _ := s.name(unix.SYS_GETSOCKNAME)
	local, _ := a.ip()
	return local
}

func (s socket) ready(events int16, patience time.Duration) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(s.fd), Events: events}}, int(patience.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

// conn hands the socket over to the net package.
func (s socket) conn() (net.Conn, error) {
	file := os.NewFile(uintptr(s.fd), "socket")
	defer file.Close()
	return net.FileConn(file)
}
