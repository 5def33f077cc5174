package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/batch"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
)

type batchCmd struct {
	Run     batchRunCmd     `cmd:"" help:"Run the tasks in a file, each in its own copy of the workspace."`
	List    batchListCmd    `cmd:"" help:"List this directory's batches."`
	Status  batchStatusCmd  `cmd:"" help:"Show how far each task is."`
	Logs    batchLogsCmd    `cmd:"" help:"Print what tasks did."`
	Diff    batchDiffCmd    `cmd:"" help:"Print tasks' patches."`
	Apply   batchApplyCmd   `cmd:"" help:"Merge tasks' work into the workspace: all of it, or none."`
	Cancel  batchCancelCmd  `cmd:"" help:"End the running tasks, keeping their work, and drop the waiting ones."`
	Resume  batchResumeCmd  `cmd:"" help:"Run the tasks that did not finish."`
	Retry   batchRetryCmd   `cmd:"" help:"Send tasks back to go on with their work; -p gives feedback."`
	Element batchElementCmd `cmd:"" hidden:""`
}

// attemptFlags are those that run, resume and retry share.
type attemptFlags struct {
	Jobs    uint16   `short:"j" placeholder:"N" help:"Tasks at a time: 1 here, unlimited under --slurm."`
	MaxCost *float64 `placeholder:"USD" help:"Start no more tasks once the batch has cost this much."`
}

func (f attemptFlags) options(a *app, tasks []batch.Task) (batch.Options, error) {
	options := batch.Options{Jobs: int(f.Jobs), Slurm: a.Slurm, SlurmArgs: a.SlurmArgs, Relay: config.On(a.Relay)}
	if f.MaxCost == nil {
		return options, nil
	}
	if options.MaxCost = *f.MaxCost; !(options.MaxCost > 0) || math.IsInf(options.MaxCost, 0) {
		return options, errors.New("--max-cost is an amount of US dollars above 0, such as 20 or 0.50")
	}
	return options, batch.CheckCostLimit(tasks, a.catalog, a.console)
}

func callerOf(approved *approval.Approved) batch.Caller {
	return batch.Caller{Host: approved.Host(), Programs: approved.Programs()}
}

type batchRunCmd struct {
	attemptFlags `embed:""`
	File         string `arg:"" name:"tasks.toml" help:"[[task]] tables with name, prompt or prompt_file, agent, model, timeout and check."`
}

func (c *batchRunCmd) Run(a *app) error {
	if a.JSON && !a.DryRun {
		return errors.New("--json goes with --dry-run; for results as JSON, use `agent-container batch status --json`")
	}
	base, err := a.request(plan.Task{})
	if err != nil {
		return err
	}
	base.Elsewhere = a.Slurm
	tasks, err := batch.ReadTasks(c.File, a.catalog, cmp.Or(base.Config.Agent, config.DefaultAgent))
	if err != nil {
		return err
	}
	options, err := c.options(a, tasks)
	if err != nil {
		return err
	}
	if a.DryRun {
		return c.preview(a, base, tasks)
	}
	samples, err := a.prepareSamples(base, tasks)
	if err != nil {
		return err
	}
	shared, err := approval.ApproveSettings(a.ctx, base, a.console)
	if err != nil {
		return err
	}
	b, err := batch.Create(a.ctx, tasks, shared.Store(samples[0].Runtime.Engine.Name), samples, a.console)
	if err != nil {
		return err
	}
	fmt.Fprintln(a.console.Out, b.ID)
	options.Carried, options.SlurmArgs = shared.Carried(), nil // the batch's settings have them
	ok, err := b.Start(a.ctx, options, a.console)
	a.failUnless(ok)
	return err
}

// preview shows the sandbox of the first task, and the command that would submit them all.
func (c *batchRunCmd) preview(a *app, base plan.Request, tasks []batch.Task) error {
	request, err := batch.Request(base, tasks[0])
	if err != nil {
		return err
	}
	a.console.Say("%d task(s) for %s; each runs in a sandbox like this, with a copy of the workspace", len(tasks), strings.Join(batch.Agents(tasks), ", "))
	return a.dryRun(request, func(_ string, programs host.Programs) []string {
		return batch.SlurmCommand(a.ctx, base.Config, programs, tasks, int(c.Jobs))
	})
}

// prepareSamples approves and prepares one task for each agent, as for any run.
func (a *app) prepareSamples(base plan.Request, tasks []batch.Task) (samples []prepare.Ready, err error) {
	for _, task := range batch.Samples(tasks) {
		request, err := batch.Request(base, task)
		if err != nil {
			return nil, err
		}
		approved, err := a.approve(request)
		if err != nil {
			return nil, err
		}
		ready, err := prepare.Run(a.ctx, approved, a.console)
		if err != nil {
			return nil, err
		}
		samples = append(samples, ready)
	}
	return samples, nil
}
