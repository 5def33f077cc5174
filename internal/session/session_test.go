package session

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/yamux"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/wire"
)

// scriptedGuest is the far end of a session, for what a real guest never does.
type scriptedGuest struct {
	mux            *yamux.Session
	orders         *gob.Decoder
	events         *gob.Encoder
	stdout, stderr net.Conn
}

func (g scriptedGuest) ready() {
	_ = g.orders.Decode(new(wire.Setup))
	_ = g.events.Encode(wire.Event{Kind: wire.Ready})
	_ = g.orders.Decode(new(wire.Command))
}

func (g scriptedGuest) exit(code int) {
	_ = g.events.Encode(wire.Event{Kind: wire.Exited, Code: code})
	_, _ = g.stdout.Close(), g.stderr.Close()
}

type fakeContainer struct {
	net.Conn
	wait    func(aborted bool) error
	aborted atomic.Bool
}

func (c *fakeContainer) Wait(context.Context) error { return c.wait(c.aborted.Load()) }

func (c *fakeContainer) Abort() string {
	c.aborted.Store(true)
	return "the engine's last words"
}

func gone(bool) error { return nil }

func run(ctx context.Context, out io.Writer, wait func(aborted bool) error, script func(scriptedGuest)) (*fakeContainer, int, error) {
	ours, theirs := net.Pipe()
	go func() {
		mux, _ := yamux.Server(theirs, wire.Config())
		var streams [4]net.Conn
		for i := range streams {
			streams[i], _ = mux.Accept()
		}
		script(scriptedGuest{mux: mux, orders: gob.NewDecoder(streams[0]), events: gob.NewEncoder(streams[0]), stdout: streams[2], stderr: streams[3]})
	}()
	container := &fakeContainer{Conn: ours, wait: wait}
	code, err := (&Session{
		Plan: &plan.Plan{}, Spec: backend.Spec{HostNetwork: true}, Streams: console.Console{Out: out, Err: io.Discard},
		Start: func(context.Context, backend.Spec) (backend.Container, error) { return container, nil },
	}).Run(ctx)
	return container, code, err
}

func TestOutputThatFollowsTheExitCodeArrives(t *testing.T) {
	var out strings.Builder
	container, code, err := run(t.Context(), &out, gone, func(g scriptedGuest) {
		g.ready()
		_ = g.events.Encode(wire.Event{Kind: wire.Exited, Code: 7})
		_, _ = g.stdout.Write(make([]byte, 1<<20))
		_, _ = g.stdout.Close(), g.stderr.Close()
	})
	if code != 7 || err != nil || out.Len() != 1<<20 || container.aborted.Load() {
		t.Errorf("exit %d, %v, %d bytes", code, err, out.Len())
	}
}

func TestGuestIsNotBelievedThatAllHasEnded(t *testing.T) {
	claimExit := func(g scriptedGuest) { g.ready(); g.exit(0) }
	container, _, err := run(t.Context(), io.Discard, func(aborted bool) error {
		if aborted {
			return nil
		}
		return context.DeadlineExceeded
	}, claimExit)
	if err != nil || !container.aborted.Load() {
		t.Errorf("a container that lingered was not ended by force: %v", err)
	}
	if _, _, err := run(t.Context(), io.Discard, func(bool) error { return context.DeadlineExceeded }, claimExit); !errors.Is(err, ErrNotGone) {
		t.Errorf("a container that never ends gives %v", err)
	}
}

func TestLostStreamGivesTheEnginesWords(t *testing.T) {
	for want, script := range map[string]func(scriptedGuest){
		"did not start":         func(g scriptedGuest) { _ = g.mux.Close() },
		"while the command ran": func(g scriptedGuest) { g.ready(); _ = g.mux.Close() },
	} {
		_, _, err := run(t.Context(), io.Discard, gone, script)
		if _, ok := errors.AsType[EngineError](err); !ok || !strings.Contains(err.Error(), want+": the engine's last words") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestCancelledContextTerminatesTheCommand(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	_, code, err := run(ctx, io.Discard, gone, func(g scriptedGuest) {
		g.ready()
		cancel()
		var order wire.Order
		_ = g.orders.Decode(&order)
		g.exit(map[string]int{"SIGTERM": 143}[order.Signal])
	})
	if code != 143 || err != nil {
		t.Errorf("exit %d, %v", code, err)
	}
}

type failingWriter struct{ err error }

func (w failingWriter) Write([]byte) (int, error) {
	return 0, &os.PathError{Op: "write", Path: "out", Err: w.err}
}

func TestOnlyAReaderThatLeftIsNoError(t *testing.T) {
	for failure, isError := range map[error]bool{syscall.EPIPE: false, syscall.ENOSPC: true, syscall.EDQUOT: true} {
		_, code, err := run(t.Context(), failingWriter{failure}, gone, func(g scriptedGuest) {
			g.ready()
			_, _ = g.stdout.Write([]byte("x"))
			var order wire.Order
			_ = g.orders.Decode(&order)
			g.exit(map[string]int{"SIGPIPE": 141}[order.Signal])
		})
		if _, got := errors.AsType[OutputError](err); got != isError || code != 141 {
			t.Errorf("%v gives exit %d, %v", failure, code, err)
		}
	}
}
