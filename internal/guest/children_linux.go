package guest

import (
	"errors"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// children are the commands that the guest has started. One loop waits for them all, and for every orphan, as process 1 must.
type children struct {
	mu sync.Mutex
	// exited takes the exit code of each command but the run's own.
	exited map[int]chan<- int
	ended  bool
}

// start starts a process. exited is nil for the run's own command, and else has room for one code.
func (c *children) start(path string, argv []string, attributes *syscall.ProcAttr, exited chan<- int) (pid int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return 0, errors.New("the run has ended")
	}
	confined(func() { pid, err = syscall.ForkExec(path, argv, attributes) })
	if err == nil && exited != nil {
		c.exited[pid] = exited
	}
	return pid, err
}

// await returns the exit code of the run's own command.
func (c *children) await(command int, stopped func()) int {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WUNTRACED, nil)
		code := status.ExitStatus()
		if status.Signaled() {
			code = signalled + int(status.Signal())
		}
		switch {
		case errors.Is(err, unix.ECHILD):
			return cannotRun
		case err != nil, status.Stopped() && pid != command:
		case status.Stopped():
			stopped()
		case pid == command:
			return code
		default:
			c.report(pid, code)
		}
	}
}

func (c *children) report(pid, code int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if exited := c.exited[pid]; exited != nil {
		exited <- code
		delete(c.exited, pid)
	}
}

// endAll leaves no process that could write after the launcher's exit checks.
func (c *children) endAll(command int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	if os.Getpid() != 1 { // raw engine options took our process namespace, so kill(-1) would reach too far
		_ = unix.Kill(-command, unix.SIGKILL)
		for pid := range c.exited {
			_ = unix.Kill(-pid, unix.SIGKILL)
		}
		return
	}
	for {
		_ = unix.Kill(-1, unix.SIGKILL)
		if _, err := unix.Wait4(-1, nil, unix.WALL, nil); errors.Is(err, unix.ECHILD) {
			return
		}
	}
}
