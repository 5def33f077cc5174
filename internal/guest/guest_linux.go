package guest

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/wire"
)

type guest struct {
	*link
	session  *yamux.Session
	children children
}

// Main runs the guest and returns its exit code. As process 1 its exit ends every
// other process, and nothing inside can stop or kill it.
func Main(transport string) int {
	if err := serve(transport); err != nil {
		fmt.Fprintln(os.Stderr, "guest:", err)
		return 1
	}
	return 0
}

func serve(transport string) error {
	// The command runs as the same user, and must not take the stream through /proc or ptrace.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	dropTracing()
	debug.SetMemoryLimit(32 << 20) // soft: under many connections, collect sooner rather than grow
	host.WithholdDescriptors()     // the stream, and whatever the user's shell left open
	go prefetchLibc()
	// Caught rather than ignored, since the command would inherit an ignored signal.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGPIPE)

	config := wire.Config()
	// Keeps a download flowing across Docker's relays. The launcher's window stays small, to bound its memory.
	config.MaxStreamWindowSize = 2 << 20
	session, err := yamux.Server(openStream(transport), config)
	if err != nil {
		return err
	}
	g := &guest{session: session, children: children{exited: map[int]chan<- int{}}}
	if g.link, err = acceptLink(session); err != nil {
		return err
	}
	go func() { g.fail(g.run()) }()
	<-session.CloseChan()
	return nil
}

func (g *guest) run() error {
	var probe sync.WaitGroup // beside the command, so that it costs no time
	probe.Go(func() {
		if !imageAnswers() {
			g.send(wire.Event{Kind: wire.ImageHangs})
		}
	})
	var setup wire.Setup
	if err := g.orders.Decode(&setup); err != nil {
		return err
	}
	if err := verify(setup); err != nil {
		return err
	}
	unmediated, err := g.confine(setup)
	if err != nil {
		return err
	}
	ports, err := g.listen(setup.Listen)
	if err != nil {
		return err
	}
	go wire.Serve(g.session, g.serveStream)
	g.send(wire.Event{Kind: wire.Ready, Ports: ports, Text: unmediated})

	var command wire.Command
	if err := g.orders.Decode(&command); err != nil {
		return err
	}
	code := 0
	if len(command.Argv) > 0 {
		if code, err = g.execute(command, ports); err != nil {
			return err
		}
	}
	probe.Wait()
	g.exit(code)
	return nil
}

func openStream(transport string) io.ReadWriteCloser {
	if transport == wire.OverDescriptor {
		return pollable(3, transport)
	}
	const pipeSize = 1 << 20 // fewer wake-ups of the engine's copier
	_, _ = unix.FcntlInt(0, unix.F_SETPIPE_SZ, pipeSize)
	_, _ = unix.FcntlInt(1, unix.F_SETPIPE_SZ, pipeSize)
	return struct {
		io.ReadCloser
		io.Writer
	}{pollable(0, transport), pollable(1, transport)}
}

// prefetchLibc has a FUSE image unpack, during the handshake, what nearly every program reads first.
func prefetchLibc() {
	machine := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	for _, path := range []string{"/lib64/ld-linux-x86-64.so.2", "/lib/" + machine + "-linux-gnu/libc.so.6", "/lib64/libc.so.6"} {
		if fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0); err == nil {
			_, _ = unix.Fadvise(fd, 0, 0, unix.FADV_WILLNEED), unix.Close(fd)
		}
	}
}
