package mediator

import (
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// rule gives the action for a call whose arguments pass every test. The first rule that fits wins.
type rule struct {
	call   uint32
	action uint32
	tests  []test
}

// test compares a masked word of struct seccomp_data.
type test struct{ offset, mask, value uint32 }

const (
	numberOffset, archOffset, argsOffset = 0, 4, 16

	everyBit = ^uint32(0)
	typeBits = 0xf // of a socket's type, without its flags

	allow   = unix.SECCOMP_RET_ALLOW
	mediate = unix.SECCOMP_RET_USER_NOTIF
	// pretend succeeds and does nothing.
	pretend = unix.SECCOMP_RET_ERRNO
)

func fail(errno unix.Errno) uint32 { return unix.SECCOMP_RET_ERRNO | uint32(errno) }

func when(call, action uint32, tests ...test) rule { return rule{call, action, tests} }

// is tests the low half of an argument, which is all that the kernel reads of an int.
func is(arg, value uint32) test    { return test{argsOffset + 8*arg, everyBit, value} }
func highIsZero(arg uint32) test   { return test{argsOffset + 8*arg + 4, everyBit, 0} }
func hasFlag(arg, bit uint32) test { return test{argsOffset + 8*arg, bit, bit} }
func ofType(kind uint32) test      { return test{argsOffset + 8, typeBits, kind} }

func option(level, name, action uint32) rule {
	return when(unix.SYS_SETSOCKOPT, action, is(1, level), is(2, name))
}

// commonRules apply with and without a network namespace.
func commonRules() []rule {
	rules := []rule{
		when(unix.SYS_CONNECT, mediate),
		when(unix.SYS_BIND, mediate),
		when(unix.SYS_LISTEN, mediate),
		when(unix.SYS_SENDTO, fail(unix.EOPNOTSUPP), hasFlag(3, unix.MSG_FASTOPEN)),
		when(unix.SYS_SENDMSG, fail(unix.EOPNOTSUPP), hasFlag(2, unix.MSG_FASTOPEN)),
		when(unix.SYS_SENDMMSG, fail(unix.EOPNOTSUPP), hasFlag(3, unix.MSG_FASTOPEN)),
		option(unix.IPPROTO_TCP, unix.TCP_FASTOPEN_CONNECT, fail(unix.EOPNOTSUPP)),
		when(unix.SYS_SENDTO, allow, is(5, 0)),
		when(unix.SYS_SENDTO, mediate),
		// Resolvers check where an answer came from. musl's uses recvmsg, and unlike glibc it clears the unused arguments.
		when(unix.SYS_RECVFROM, allow, is(4, 0), highIsZero(4)),
		when(unix.SYS_RECVFROM, mediate),
		when(unix.SYS_RECVMSG, mediate, is(2, 0), is(3, 0), is(4, 0), is(5, 0)),
		// It connects with no system call. Libraries fall back, as they do on older kernels.
		when(unix.SYS_IO_URING_SETUP, fail(unix.ENOSYS)),
		// The kernel refuses a second listener only while ours is open, and a dying guest closes that before the rest is killed.
		when(unix.SYS_SECCOMP, fail(unix.EBUSY), is(0, unix.SECCOMP_SET_MODE_FILTER), hasFlag(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)),
		// The guest could no longer read the caller's memory.
		when(unix.SYS_PRCTL, pretend, is(0, unix.PR_SET_DUMPABLE), is(1, 0)),
		when(unix.SYS_SOCKET, fail(unix.EAFNOSUPPORT), is(0, unix.AF_VSOCK)), // no namespace confines it
	}
	// A Unix datagram socket can send to any path with sendmsg, whose address the filter cannot see. A raw one is the same.
	for _, call := range []uint32{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR} {
		rules = append(rules, when(call, mediate, is(0, unix.AF_UNIX), ofType(unix.SOCK_DGRAM)), when(call, mediate, is(0, unix.AF_UNIX), ofType(unix.SOCK_RAW)))
	}
	return rules
}

// fenceRules leave only sockets that cannot send without a mediated call.
func fenceRules() []rule {
	rules := []rule{
		when(unix.SYS_ACCEPT, mediate),
		when(unix.SYS_ACCEPT4, mediate),
		when(unix.SYS_GETSOCKNAME, mediate),
		when(unix.SYS_GETPEERNAME, mediate),
		when(unix.SYS_SOCKETPAIR, allow, is(0, unix.AF_UNIX)),
		when(unix.SYS_SOCKETPAIR, fail(unix.EOPNOTSUPP)),
		when(unix.SYS_SOCKET, allow, is(0, unix.AF_UNIX)),
		when(unix.SYS_SOCKET, allow, is(0, unix.AF_NETLINK), is(2, unix.NETLINK_ROUTE)),
		when(unix.SYS_SOCKET, allow, is(0, unix.AF_NETLINK), is(2, unix.NETLINK_KOBJECT_UEVENT)),
		// These would route a connection off the host.
		option(unix.IPPROTO_IP, unix.IP_OPTIONS, fail(unix.EPERM)),
		option(unix.SOL_SOCKET, unix.SO_BINDTODEVICE, fail(unix.EPERM)),
		option(unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, fail(unix.EPERM)),
		// glibc's resolver gives up if its socket, which is a stand-in, lacks this option.
		option(unix.IPPROTO_IP, unix.IP_RECVERR, pretend),
		option(unix.IPPROTO_IPV6, unix.IPV6_RECVERR, pretend),
	}
	for _, family := range []uint32{unix.AF_INET, unix.AF_INET6} {
		rules = append(rules,
			when(unix.SYS_SOCKET, allow, is(0, family), ofType(unix.SOCK_STREAM), is(2, 0)),
			when(unix.SYS_SOCKET, allow, is(0, family), ofType(unix.SOCK_STREAM), is(2, unix.IPPROTO_TCP)),
			when(unix.SYS_SOCKET, mediate, is(0, family), ofType(unix.SOCK_DGRAM), is(2, 0)),
			when(unix.SYS_SOCKET, mediate, is(0, family), ofType(unix.SOCK_DGRAM), is(2, unix.IPPROTO_UDP)),
			when(unix.SYS_SOCKET, fail(unix.EPROTONOSUPPORT), is(0, family)))
	}
	return append(rules, when(unix.SYS_SOCKET, fail(unix.EAFNOSUPPORT)))
}

// architecture names the native calling convention, and the calls of the 32-bit one for sockets, io_uring and seccomp, as ranges of numbers.
type architecture struct {
	native        uint32
	compatSockets [][2]uint32
}

var architectures = map[string]architecture{
	"amd64": {unix.AUDIT_ARCH_X86_64, [][2]uint32{{102, 102}, {345, 345}, {354, 354}, {359, 373}, {425, 427}}},
	"arm64": {unix.AUDIT_ARCH_AARCH64, [][2]uint32{{281, 297}, {366, 366}, {374, 374}, {383, 383}, {425, 427}}},
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func jump(comparison uint16, value uint32, ifSo, ifNot int) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | comparison | unix.BPF_K, K: value, Jt: uint8(ifSo), Jf: uint8(ifNot)}
}

func finish(action uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
}

// requiring runs into what follows it if every test passes, and otherwise skips one instruction more.
func requiring(tests []test) (program []unix.SockFilter) {
	for _, t := range slices.Backward(tests) {
		step := []unix.SockFilter{load(t.offset)}
		if t.mask != everyBit {
			step = append(step, unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: t.mask})
		}
		program = slices.Concat(step, []unix.SockFilter{jump(unix.BPF_JEQ, t.value, 0, len(program)+1)}, program)
	}
	return program
}

// compile lets 32-bit programs run, with no sockets.
func compile(rules []rule) []unix.SockFilter {
	const x32 = 1 << 30
	arch := architectures[runtime.GOARCH]
	compat := []unix.SockFilter{load(numberOffset)}
	for _, numbers := range arch.compatSockets {
		compat = append(compat, jump(unix.BPF_JGE, numbers[0], 0, 2), jump(unix.BPF_JGT, numbers[1], 1, 0), finish(fail(unix.ENOSYS)))
	}
	compat = append(compat, finish(allow))
	program := slices.Concat(
		[]unix.SockFilter{load(archOffset), jump(unix.BPF_JEQ, arch.native, len(compat), 0)}, compat,
		[]unix.SockFilter{load(numberOffset), jump(unix.BPF_JGE, x32, 0, 1), finish(fail(unix.ENOSYS))})
	// Grouped by call, so that most calls pass in a few steps, and the kernel can cache their verdict.
	var calls []uint32
	groups := map[uint32][]unix.SockFilter{}
	for _, r := range rules {
		if groups[r.call] == nil {
			calls = append(calls, r.call)
		}
		groups[r.call] = append(append(groups[r.call], requiring(r.tests)...), finish(r.action))
	}
	for _, call := range calls {
		program = append(append(append(program, jump(unix.BPF_JEQ, call, 0, len(groups[call])+1)), groups[call]...), finish(allow))
	}
	return append(program, finish(allow))
}
