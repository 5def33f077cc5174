// Package launch starts a prepared run, and answers for its record until the exit report has been seen.
// A run on this terminal, a --slurm job and a batch's task all go through Run.
package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/session"
)

// Store makes the record of a run that has not started. state may name it.
func Store(ready prepare.Ready, state runs.State) (*runs.Run, error) {
	record, err := storeIn(runs.In(ready.Approved.Config().DataDir), ready, state)
	return record, ready.Runtime.ExplainData(err)
}

func storeIn(store runs.Store, ready prepare.Ready, state runs.State) (*runs.Run, error) {
	p, err := ready.Approved.Plan()
	if err != nil {
		return nil, err
	}
	state.Status, state.Agent, state.Summary = runs.Queued, ready.Spec.Agent, summary(ready)
	state.Workspace, state.Cwd = jsonfile.Path(p.Workspace), jsonfile.Path(paths.Real(ready.Approved.Config().Dirs.Cwd))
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

// Here stores a run, and runs it on this process's own streams. It returns the command's exit code.
func Here(ctx context.Context, ready prepare.Ready, con console.Console) (int, error) {
	record, err := Store(ready, runs.State{})
	if err == nil {
		return attended(ctx, ready, record, con)
	}
	// A spent quota costs the history, and not the run or its checks.
	record, localErr := storeIn(runs.Store{Dir: filepath.Join(ready.Approved.Host().Local, "unstored")}, ready, runs.State{})
	if localErr != nil {
		return 0, err
	}
	defer func() { _ = record.Remove() }()
	con.Say("this run is not stored, so `ps` and `logs` will not show it: %v", err)
	return attended(ctx, ready, record, con)
}

func attended(ctx context.Context, ready prepare.Ready, record *runs.Run, con console.Console) (int, error) {
	debug.SetMemoryLimit(56 << 20) // soft: under many connections, collect sooner rather than grow
	if err := Run(ctx, ready, record, &con); err != nil {
		return 0, err
	}
	return *record.ExitCode, nil
}

// Run starts a run that is stored in record, and leaves its outcome there. terminal is this process's
// streams if the run is to have them, along with its signals. Otherwise it is nil, and the output is only stored.
func Run(ctx context.Context, ready prepare.Ready, record *runs.Run, terminal *console.Console) error {
	facts, con := ready.Approved.Host(), ready.Runtime.Engine.Options.Console
	record.Status, record.Node, record.Job = runs.Running, cmp.Or(facts.Env["SLURMD_NODENAME"], host.Node()), facts.Env["SLURM_JOB_ID"]
	if err := cmp.Or(record.Own(), record.Save()); err != nil {
		con.Say("`ps` may not show this run: %v", ready.Runtime.ExplainData(err))
	}
	defer record.KeepAlive()()

	guard := &watchdog{ready: ready, record: record}
	defer guard.dismiss()
	report, err := execute(ctx, ready, record, terminal, guard.arm)
	status := runs.Exited
	if err != nil {
		status, record.Error = runs.Failed, err.Error()
	}
	if unsaved := record.End(status, report); unsaved != nil {
		con.Say("the end of this run could not be stored: %v", ready.Runtime.ExplainData(unsaved))
	}
	if !errors.Is(err, session.ErrNotGone) {
		_ = os.Remove(record.RecoveryPath())
	}
	// After a hang-up or a cancelled job, a write can succeed and still reach nobody.
	if tell(con, report) && (len(report) == 0 || terminal == nil || ctx.Err() == nil) {
		record.Close()
	}
	runs.Store{Dir: filepath.Dir(record.Dir)}.Prune(record)
	return err
}

// execute runs the command, and returns its exit report.
func execute(ctx context.Context, ready prepare.Ready, record *runs.Run, terminal *console.Console, starting func(string, *audit.Audit)) ([]string, error) {
	p, err := ready.Approved.Plan()
	if err != nil {
		return nil, err
	}
	streams := connect(ready, p, record, terminal)
	streams.Starting = starting
	outcome, err := ready.Runtime.Run(ctx, p, ready.Spec.Assets, streams.Attachment)
	if err == nil {
		err = streams.finish(outcome.ExitCode)
	}
	con := ready.Runtime.Engine.Options.Console
	if unstored := streams.close(); unstored != nil {
		con.Say("%v", ready.Runtime.ExplainData(unstored))
	}
	// Only after a failure, since some agents and providers need neither a login nor a key.
	if err == nil && *record.ExitCode != 0 && p.SignInHint != "" && isHeadless(ready.Spec.Task) && terminal != nil {
		con.Say("%s", p.SignInHint)
	}
	return exitReport(outcome), err
}
