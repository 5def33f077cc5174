// Command agent-container runs a coding agent in a container that sees only what the user listed.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/agent-container/agent-container/backend/apptainer"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/guest"
	"github.com/agent-container/agent-container/internal/session"
	"github.com/agent-container/agent-container/internal/slurmcli"
	"github.com/agent-container/agent-container/internal/wire"
)

// ownFailure is the exit code of the launcher's own errors, as with docker run.
const ownFailure = 125

func main() {
	if len(os.Args) == 3 && os.Args[1] == wire.GuestFlag {
		os.Exit(guest.Main(os.Args[2]))
	}
	if len(os.Args) > 2 && os.Args[1] == wire.SlurmFlag {
		os.Exit(slurmcli.Main(os.Args[2], os.Args[3:]))
	}
	if len(os.Args) > 2 && os.Args[1] == apptainer.MountFlag {
		fmt.Fprintln(os.Stderr, apptainer.MountAndExec(os.Args[2:]))
		os.Exit(ownFailure)
	}
	debug.SetGCPercent(200) // a start then ends before the first collection
	ctx, con := interruptible(), console.Standard()
	con.Interrupted = ctx.Done()
	os.Exit(exitCode(ctx, os.Args, con))
}

func exitCode(ctx context.Context, args []string, con console.Console) int {
	code, err := dispatchQuickly(ctx, args, con)
	if err == nil {
		return code
	}
	if interrupted, ok := errors.AsType[session.ExitError](context.Cause(ctx)); ok {
		return interrupted.Code
	}
	con.Say("%v", err)
	if exit, ok := errors.AsType[session.ExitError](err); ok {
		return exit.Code
	}
	return ownFailure
}

// interruptible returns a context that a signal ends, so that downloads and checks can clean up.
func interruptible() context.Context {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed pipe is an error to handle, not our end
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	for _, s := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	go func() {
		received := (<-signals).(syscall.Signal)
		cancel(session.ExitError{Code: 128 + int(received), Text: received.String()})
	}()
	return ctx
}
