package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/spec"
	"github.com/agent-container/agent-container/internal/work"
	"github.com/agent-container/agent-container/vendors"
)

// load readies a task to run on this node. retry may be nil.
func (b *Batch) load(ctx context.Context, task Task, retry *Retry, con console.Console) (prepare.Ready, error) {
	catalog, err := vendors.Load(b.Settings.Config.Dirs.Config)
	if err != nil {
		return prepare.Ready{}, err
	}
	pinned := &spec.Copy{Base: b.baseDir()}
	if retry != nil {
		task.Prompt += "\n\n" + retry.Prompt
	}
	if retry != nil && retry.From != "" {
		pinned.From = b.runDir(retry.From)
	}
	request, err := Request(plan.Request{Config: b.Settings.Config, Catalog: catalog}, task)
	if err != nil {
		return prepare.Ready{}, err
	}
	described := spec.Spec{
		Format: spec.Format, Settings: b.Settings, Agent: task.Agent, Task: request.Task, Output: "pretty", Assets: b.Assets[task.Agent],
		Copy: pinned, Check: task.Check, Timeout: task.Timeout,
	}
	described.Settings.Config = request.Config
	return prepare.Load(ctx, described, b.caller.Host, con)
}

// runTask runs one task and stores its result. The error is about storing it.
func (b *Batch) runTask(ctx context.Context, a attempt, index int) (Result, error) {
	task, result, env := b.Tasks[index], b.result(index), b.caller.Host.Env
	if result.State == Running { // an earlier turn of a requeued job
		b.settle(ctx, index, &result)
	}
	result.Attempt = a.Number
	if reason := b.heldBack(a, task); reason != "" {
		result.State, result.Error = NotRun, reason
		return result, b.storeResult(index, result)
	}
	result.State, result.ExitCode, result.CheckCode, result.Error, result.Seconds = Running, nil, nil, "", 0
	result.AgentVersion, result.Started = cache.Version(b.Assets[task.Agent].Agent), time.Now().UTC()
	result.Node, result.Job, result.SlurmAsked = cmp.Or(env["SLURMD_NODENAME"], host.Node()), "", false
	if a.Slurm {
		result.Job = env["SLURM_JOB_ID"]
	}

	record, err := b.execute(ctx, index, &result)
	result.Seconds = time.Since(result.Started).Round(time.Millisecond).Seconds()
	result.State, result.Error = b.judge(ctx, index, record, err)
	if record != nil {
		b.collect(index, &result, record)
		b.noteOutcome(a, task, index, record, result)
	}
	return result, b.storeResult(index, result)
}

// execute stores and starts the task's run. The record is nil if it did not get that far.
func (b *Batch) execute(ctx context.Context, index int, result *Result) (record *runs.Run, err error) {
	log, err := os.OpenFile(b.File(index, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	con := console.Console{Out: log, Err: log}
	defer func() {
		if err != nil {
			con.Say("%v", err)
		}
		_ = log.Close()
	}()
	ready, err := b.load(ctx, b.Tasks[index], result.Retry, con)
	if err != nil {
		return nil, err
	}
	if record, err = launch.Store(ctx, ready, runs.State{Name: result.Name, Batch: b.ID}); err != nil {
		return nil, err
	}
	result.Runs = append(result.Runs, record.ID)
	if err := cmp.Or(os.Symlink(b.File(index, "log"), record.OutputPath()), b.storeResult(index, *result)); err != nil {
		return nil, errors.Join(err, record.Remove())
	}
	return record, launch.Run(ctx, ready, record, nil)
}

// judge says how a run ended, and why if it did not succeed.
func (b *Batch) judge(ctx context.Context, index int, record *runs.Run, err error) (State, string) {
	switch {
	case errors.Is(context.Cause(ctx), errCancelled):
		return Killed, errCancelled.Error()
	case ctx.Err() != nil:
		return Killed, "a signal ended its launcher: " + context.Cause(ctx).Error()
	case errors.Is(err, launch.ErrTimeout):
		return TimedOut, err.Error()
	case err != nil:
		return Failed, err.Error()
	case record.APIUnreachable:
		return Failed, "the model's API could not be reached from " + record.Node
	case *record.ExitCode != 0 && record.Error != "":
		return Failed, record.Error
	case *record.ExitCode != 0: // some agents explain themselves only on standard error
		return Failed, fmt.Sprintf("the agent exited with %d: %s", *record.ExitCode, b.lastWords(index))
	case record.CheckExitCode != nil && *record.CheckExitCode != 0:
		return CheckFailed, ""
	}
	return Done, ""
}

// collect takes what a run did into the task's result, whose State is set. A run that did not finish
// replaces earlier work only if it got as far, and either way the other run stays stored.
func (b *Batch) collect(index int, result *Result, record *runs.Run) {
	result.ExitCode, result.CheckCode = record.ExitCode, record.CheckExitCode
	result.InputTokens += record.InputTokens
	result.OutputTokens += record.OutputTokens
	result.CostUSD += record.CostUSD
	saved := record.Work
	if !changes.HasSet(record.ChangesDir()) || !result.State.Finished() && saved.Files+saved.Ignored < result.FilesChanged+result.IgnoredFiles {
		return
	}
	if result.Run == "" && result.FilesChanged > 0 { // its only copy
		_ = os.Rename(b.File(index, "patch"), b.File(index, "format-1.patch"))
	}
	result.Run, result.Applied = record.ID, false
	result.FilesChanged, result.IgnoredFiles, result.Ignored, result.LeftOut = saved.Files, saved.Ignored, saved.IgnoredNames, saved.LeftOut
	if result.State == Killed {
		_ = b.storeResult(index, *result) // SIGKILL may follow before a large patch is written
	}
	if err := b.writePatch(index, record); err != nil {
		_ = os.Remove(b.File(index, "patch"))
		result.Error = cmp.Or(result.Error, "its changes are kept, but its patch file could not be written: "+err.Error())
	}
}

func (b *Batch) writePatch(index int, record *runs.Run) error {
	path := b.File(index, "patch")
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if err := work.WritePatch(file, record); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// logTail is the end of a task's log.
func (b *Batch) logTail(index int, size int64) string {
	log, err := os.Open(b.File(index, "log"))
	if err != nil {
		return ""
	}
	defer log.Close()
	_, _ = log.Seek(-size, io.SeekEnd) // fails for a shorter log, which is then read whole
	tail, _ := io.ReadAll(io.LimitReader(log, size))
	return strings.ToValidUTF8(strings.ReplaceAll(string(tail), "\x00", ""), "")
}

// lastWords is the last line that the agent printed.
func (b *Batch) lastWords(index int) string {
	for _, line := range slices.Backward(strings.Split(b.logTail(index, 4000), "\n")) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "failed (exit ") && !strings.HasPrefix(line, "agent-container:") {
			return fmt.Sprintf("%.300s", line)
		}
	}
	return "no output"
}
