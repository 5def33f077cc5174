package host

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
)

// WithholdDescriptors keeps every open file but the standard streams from the programs that this process starts.
func WithholdDescriptors() {
	dir := "/proc/self/fd"
	if runtime.GOOS != "linux" {
		dir = "/dev/fd"
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > 2 {
			syscall.CloseOnExec(fd)
		}
	}
}
