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
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/stream"
)

// refusalLimit is how many tasks in a row may fail on an agent's account before the rest are held back.
const refusalLimit = 3

var errTimeout = errors.New("it ran past its timeout")

func (b *Batch) refusalsDir(agent string) string { return filepath.Join(b.dir, "refusals", agent) }

// runTask runs one task and stores its result. The error is about storing it.
func (b *Batch) runTask(ctx context.Context, index int) (Result, error) {
	task := b.Tasks[index]
	host, _ := os.Hostname()
	result := Result{
		Format: format, Name: task.Name, Agent: task.Agent, AgentVersion: cache.Version(b.Assets[task.Agent].Agent),
		State: Running, Node: cmp.Or(os.Getenv("SLURMD_NODENAME"), host), Started: time.Now().UTC(),
	}
	store := func() (Result, error) {
		return result, cache.ExplainFull(writeJSON(b.File(index, "json"), result), b.Frozen.Config.DataDir, "--data-dir")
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
		err = (&taskRun{Batch: b, Task: task, index: index, result: &result, log: console.Console{Out: log, Err: log}}).run(ctx)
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
	index    int
	result   *Result
	log      console.Console
	launcher *launch.Launcher
}

func (t *taskRun) assets() launch.Assets { return t.Assets[t.Agent] }

func (t *taskRun) run(ctx context.Context) (err error) {
	if t.launcher, err = launch.Thaw(t.Frozen, t.log); err != nil {
		return err
	}
	r, err := request(t.launcher, t.Task)
	if err != nil {
		return err
	}
	// The copy's place depends on the engine, which must not be looked for where an agent can write.
	if _, err := t.launcher.Survey(r); err != nil {
		return err
	}
	if err := t.launcher.ChooseEngine(ctx); err != nil {
		return err
	}
	scratch, remove, err := t.launcher.Scratch()
	if err != nil {
		return err
	}
	defer remove()
	work := workCopy{dir: filepath.Join(scratch, "copy"), baseline: filepath.Join(scratch, "baseline"), launcher: t.launcher, image: t.assets().Image}
	r.Copy = work.dir
	sandbox, err := t.launcher.PlanFrozen(ctx, t.Frozen, r, t.assets())
	if err != nil {
		return err
	}
	if err := work.create(ctx, sandbox.Plan); err != nil {
		return t.launcher.ExplainScratch(fmt.Errorf("cannot copy the workspace: %w", err))
	}

	agentErr := t.runAgent(ctx, sandbox)
	if ctx.Err() != nil || agentErr != nil && !errors.Is(agentErr, errTimeout) {
		return agentErr
	}
	// Before the check, whose build products are no part of the work.
	if t.result.FilesChanged, err = work.writePatch(ctx, t.File(t.index, "patch")); err != nil {
		return t.launcher.ExplainData(fmt.Errorf("cannot make the patch: %w", err))
	}
	if agentErr != nil || *t.result.ExitCode != 0 || t.Check == "" {
		return agentErr
	}
	return t.runCheck(ctx, r)
}

func (t *taskRun) runAgent(ctx context.Context, sandbox *launch.Sandbox) error {
	streams := t.log
	decoder := stream.NewDecoder(sandbox.Request.Agent.Events, stream.Pretty(t.log.Out))
	if sandbox.Request.Task.Stream {
		streams.Out = decoder
	}
	code, err := t.execute(ctx, sandbox, streams)
	if err != nil && !errors.Is(err, errTimeout) {
		return err
	}
	summary := decoder.Finish(code)
	t.result.ExitCode, t.result.Error = &summary.ExitCode, summary.Error
	t.result.InputTokens, t.result.OutputTokens, t.result.CostUSD = summary.InputTokens, summary.OutputTokens, summary.CostUSD
	if summary.ExitCode != 0 && summary.Error == "" { // some agents explain themselves only on standard error
		t.result.Error = fmt.Sprintf("the agent exited with %d: %s", code, t.lastWords())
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

func (t *taskRun) runCheck(ctx context.Context, r plan.Request) error {
	t.log.Say("check: %s", t.Check)
	r.Task = plan.Task{Exec: true, Args: []string{"/bin/sh", "-c", t.Check}}
	sandbox, err := t.launcher.PlanFrozen(ctx, t.Frozen, r, t.assets())
	if err != nil {
		return err
	}
	code, err := t.execute(ctx, sandbox, t.log)
	if err == nil {
		t.result.CheckCode = &code
		t.log.Say("the check exited with %d", code)
	}
	return err
}

// execute gives the agent, and then the check, the task's timeout each.
func (t *taskRun) execute(ctx context.Context, sandbox *launch.Sandbox, streams console.Console) (int, error) {
	if t.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, t.Timeout, errTimeout)
		defer cancel()
	}
	code, err := t.launcher.Execute(ctx, sandbox, t.assets(), streams, false)
	return code, cmp.Or(context.Cause(ctx), err)
}
