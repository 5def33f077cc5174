package peer

import (
	"net"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// connect returns the client's end of a new connection, and both addresses.
func connect(t testing.TB, family int) (end *os.File, client, server netip.AddrPort) {
	listener := must(net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer listener.Close()
	server = addrPort(listener.Addr())
	fd, err := unix.Socket(family, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Skip(err)
	}
	var address unix.Sockaddr = &unix.SockaddrInet4{Addr: server.Addr().As4(), Port: int(server.Port())}
	if family == unix.AF_INET6 {
		address = &unix.SockaddrInet6{Addr: server.Addr().As16(), Port: int(server.Port())}
	}
	if err := unix.Connect(fd, address); err != nil {
		t.Fatal(err)
	}
	end = os.NewFile(uintptr(fd), "client")
	accepted := must(listener.Accept())
	t.Cleanup(func() { _, _ = end.Close(), accepted.Close() })
	return end, addrPort(accepted.RemoteAddr()), server
}

func onLookups(t *testing.T, test func(t *testing.T, find lookup)) {
	for name, find := range map[string]lookup{"kernel": askKernel, "table": readTable} {
		t.Run(name, func(t *testing.T) { test(t, find) })
	}
}

func always() bool { return true }
func never() bool  { return false }

func TestOwnConnectionIsKnownUntilItCloses(t *testing.T) {
	onLookups(t, func(t *testing.T, find lookup) {
		for _, family := range []int{unix.AF_INET, unix.AF_INET6} {
			end, client, server := connect(t, family)
			_ = unix.Shutdown(int(end.Fd()), unix.SHUT_WR) // as after `nc -N`, which still waits for the answer
			if found, err := find(client, server); int(found.uid) != os.Geteuid() || identify(find, client, server, never) != "" {
				t.Errorf("found %+v: %v", found, err)
			}
			_ = end.Close()
			if identify(find, client, server, never) == "" || identify(find, client, server, always) == "" {
				t.Error("a closed connection is accepted")
			}
		}
	})
}

func TestListenerDoesNotVouchForAResetConnection(t *testing.T) {
	onLookups(t, func(t *testing.T, find lookup) {
		end, client, server := connect(t, unix.AF_INET)
		_ = unix.SetsockoptLinger(int(end.Fd()), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
		_ = end.Close()
		defer must(net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(client))).Close()
		if identify(find, client, server, never) == "" || identify(find, client, server, always) == "" {
			t.Error("it is accepted")
		}
	})
}

func TestClientOutsideThisKernelIsAcceptedOnlyOnWSL(t *testing.T) {
	_, client, server := connect(t, unix.AF_INET)
	find := func(local, remote netip.AddrPort) (socket, error) {
		if local == client {
			return socket{}, errNoSocket
		}
		return askKernel(local, remote)
	}
	if identify(find, client, server, always) != "" || identify(find, client, server, never) == "" {
		t.Error("WSL makes no difference")
	}
}

func BenchmarkStranger(b *testing.B) {
	for range 2000 {
		connect(b, unix.AF_INET)
	}
	_, client, server := connect(b, unix.AF_INET)
	for b.Loop() {
		stranger(client, server)
	}
}
