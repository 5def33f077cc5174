package host

import (
	"errors"
	"os"
	"strings"
	"sync"
	"syscall"
)

// NoNetworkNamespaces reports whether the kernel is set to create none, as on hardened clusters.
func (Facts) NoNetworkNamespaces() bool { return noNetworkNamespaces() }

var noNetworkNamespaces = sync.OnceValue(forbidsNetworkNamespaces)

func forbidsNetworkNamespaces() bool {
	if limit, _ := os.ReadFile("/proc/sys/user/max_net_namespaces"); string(limit) == "0\n" {
		return true
	}
	const wholeHost = "0 0 4294967295"
	if users, err := os.ReadFile("/proc/self/uid_map"); err != nil || strings.Join(strings.Fields(string(users)), " ") == wholeHost {
		return false
	}
	// In a user namespace, the limits of those around it apply but do not show.
	limited := func(flags uintptr) bool {
		_, err := syscall.ForkExec("/", nil, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{Cloneflags: flags}}) // a directory cannot be run
		return errors.Is(err, syscall.ENOSPC)
	}
	return limited(syscall.CLONE_NEWUSER|syscall.CLONE_NEWNET) && !limited(syscall.CLONE_NEWUSER)
}
