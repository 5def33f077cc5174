package mediator

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Mediator is the sandbox's network, as the guest sees it.
type Mediator struct {
	open   Opener
	thread chan func()
	// private is a part of the loopback range for our own sockets.
	private netip.Prefix
	dialled atomic.Uint32
	// fence is nil in a network namespace.
	fence   *fence
	files   socketFiles
	lookups lookups
}

// Opener starts a stream to the launcher.
type Opener func(number uint16) (net.Conn, error)

// New returns a mediator that does nothing until Install is called.
func New(open Opener) *Mediator {
	m := &Mediator{open: open, private: netip.PrefixFrom(netip.AddrFrom4([4]byte{127, byte(128 + rand.IntN(127))}), 16)}
	m.thread = newThread()
	return m
}

// newThread runs functions on a thread that does nothing else, and that ends when the channel is closed.
func newThread() chan func() {
	work := make(chan func())
	go func() {
		runtime.LockOSThread()
		for f := range work {
			f()
		}
	}()
	return work
}

func runOn(thread chan<- func(), f func()) {
	done := make(chan struct{})
	thread <- func() { defer close(done); f() }
	<-done
}

// Confined runs f on the thread that has the filter, which every process that it starts inherits.
func (m *Mediator) Confined(f func()) { runOn(m.thread, f) }

// Install puts the filter in place. asFence says that there is no network namespace. If it fails, nothing is filtered.
func (m *Mediator) Install(asFence bool) error {
	if err := Supported(); err != nil {
		return err
	}
	rules := commonRules()
	if asFence {
		rules, m.fence = slices.Concat(rules, fenceRules()), newFence(m.privateAddress(1))
	}
	filtered := newThread()
	var listener int
	var holdsSignals bool
	var err error
	runOn(filtered, func() { listener, holdsSignals, err = install(compile(rules)) })
	if err == nil {
		go m.serve(listener, holdsSignals)
		err = m.prove(filtered)
	}
	if err != nil {
		close(filtered)
		m.fence = nil
		return err
	}
	close(m.thread)
	m.thread = filtered
	return nil
}

// Supported says why this kernel cannot mediate, as far as that shows without a filter.
func Supported() error {
	if _, known := architectures[runtime.GOARCH]; !known {
		return errors.New("there is no filter for " + runtime.GOARCH)
	}
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); strings.TrimSpace(string(scope)) > "1" {
		return errors.New("kernel.yama.ptrace_scope is above 1")
	}
	self, err := unix.PidfdOpen(os.Getpid(), 0)
	if err == nil {
		defer unix.Close(self)
		var copied int
		if copied, err = unix.PidfdGetfd(self, self, 0); err == nil {
			return unix.Close(copied)
		}
	}
	return fmt.Errorf("it needs Linux 5.9, with pidfd_getfd allowed (%w)", err)
}

// installFlags are tried in turn. The first, from Linux 5.19, keeps a signal from interrupting a call that we have begun.
// SPEC_ALLOW keeps kernels before 5.16 from slowing every filtered program down.
var installFlags = []uintptr{
	unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
	unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW,
}

func install(filter []unix.SockFilter) (listener int, holdsSignals bool, err error) {
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, false, err
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	for _, flags := range installFlags {
		fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(program)))
		if errno == 0 {
			_ = unix.IoctlSetInt(int(fd), unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP) // faster, from Linux 6.6
			return int(fd), flags&unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV != 0, nil
		}
		err = fmt.Errorf("the kernel refuses a seccomp listener (%w)", errno)
	}
	return 0, false, err
}

func (m *Mediator) serve(listener int, holdsSignals bool) {
	for {
		c, err := receive(listener)
		switch c.holdsSignals = holdsSignals; {
		case err == nil && c.mayBlock():
			go func() { c.answer(m.handle(c)) }()
		case err == nil:
			c.answer(m.handle(c))
		case isUnused(listener):
			_ = unix.Close(listener)
			return
		}
	}
}

// isUnused reports whether no thread has the filter any more.
func isUnused(listener int) bool {
	state := []unix.PollFd{{Fd: int32(listener)}}
	_, _ = unix.Poll(state, 0)
	return state[0].Revents&(unix.POLLHUP|unix.POLLNVAL) != 0
}

// mayBlock is true of calls that follow a path or wait for a peer. The others are answered with no change of thread.
func (c *call) mayBlock() bool {
	return slices.Contains([]uint32{unix.SYS_CONNECT, unix.SYS_BIND, unix.SYS_LISTEN, unix.SYS_ACCEPT, unix.SYS_ACCEPT4}, c.number)
}

func (m *Mediator) handle(c *call) (int, error) {
	switch c.number {
	case unix.SYS_SOCKET:
		return m.standIn(c)
	case unix.SYS_SOCKETPAIR:
		return 0, standInPair(c)
	}
	s, err := c.socket()
	if err != nil && (c.number == unix.SYS_CONNECT || c.mayBlock() && m.fence != nil) {
		return 0, err
	} else if err != nil {
		return 0, errContinue
	}
	defer s.close()
	switch c.number {
	case unix.SYS_CONNECT:
		return 0, m.connect(c, s)
	case unix.SYS_BIND:
		return 0, m.bind(c, s)
	case unix.SYS_LISTEN:
		return 0, m.listen(c, s)
	case unix.SYS_ACCEPT, unix.SYS_ACCEPT4:
		return m.fence.accept(c, s)
	case unix.SYS_SENDTO:
		return m.sendTo(c, s)
	case unix.SYS_RECVFROM, unix.SYS_RECVMSG:
		return m.lookups.receive(c, s)
	}
	return 0, m.name(c, s)
}

// connect never lets the call continue.
func (m *Mediator) connect(c *call, s socket) error {
	to, err := c.address(1, 2)
	if err != nil {
		return err
	}
	at, isIP := to.ip()
	switch {
	case s.family == unix.AF_UNIX && !m.lookups.isStandIn(s):
		return m.connectUnix(c, s, to)
	case to.family() == unix.AF_UNSPEC && m.lookups.isStandIn(s):
		return nil
	case to.family() == unix.AF_UNSPEC || s.family == unix.AF_NETLINK:
		return s.connect(to)
	case !isIP && (m.fence != nil || s.isIP()) || s.isTCP() && to.family() != s.family:
		return unix.EAFNOSUPPORT
	case s.isTCP():
		return m.connectTCP(c, s, at)
	case isIP && at.Port() == dnsPort && (s.kind == unix.SOCK_DGRAM || m.fence != nil):
		return m.connectResolver(s, to)
	case m.fence == nil:
		return s.connect(to)
	case isLocal(at.Addr()): // resolvers do this to learn whether they have an address
		return nil
	}
	return unix.ENETUNREACH
}

func isLocal(ip netip.Addr) bool { return ip.IsLoopback() || ip.IsUnspecified() }

// bind may continue, since a bound socket is of no use until it listens or connects.
func (m *Mediator) bind(c *call, s socket) error {
	to, err := c.address(1, 2)
	if err != nil {
		return errContinue
	}
	at, isIP := to.ip()
	switch {
	case m.lookups.isStandIn(s):
		return nil
	case s.family == unix.AF_UNIX && to.path() != "":
		m.files.noteBind(c, s, to.path())
	case m.fence != nil && s.family == unix.AF_UNIX && to.isAbstract():
		return m.fence.bindAbstract(s, to)
	case m.fence != nil && s.isTCP() && isIP && to.family() == s.family:
		return m.fence.bind(s, at)
	case m.fence != nil && s.isTCP():
		return unix.EAFNOSUPPORT
	}
	return errContinue
}

func (m *Mediator) listen(c *call, s socket) error {
	if s.family == unix.AF_UNIX {
		name, _ := s.name(unix.SYS_GETSOCKNAME)
		if name.path() != "" {
			m.files.noteListener(c, s, name.path())
		} else if m.fence != nil { // anyone on the host can connect to an abstract name
			return unix.EINVAL
		}
	}
	switch {
	case m.fence == nil:
		return errContinue
	case s.isIP():
		return m.fence.listen(s, c.int(1))
	case s.family != unix.AF_UNIX: // an option can turn a TCP socket into one of another family
		return unix.EOPNOTSUPP
	}
	return unix.Listen(s.fd, c.int(1))
}

// name answers getsockname and getpeername with the address that the program asked for.
func (m *Mediator) name(c *call, s socket) error {
	shown := m.lookups.standInName(s, c.number == unix.SYS_GETPEERNAME)
	if shown == nil {
		shown = m.fence.shownName(s, uintptr(c.number))
	}
	if shown == nil {
		return errContinue
	}
	return c.writeAddress(c.args[1], c.args[2], shown)
}

func (m *Mediator) privateAddress(n uint16) netip.Addr {
	base := m.private.Addr().As4()
	return netip.AddrFrom4([4]byte{base[0], base[1], byte(n >> 8), byte(n)})
}
