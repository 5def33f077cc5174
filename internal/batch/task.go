package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/spec"
	"github.com/agent-container/agent-container/internal/stream"
	"github.com/agent-container/agent-container/vendors"
)

// refusalLimit is how many tasks in a row may fail on an agent's account before the rest are held back.
const refusalLimit = 3

var errTimeout = errors.New("it ran past its timeout")

func (b *Batch) refusalsDir(agent string) string { return filepath.Join(b.dir, "refusals", agent) }

// runTask runs one task and stores its result. The error is about storing it.
func (b *Batch) runTask(ctx context.Context, index int, facts host.Facts) (Result, error) {
	task := b.Tasks[index]
	result := Result{
		Format: format, Name: task.Name, Agent: task.Agent, AgentVersion: cache.Version(b.Assets[task.Agent].Agent),
		State: Running, Node: cmp.Or(facts.Env["SLURMD_NODENAME"], host.Node()), Started: time.Now().UTC(),
	}
	store := func() (Result, error) {
		return result, cache.ExplainFull(jsonfile.Write(b.File(index, "json"), result), b.Settings.Config.DataDir, "--data-dir")
	}
	refusals := b.refusalsDir(task.Agent)
	if refused, _ := os.ReadDir(refusals); len(refused) >= refusalLimit {
		result.State, result.Error = NotRun, "held back after repeated login or usage-limit errors; fix that, then `batch resume`"
		return store()
	}
	if _, err := store(); err != nil {
		return result, err
	}

	log, err := os.OpenFile(b.File(index, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err == nil {
		defer log.Close()
		err = (&taskRun{Batch: b, Task: task, index: index, result: &result, log: console.Console{Out: log, Err: log}}).run(ctx, facts)
	}
	if err != nil {
		result.Error = err.Error()
		fmt.Fprintln(log, "agent-container:", console.Text(result.Error))
	}
	switch {
	case ctx.Err() != nil:
		result.State, result.Error = Killed, ""
	case errors.Is(err, errTimeout):
		result.State = TimedOut
	case err != nil || *result.ExitCode != 0:
		result.State = Failed
	case result.CheckCode != nil && *result.CheckCode != 0:
		result.State = CheckFailed
	default:
		result.State = Done
	}
	if result.State.Finished() {
		_ = os.RemoveAll(refusals)
	} else if err == nil && stream.IsAccountProblem(result.Error) && os.MkdirAll(refusals, 0o700) == nil {
		_ = os.WriteFile(filepath.Join(refusals, strconv.Itoa(index)), nil, 0o600)
	}
	result.Seconds = time.Since(result.Started).Round(time.Millisecond).Seconds()
	return store()
}

// taskRun is one task under way.
type taskRun struct {
	*Batch
	Task
	index  int
	result *Result
	log    console.Console
}

func (t *taskRun) run(ctx context.Context, facts host.Facts) error {
	catalog, err := vendors.Load(t.Settings.Config.Dirs.Config)
	if err != nil {
		return err
	}
	request, err := Request(plan.Request{Config: t.Settings.Config, Catalog: catalog}, t.Task)
	if err != nil {
		return err
	}
	settings := t.Settings
	settings.Config = request.Config
	ready, err := prepare.Load(ctx, spec.Spec{Format: spec.Format, Settings: settings, Agent: t.Agent, Task: request.Task, Output: "pretty", Assets: t.Assets[t.Agent]}, facts, t.log)
	if err != nil {
		return err
	}
	scratch, remove, err := ready.Runtime.Scratch(ctx)
	if err != nil {
		return err
	}
	defer remove()
	work := workCopy{dir: filepath.Join(scratch, "copy"), baseline: filepath.Join(scratch, "baseline"), ready: ready}
	ready.Approved = ready.Approved.InCopy(work.dir)
	p, err := ready.Approved.Plan()
	if err != nil {
		return err
	}
	if err := work.create(ctx, p); err != nil {
		return ready.Runtime.ExplainScratch(fmt.Errorf("cannot copy the workspace: %w", err))
	}

	agentErr := t.runAgent(ctx, ready)
	if ctx.Err() != nil || agentErr != nil && !errors.Is(agentErr, errTimeout) {
		return agentErr
	}
	// Before the check, whose build products are no part of the work.
	if t.result.FilesChanged, err = work.writePatch(ctx, t.File(t.index, "patch")); err != nil {
		return ready.Runtime.ExplainData(fmt.Errorf("cannot make the patch: %w", err))
	}
	if agentErr != nil || *t.result.ExitCode != 0 || t.Check == "" {
		return agentErr
	}
	return t.runCheck(ctx, ready)
}

func (t *taskRun) runAgent(ctx context.Context, ready prepare.Ready) error {
	ended, err := t.execute(ctx, ready, t.Name)
	t.result.Run, t.result.ExitCode, t.result.Error = ended.ID, ended.ExitCode, ended.Error
	t.result.InputTokens, t.result.OutputTokens, t.result.CostUSD = ended.InputTokens, ended.OutputTokens, ended.CostUSD
	if err == nil && *ended.ExitCode != 0 && ended.Error == "" { // some agents explain themselves only on standard error
		t.result.Error = fmt.Sprintf("the agent exited with %d: %s", *ended.ExitCode, t.lastWords())
	}
	return err
}

// lastWords is the line of the log before the summary.
func (t *taskRun) lastWords() string {
	content, _ := os.ReadFile(t.File(t.index, "log"))
	lines := strings.Split(strings.TrimSpace(string(content[max(0, len(content)-2000):])), "\n")
	if len(lines) < 2 {
		return "no output"
	}
	return strings.TrimSpace(lines[len(lines)-2])
}

func (t *taskRun) runCheck(ctx context.Context, ready prepare.Ready) error {
	t.log.Say("check: %s", t.Check)
	ready.Spec.Task = plan.Task{Exec: true, Args: []string{"/bin/sh", "-c", t.Check}}
	ready.Approved = ready.Approved.For(ready.Spec.Task)
	ended, err := t.execute(ctx, ready, t.Name+" (check)")
	if err == nil {
		t.result.CheckCode = ended.ExitCode
		t.log.Say("the check exited with %d", *ended.ExitCode)
	}
	return err
}

// execute gives the agent, and then the check, the task's timeout each.
func (t *taskRun) execute(ctx context.Context, ready prepare.Ready, name string) (runs.State, error) {
	if t.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, t.Timeout, errTimeout)
		defer cancel()
	}
	record, err := launch.Store(ready, runs.State{Name: name, Batch: t.ID})
	if err == nil {
		err = os.Symlink(t.File(t.index, "log"), record.OutputPath())
	}
	if err != nil {
		return runs.State{}, err
	}
	err = launch.Run(ctx, ready, record, nil)
	return record.State, cmp.Or(context.Cause(ctx), err)
}
