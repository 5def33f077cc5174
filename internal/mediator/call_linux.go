package mediator

import (
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// notification, response and addition are seccomp_notif, seccomp_notif_resp and seccomp_notif_addfd of seccomp_unotify(2).
type notification struct {
	id            uint64
	thread, flags uint32
	number, arch  uint32
	_             uint64
	args          [6]uint64
}

type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

type addition struct {
	id                              uint64
	flags, source, target, newFlags uint32
}

// errContinue lets the kernel make the call after all.
var errContinue = errors.New("continue")

// errRestart is ERESTARTSYS. The caller handles its signal, and then sees EINTR or calls again, as it has chosen.
const errRestart = unix.Errno(512)

// call is a system call whose thread waits for an answer.
type call struct {
	notification
	listener int
	// holdsSignals is set if the kernel leaves it to us to end the call for a signal. sharedSignals counts the checks that found one for the process.
	holdsSignals  bool
	sharedSignals int
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument))
		if errno == 0 {
			return int(result), nil
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

func receive(listener int) (*call, error) {
	c := &call{listener: listener}
	_, err := ioctl(listener, unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c.notification))
	return c, err
}

func (c *call) answer(value int, err error) {
	reply := response{id: c.id}
	errno, known := errors.AsType[unix.Errno](err)
	switch {
	case err == nil:
		reply.value = int64(value)
	case errors.Is(err, errContinue):
		reply.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	case known:
		reply.errno = -int32(errno)
	default:
		reply.errno = -int32(unix.ENETDOWN)
	}
	_, _ = ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply)) // fails only if the thread has gone
}

// waiting fails once the thread has left the call, after which its id may be another's.
func (c *call) waiting() error {
	_, err := ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&c.id))
	return err
}

func (c *call) int(arg int) int { return int(int32(c.args[arg])) }

func (c *call) proc(name string) string { return "/proc/" + strconv.Itoa(int(c.thread)) + "/" + name }

// status returns fields of the thread's status file.
func (c *call) status(base int, names ...string) (values []uint64) {
	text, _ := os.ReadFile(c.proc("status"))
	for _, name := range names {
		_, rest, _ := strings.Cut(string(text), "\n"+name+":\t")
		field, _, _ := strings.Cut(rest, "\n")
		value, _ := strconv.ParseUint(field, base, 64)
		values = append(values, value)
	}
	return values
}

// signalPoll is how often a waiting call is checked for a signal.
const signalPoll = 100 * time.Millisecond

// interruption returns the error with which a waiting call should end, if it should.
func (c *call) interruption() error {
	if err := c.waiting(); err != nil || !c.holdsSignals {
		return err
	}
	status := c.status(16, "SigPnd", "ShdPnd", "SigBlk", "Threads")
	own, shared, alone := status[0]&^status[2] != 0, status[1]&^status[2] != 0, status[3] == 1
	if c.sharedSignals++; !shared {
		c.sharedSignals = 0
	}
	switch {
	case own || shared && alone:
		return errRestart
	case c.sharedSignals > 2: // no other thread has taken it, but if it is not this one's, the kernel would pass errRestart on as it is
		return unix.EINTR
	}
	return nil
}

func (c *call) transfer(move func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), address uint64, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	local := unix.Iovec{Base: &data[0]}
	local.SetLen(len(data))
	n, err := move(int(c.thread), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(data)}}, 0)
	if err == nil && n < len(data) {
		return unix.EFAULT
	}
	return err
}

func (c *call) read(address uint64, size int) ([]byte, error) {
	data := make([]byte, size)
	return data, c.transfer(unix.ProcessVMReadv, address, data)
}

func (c *call) write(address uint64, data []byte) error {
	if err := c.waiting(); err != nil {
		return err
	}
	return c.transfer(unix.ProcessVMWritev, address, data)
}

// address copies the socket address that two arguments give.
func (c *call) address(pointer, length int) (address, error) {
	if size := c.int(length); size < 2 || size > maxAddress {
		return nil, unix.EINVAL
	}
	return c.read(c.args[pointer], c.int(length))
}

// writeAddress returns an address as getsockname does: cut to the room that there is, with its whole length.
func (c *call) writeAddress(pointer, lengthPointer uint64, a address) error {
	room, err := c.read(lengthPointer, 4)
	if err != nil {
		return err
	}
	fits := min(len(a), int(binary.NativeEndian.Uint32(room)))
	return cmp.Or(c.write(pointer, a[:fits]), c.write(lengthPointer, binary.NativeEndian.AppendUint32(nil, uint32(len(a)))))
}

// process returns a pidfd for the caller's.
func (c *call) process() (int, error) {
	if process, err := unix.PidfdOpen(int(c.thread), 0); err == nil { // it is the process's first thread
		return process, nil
	}
	return unix.PidfdOpen(int(c.status(10, "Tgid")[0]), 0)
}

// socket returns our own descriptor for the socket in the first argument.
func (c *call) socket() (socket, error) {
	process, err := unix.PidfdOpen(int(c.thread), unix.PIDFD_THREAD) // from Linux 6.9; it also serves once the first thread has ended
	if err != nil {
		if process, err = c.process(); err != nil {
			return socket{}, err
		}
	}
	defer unix.Close(process)
	fd, err := unix.PidfdGetfd(process, c.int(0), 0)
	if err != nil {
		return socket{}, err
	}
	s, err := describe(fd)
	if err = cmp.Or(err, c.waiting()); err != nil {
		s.close()
	}
	return s, err
}

// give copies a descriptor to the caller, and returns its number there.
func (c *call) give(fd, socketFlags int, flags uint32) (int, error) {
	// A signal to our own thread would answer the call with 0 and no descriptor, and process 1 gets many.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before unix.Sigset_t
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, &before)
	defer func() { _ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil) }()
	add := addition{id: c.id, flags: flags, source: uint32(fd), newFlags: uint32(socketFlags & unix.SOCK_CLOEXEC)}
	return ioctl(c.listener, unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&add))
}

// giveAsResult also answers the call, in one step from Linux 5.14, so that a signal cannot come between.
func (c *call) giveAsResult(fd, socketFlags int) (int, error) {
	number, err := c.give(fd, socketFlags, unix.SECCOMP_ADDFD_FLAG_SEND)
	if errors.Is(err, unix.EINVAL) {
		return c.give(fd, socketFlags, 0)
	}
	return number, err
}
