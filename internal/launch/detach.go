package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/sandbox"
	"github.com/agent-container/agent-container/internal/session"
	"github.com/agent-container/agent-container/internal/spec"
)

// SuperviseCommand is the hidden command that calls Supervise.
const SuperviseCommand = "supervise-run"

// ownProgram is this build, where an upgrade does not replace it.
func ownProgram(r *sandbox.Runtime) string {
	if runtime.GOOS != "linux" {
		return r.Engine.Options.Host.Executable
	}
	return r.Guest
}

// detach hands a stored run to a launcher in a session of its own, and returns once its command runs or its job is queued.
func detach(ctx context.Context, ready prepare.Ready, record *runs.Run, onSlurm bool, con console.Console) error {
	gone, err := startSupervisor(ready, record, onSlurm)
	if err != nil {
		fail(record, err)
		return err
	}
	if note := LogoutNote(ctx, ready.Approved.Host(), ready.Approved.Programs(), "this run"); note != "" {
		con.Say("%s", note)
	}
	const queueing = 3 * time.Second // by then, srun has refused the options that it will refuse
	var handedOver time.Time
	var shown int64
	_ = record.Await(context.WithoutCancel(ctx), func() bool {
		_, started := record.SavedActivity()
		isGone := gone.Err() != nil
		said, _ := runs.CopyFrom(record.MessagesPath(), shown, console.Harmless(con.Err))
		if shown += said; handedOver.IsZero() && (record.Owner() != host.Self() || isGone) {
			handedOver = time.Now()
		}
		queued := onSlurm && record.Status == runs.Queued && time.Since(handedOver) > queueing
		return !handedOver.IsZero() && (started || isGone || queued || ctx.Err() != nil)
	})
	switch {
	case record.Status == runs.Failed:
		return errors.New(record.Error)
	case gone.Err() != nil && !record.HasEnded():
		return fmt.Errorf("the launcher of run %s ended before the run began: %w", record.ID, context.Cause(gone))
	}
	name := cmp.Or(record.Name, record.ID)
	state := map[runs.Status]string{runs.Queued: "waits for Slurm", runs.Running: "is detached, on " + record.Node}[record.Status]
	if record.HasEnded() {
		con.Say("run %s has ended already (%s); `agent-container logs %[1]s` shows its output", name, record.Outcome())
	} else {
		con.Say("run %s %s; `agent-container attach %[1]s` shows it, and `agent-container stop %[1]s` ends it", name, state)
	}
	_, err = fmt.Fprintln(con.Out, record.ID)
	return session.CheckOutput(err)
}

// startSupervisor returns a context that ends with the process.
func startSupervisor(ready prepare.Ready, record *runs.Run, onSlurm bool) (gone context.Context, err error) {
	messages, err := os.OpenFile(record.MessagesPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, ready.Runtime.ExplainData(err)
	}
	defer messages.Close()
	programs := ready.Approved.Programs().With(ready.Approved.Carried())
	if term := programs.Getenv("TERM"); term == "" || term == "dumb" { // as from a script; the terminal comes later
		programs = programs.With(map[string]string{"TERM": "xterm-256color"})
	}
	cmd := programs.Command(context.Background(), ownProgram(ready.Runtime), SuperviseCommand, record.Dir, "--submit="+strconv.FormatBool(onSlurm))
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = "/", messages, messages, &syscall.SysProcAttr{Setsid: true}
	host.WithholdDescriptors() // one that the shell left open would keep a pipeline or an ssh connection waiting
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("cannot start the run's launcher: %w", err)
	}
	gone, ended := context.WithCancelCause(context.Background())
	go func() { ended(cmd.Wait()) }()
	return gone, nil
}

// Supervise is the launcher of a detached run, or its srun. How the run ended is left in its record.
func Supervise(ctx context.Context, dir string, onSlurm bool, facts host.Facts, con console.Console) error {
	record, err := runs.Open(dir)
	if err == nil {
		err = record.Own()
	}
	if err != nil {
		return err
	}
	var ready prepare.Ready
	described, err := spec.Load(record.SpecPath())
	if err == nil {
		ready, err = prepare.Load(ctx, described, facts, con)
	}
	switch {
	case err != nil:
		fail(record, err)
	case onSlurm:
		_, _ = srunStored(ctx, ready, record, con)
		if record.Reload().Status == runs.Killed && record.HasReport {
			record.LeaveUnseen()
		}
	default:
		_, _ = attended(ctx, ready, record, con)
	}
	return nil
}
