package backend

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// FirstProcess is process 1 of a container. The kernel ends every other process in its namespace before
// that one is gone, so waiting for it is enough, and spares a run the engine's much slower teardown.
type FirstProcess struct {
	pidfd atomic.Pointer[os.File]
}

// Watch takes the process's id on the host. isOurs is asked once the id can no longer be reused.
// It watches nothing before Linux 5.3, or if the process is not the first of a namespace.
func (f *FirstProcess) Watch(pid int, isOurs func() bool) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	_ = unix.SetNonblock(fd, true)
	pidfd := os.NewFile(uintptr(fd), "pidfd")
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if !regexp.MustCompile(`(?m)^NSpid:\t.*\t1$`).Match(status) || !isOurs() {
		_ = pidfd.Close()
		return
	}
	f.pidfd.Store(pidfd)
}

// Wait reports whether the process has ended. If not, the caller must ask the engine.
func (f *FirstProcess) Wait(ctx context.Context) (ended bool) {
	pidfd := f.pidfd.Swap(nil)
	if pidfd == nil {
		return false
	}
	defer pidfd.Close()
	defer context.AfterFunc(ctx, func() { _ = pidfd.SetReadDeadline(time.Now()) })()
	raw, err := pidfd.SyscallConn()
	return err == nil && raw.Read(func(fd uintptr) bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready > 0
	}) == nil
}
