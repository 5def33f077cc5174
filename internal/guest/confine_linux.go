package guest

import (
	"fmt"
	"net"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/mediator"
	"github.com/agent-container/agent-container/internal/wire"
)

// network is set before any command starts.
var network *mediator.Mediator

// confined runs f on the thread that has the network filter. Every process must be started from there.
func confined(f func()) { network.Confined(f) }

// confine puts the filter in place. In a namespace the sandbox is safe without it, and then unmediated says why it is missing.
func (g *guest) confine(setup wire.Setup) (unmediated string, err error) {
	network = mediator.New(func(number uint16) (net.Conn, error) { return wire.Open(g.session, number) })
	if setup.Fence == wire.NoFence {
		return "", nil
	}
	// A site's setting can make the engine drop the namespace with only a warning.
	asFence := setup.Fence == wire.FilterFence || setup.Kernel == host.Kernel() && setup.HostNetwork == wire.Network()
	if failure := network.Install(asFence); failure != nil && asFence {
		err = fmt.Errorf("this host gives the sandbox no network namespace, and the filter cannot take its place: %w; "+
			"run with --network host, which shares the host's network", failure)
	} else if failure != nil {
		unmediated = failure.Error()
	}
	return unmediated, err
}

// dropTracing gives up CAP_SYS_PTRACE, which a root user has under Docker. It is asked for only because
// Docker's own filter then allows the calls that the mediator makes, which need no capability.
func dropTracing() {
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var held, none [2]unix.CapUserData
	if unix.Capget(header, &held[0]) == nil && held[0].Permitted == 1<<unix.CAP_SYS_PTRACE && held[1].Permitted == 0 {
		_, _, _ = syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(&none[0])), 0) // verify sees a failure
	}
}
