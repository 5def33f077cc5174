package peer

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// socket is one end of a connection. Once its process has closed it, it has no inode, and may show root's uid.
type socket struct{ uid, inode uint32 }

var errNoSocket = errors.New("no such socket")

// lookup finds the IPv4 TCP socket that is bound to local and connected to remote.
type lookup func(local, remote netip.AddrPort) (socket, error)

// stranger describes who is at the client's end, or returns "" if they may connect.
func stranger(client, server netip.AddrPort) string {
	find := askKernel
	if _, err := find(server, client); err != nil { // our own end is there, unless the kernel lacks tcp_diag
		find = readTable
	}
	return identify(find, client, server, onWSL)
}

func identify(find lookup, client, server netip.AddrPort, onWSL func() bool) string {
	found, err := find(client, server)
	if errors.Is(err, errNoSocket) && onWSL() {
		// With mirrored networking, the client of a connection that is still open is on Windows.
		if _, err := find(server, client); err == nil {
			return ""
		}
	}
	switch {
	case err != nil && !errors.Is(err, errNoSocket):
		return fmt.Sprintf("an unknown user (%v)", err)
	case err != nil || found.inode == 0:
		return "an unknown user, who had hung up"
	case found.uid == 0 || int(found.uid) == os.Geteuid():
		return ""
	}
	return fmt.Sprint("uid ", found.uid)
}

// Finder returns a way to learn the inode of the socket with two IPv4 addresses, or 0. A listener's remote one is 0.0.0.0:0.
func Finder() func(local, remote netip.AddrPort) uint64 {
	nobody := netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
	find := sync.OnceValue(func() lookup {
		known, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return readTable
		}
		defer known.Close()
		if _, err := askKernel(known.Addr().(*net.TCPAddr).AddrPort(), nobody); err != nil { // it lacks tcp_diag
			return readTable
		}
		return askKernel
	})
	return func(local, remote netip.AddrPort) uint64 {
		found, _ := find()(local, remote)
		return uint64(found.inode)
	}
}

func onWSL() bool {
	release, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return strings.Contains(string(release), "-microsoft-")
}

// socketID, diagRequest and diagAnswer are inet_diag_sockid, inet_diag_req_v2 and inet_diag_msg of sock_diag(7).
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

type diagRequest struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [2]byte
	States           uint32
	ID               socketID
}

type diagAnswer struct {
	Header     unix.NlMsghdr
	_          [4]byte
	ID         socketID
	_          [3]uint32
	UID, Inode uint32
}

// askKernel is one lookup in a hash table, however many sockets there are.
func askKernel(local, remote netip.AddrPort) (socket, error) {
	const all = ^uint32(0)
	id := socketID{Cookie: [2]uint32{all, all}}
	binary.BigEndian.PutUint16(id.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(id.RemotePort[:], remote.Port())
	copy(id.Local[:], local.Addr().AsSlice())
	copy(id.Remote[:], remote.Addr().AsSlice())
	request := diagRequest{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, States: all, ID: id}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	message, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return socket{}, err
	}

	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return socket{}, err
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, message); err != nil { // the kernel has answered when this returns
		return socket{}, err
	}
	reply := make([]byte, 1024)
	if _, err := unix.Read(fd, reply); err != nil {
		return socket{}, err
	}
	var answer diagAnswer
	if _, err := binary.Decode(reply, binary.NativeEndian, &answer); err != nil {
		return socket{}, err
	}
	// For a connection that is gone, the kernel offers any socket that listens on its port.
	if answer.Header.Type != unix.SOCK_DIAG_BY_FAMILY || answer.ID.RemotePort != id.RemotePort {
		return socket{}, errNoSocket
	}
	return socket{uid: answer.UID, inode: answer.Inode}, nil
}

// readTable searches the list of all sockets. An IPv6 socket may hold an IPv4 connection.
func readTable(local, remote netip.AddrPort) (socket, error) {
	found, err := searchTable("/proc/net/tcp", tableForm(local.Addr().AsSlice(), local.Port()), tableForm(remote.Addr().AsSlice(), remote.Port()))
	if !errors.Is(err, errNoSocket) {
		return found, err
	}
	local6, remote6 := local.Addr().As16(), remote.Addr().As16()
	if remote.Addr().IsUnspecified() { // a listener's
		remote6 = [16]byte{}
	}
	found, err = searchTable("/proc/net/tcp6", tableForm(local6[:], local.Port()), tableForm(remote6[:], remote.Port()))
	if errors.Is(err, os.ErrNotExist) { // IPv6 is off
		err = errNoSocket
	}
	return found, err
}

func tableForm(address []byte, port uint16) string {
	var words strings.Builder
	for ; len(address) > 0; address = address[4:] {
		fmt.Fprintf(&words, "%08X", binary.NativeEndian.Uint32(address))
	}
	return fmt.Sprintf("%s:%04X", &words, port)
}

func searchTable(path, local, remote string) (socket, error) {
	const uidColumn, inodeColumn = 7, 9
	table, err := os.Open(path)
	if err != nil {
		return socket{}, err
	}
	defer table.Close()
	for lines := bufio.NewScanner(table); lines.Scan(); {
		if fields := strings.Fields(lines.Text()); len(fields) > inodeColumn && fields[1] == local && fields[2] == remote {
			uid, uidErr := strconv.ParseUint(fields[uidColumn], 10, 32)
			inode, inodeErr := strconv.ParseUint(fields[inodeColumn], 10, 32)
			return socket{uid: uint32(uid), inode: uint32(inode)}, errors.Join(uidErr, inodeErr)
		}
	}
	return socket{}, errNoSocket
}
