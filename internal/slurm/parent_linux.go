package slurm

import (
	"os/exec"
	"runtime"
	"syscall"
)

// endWithParent makes srun cancel its job if the launcher is killed.
func endWithParent(cmd *exec.Cmd) {
	runtime.LockOSThread() // the signal follows the thread, not the process
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
}
