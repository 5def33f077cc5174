package session

import (
	"os"
	"path/filepath"
	"syscall"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/wire"
)

// setup tells the guest what it should find. Raw engine options may change anything, so with them it checks nothing.
func (s *Session) setup() wire.Setup {
	setup := wire.Setup{Kernel: host.Kernel(), Fence: s.Fence, HostNetwork: wire.Network()}
	for _, listener := range s.Plan.Listeners {
		where := wire.Listener{Port: listener.Port}
		if listener.Service != "" {
			where.Path = wire.ServicePath(listener.Service)
		}
		setup.Listen = append(setup.Listen, where)
	}
	if s.Spec.ChoosesNetwork() {
		setup.Fence = wire.NoFence
	}
	if len(s.Spec.RawArgs) > 0 {
		return setup
	}
	setup.Confined = !s.Plan.AsRoot()
	for _, mount := range s.Spec.Mounts {
		setup.Mounts = append(setup.Mounts, expectation(mount))
	}
	return setup
}

// expectation describes a mount's source. A source that has become a link since
// planning gets the link's own inode, which the guest will not find.
func expectation(mount backend.Mount) wire.Mount {
	expected := wire.Mount{Path: mount.Target, ReadOnly: mount.ReadOnly}
	info, err := os.Lstat(mount.Source)
	if err != nil || info.Mode().IsRegular() { // an editor may replace a file at any time
		return expected
	}
	if info.IsDir() {
		dir, err := os.Open(mount.Source) // also triggers an automount
		if err != nil {
			return expected
		}
		defer dir.Close()
		if names, _ := dir.Readdirnames(1); len(names) == 1 {
			expected.ExpectedEntry = filepath.Base(names[0])
		}
		if info, err = os.Lstat(mount.Source); err != nil {
			return expected
		}
	}
	expected.Inode = info.Sys().(*syscall.Stat_t).Ino
	return expected
}
