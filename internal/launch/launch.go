// Package launch starts a prepared run, and answers for its record until the exit report has been seen.
// A run on this terminal, a --slurm job and a batch's task all go through Run.
package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/session"
	"github.com/agent-container/agent-container/internal/work"
)

// Store makes the record of a run that has not started. state may name it.
// A run on a copy that is in no batch is pinned to the workspace as it is now.
func Store(ctx context.Context, ready prepare.Ready, state runs.State) (*runs.Run, error) {
	record, err := storeIn(runs.In(ready.Approved.Config().DataDir), ready, state)
	if err != nil || ready.Spec.Copy == nil || ready.Spec.Copy.Base != "" {
		return record, ready.Runtime.ExplainData(err)
	}
	defer record.KeepAlive()()
	p, err := ready.Approved.Plan()
	if err == nil {
		err = work.Pin(ctx, record.BaseDir(), p, ready.Runtime.Engine.Options.Console)
	}
	if err != nil {
		_ = record.Remove()
		return nil, err
	}
	return record, nil
}

func storeIn(store runs.Store, ready prepare.Ready, state runs.State) (*runs.Run, error) {
	state.Status, state.Agent, state.Summary = runs.Queued, ready.Spec.Agent, summary(ready)
	state.Workspace, state.Cwd = jsonfile.Path(ready.Approved.Workspace()), jsonfile.Path(paths.Real(ready.Approved.Config().Dirs.Cwd))
	if ready.Spec.Copy != nil {
		state.Work = &runs.Work{}
	}
	return store.Create(ready.Spec, state)
}

func summary(ready prepare.Ready) string {
	task := ready.Spec.Task
	text := cmp.Or(task.Prompt, console.Quote(task.Args...))
	if task.Login {
		text = "login"
	}
	return strings.Join(strings.Fields(fmt.Sprintf("%.200s", text)), " ")
}

// unstoredDir, on the node, holds the record of a run for which the data directory has no room.
const unstoredDir = "unstored"

// Options say how one run is started.
type Options struct {
	Name          string
	Slurm, Detach bool
}

// Start stores a run, and starts it. It returns the command's exit code, unless the run is detached.
func Start(ctx context.Context, ready prepare.Ready, options Options, con console.Console) (int, error) {
	state := runs.State{Name: options.Name, Detached: options.Detach}
	if !options.Slurm && !options.Detach {
		return here(ctx, ready, state, con)
	}
	if words := ready.Spec.Task; !utf8.ValidString(words.Prompt + "\n" + strings.Join(words.Args, "\n")) {
		return 0, errors.New("with --slurm or --detach, the prompt and arguments must be UTF-8 text; put other bytes in a file or a variable")
	}
	record, err := Store(ctx, ready, state)
	if err != nil {
		return 0, err
	}
	if options.Detach {
		return 0, detach(ctx, ready, record, options.Slurm, con)
	}
	return srunStored(ctx, ready, record, con)
}

// Here is Start for a run with no name, on this process's own streams.
func Here(ctx context.Context, ready prepare.Ready, con console.Console) (int, error) {
	return here(ctx, ready, runs.State{}, con)
}

func here(ctx context.Context, ready prepare.Ready, state runs.State, con console.Console) (int, error) {
	record, err := Store(ctx, ready, state)
	if err == nil {
		return attended(ctx, ready, record, con)
	}
	if ready.Spec.Copy != nil { // its work would have nowhere to go
		return 0, err
	}
	// A spent quota costs the history, and not the run or its checks.
	record, localErr := storeIn(runs.Store{Dir: filepath.Join(ready.Approved.Host().Local, unstoredDir)}, ready, state)
	if localErr != nil {
		return 0, err
	}
	defer func() { _ = record.Remove() }()
	con.Say("this run is not stored, so `ps` and `logs` will not show it, and it cannot be undone: %v", err)
	return attended(ctx, ready, record, con)
}

// attended runs on con, unless the run is detached. Then only its record says how it went.
func attended(ctx context.Context, ready prepare.Ready, record *runs.Run, con console.Console) (int, error) {
	if record.Detached {
		if Run(ctx, ready, record, nil) != nil {
			return 1, nil //nolint:nilerr // logs prints it
		}
		return *record.ExitCode, nil
	}
	if err := Run(ctx, ready, record, &con); err != nil {
		return 0, err
	}
	return *record.ExitCode, nil
}

// Run starts a run that is stored in record, and leaves its outcome there. terminal is this process's
// streams if the run is to have them, along with its signals. Otherwise it is nil, and the output is only stored.
func Run(ctx context.Context, ready prepare.Ready, record *runs.Run, terminal *console.Console) error {
	debug.SetMemoryLimit(56 << 20) // soft: under many connections or files, collect sooner rather than grow
	facts, con := ready.Approved.Host(), ready.Runtime.Engine.Options.Console
	record.Status, record.Node, record.Job = runs.Running, cmp.Or(facts.Env["SLURMD_NODENAME"], host.Node()), facts.Env["SLURM_JOB_ID"]
	if record.Detached { // it may idle for days, and allocates too little to collect what its start has left
		defer time.AfterFunc(10*time.Second, debug.FreeOSMemory).Stop()
	}
	record.Control = controlOf(ready, record)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	controller, endControl := serveControl(ready, record, cancel)
	defer endControl()
	if err := cmp.Or(record.Own(), record.Save()); err != nil {
		con.Say("`ps` may not show this run: %v", ready.Runtime.ExplainData(err))
	}
	defer record.KeepAlive()()

	e := &execution{ready: ready, record: record, terminal: terminal, console: con, control: controller, watchdog: &watchdog{runtime: ready.Runtime, record: record}}
	defer ready.Runtime.Wait()
	defer e.watchdog.dismiss()
	err := e.run(ctx)
	status, report := runs.Exited, e.report
	if err != nil {
		status, record.Error = runs.Failed, err.Error()
	}
	unsaved := record.End(status, report)
	if !errors.Is(err, session.ErrNotGone) {
		record.DropRecovery()
	}
	if unsaved != nil && record.Save() != nil { // there may be room by now
		con.Say("the end of this run could not be stored: %v", ready.Runtime.ExplainData(unsaved))
	}
	if record.Detached && len(report) > 0 && !paths.Exists(record.RecoveryPath()) {
		record.LeaveUnseen()
	} else if tell(con, report) && (len(report) == 0 || terminal == nil || ctx.Err() == nil) {
		// After a hang-up or a cancelled job, a write can succeed and still reach nobody.
		record.Close()
	}
	runs.Store{Dir: filepath.Dir(record.Dir)}.Prune(record)
	return err
}
