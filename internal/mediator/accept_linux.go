package mediator

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// admit returns the address that a server should see for a client, or false if the fence did not make that connection.
func (f *fence) admit(server, from netip.AddrPort) (netip.AddrPort, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	p := f.ports[server.Port()]
	if p == nil {
		return from, false
	}
	own, expected := p.expected[from]
	delete(p.expected, from)
	// Ours may have given up, and left its address to a stranger. One that has closed has no inode.
	inode := f.inodeAt(from, server)
	return netip.AddrPortFrom(own.shown, from.Port()), expected && (inode == own.inode || inode == 0)
}

// incoming is a connection that the program has yet to be given.
type incoming struct {
	socket
	peer address
}

// next takes a waiting connection of the sandbox's own, and resets those of strangers.
func (f *fence) next(listener socket) (incoming, error) {
	if kept := f.kept[listener.inode]; len(kept) > 0 {
		if f.kept[listener.inode] = kept[1:]; len(kept) == 1 {
			delete(f.kept, listener.inode)
		}
		return kept[0], nil
	}
	for listener.ready(unix.POLLIN, 0) {
		peer, size := make(address, maxAddress), uint32(maxAddress)
		fd, _, errno := unix.Syscall6(unix.SYS_ACCEPT4, uintptr(listener.fd), uintptr(unsafe.Pointer(&peer[0])), uintptr(unsafe.Pointer(&size)), unix.SOCK_CLOEXEC, 0, 0)
		if errno != 0 {
			return incoming{}, errno
		}
		in := incoming{socket{fd: int(fd)}, peer[:size]}
		if listener.family == unix.AF_UNIX { // the file's directory decides who can connect
			return in, nil
		}
		from, _ := in.peer.ip()
		if shown, own := f.admit(listener.localIP(), from); own {
			in.peer = ipAddress(listener.family, asFamily(listener.family, shown))
			return in, nil
		}
		_ = unix.SetsockoptLinger(in.fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
		in.close()
	}
	return incoming{}, unix.EAGAIN
}

// accept never lets the call continue.
func (f *fence) accept(c *call, listener socket) (int, error) {
	if !listener.has(unix.SOL_SOCKET, unix.SO_ACCEPTCONN) {
		return 0, unix.EINVAL
	}
	number, err := f.offer(c, listener)
	if errors.Is(err, unix.EAGAIN) && listener.blocks() {
		return f.await(c, listener)
	}
	return number, err
}

// offer gives the caller a connection, if one is waiting.
func (f *fence) offer(c *call, listener socket) (number int, err error) {
	// Every accept is ours, so under this lock one that is ready stays so, and a restarted call finds what the last one kept.
	f.accepting.Lock()
	defer f.accepting.Unlock()
	in, err := f.next(listener)
	if err != nil {
		return 0, err
	}
	flags := 0
	if c.number == unix.SYS_ACCEPT4 {
		flags = c.int(3)
	}
	if err = unix.SetNonblock(in.fd, flags&unix.SOCK_NONBLOCK != 0); err == nil && c.args[1] != 0 {
		err = c.writeAddress(c.args[1], c.args[2], in.peer)
	}
	if err == nil {
		number, err = c.giveAsResult(in.fd, flags)
	}
	if err != nil { // for the program's next try, after a signal or with a descriptor to spare
		f.kept[listener.inode] = slices.Insert(f.kept[listener.inode], 0, in)
		return 0, err
	}
	in.close()
	return number, nil
}

// await also watches the caller's process, so that the port is free as soon as that has ended.
func (f *fence) await(c *call, listener socket) (int, error) {
	process, err := c.process()
	if err != nil {
		return 0, err
	}
	defer unix.Close(process)
	began, timeout := time.Now(), time.Duration(0)
	if set, err := unix.GetsockoptTimeval(listener.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO); err == nil {
		timeout = time.Duration(set.Nano())
	}
	for timeout == 0 || time.Since(began) < timeout {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(listener.fd), Events: unix.POLLIN}, {Fd: int32(process), Events: unix.POLLIN}}, int(signalPoll.Milliseconds()))
		if err := c.interruption(); err != nil {
			return 0, err
		}
		if number, err := f.offer(c, listener); !errors.Is(err, unix.EAGAIN) {
			return number, err
		}
	}
	return 0, unix.EAGAIN
}

// guarded is a listener of the guest's own.
type guarded struct {
	net.Listener
	fence *fence
}

func (g guarded) Accept() (net.Conn, error) {
	for {
		conn, err := g.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if _, own := g.fence.admit(g.Addr().(*net.TCPAddr).AddrPort(), conn.RemoteAddr().(*net.TCPAddr).AddrPort()); own {
			return conn, nil
		}
		_ = conn.Close()
	}
}
