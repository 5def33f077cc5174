package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/batch"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
)

type batchCmd struct {
	Run     batchRunCmd     `cmd:"" help:"Run the tasks in a file, each in its own copy of the workspace."`
	Status  batchStatusCmd  `cmd:"" help:"Show how far each task is."`
	Logs    batchLogsCmd    `cmd:"" help:"Print what tasks did."`
	Diff    batchDiffCmd    `cmd:"" help:"Print tasks' patches."`
	Apply   batchApplyCmd   `cmd:"" help:"Apply patches to the workspace: all of them, or none."`
	Cancel  batchCancelCmd  `cmd:"" help:"End the running tasks, and drop the waiting ones."`
	Resume  batchResumeCmd  `cmd:"" help:"Run the tasks that did not finish."`
	Element batchElementCmd `cmd:"" hidden:""`
}

// parallelism is the flag that run and resume share.
type parallelism struct {
	Jobs uint16 `short:"j" placeholder:"N" help:"Tasks at a time: 1 here, unlimited under --slurm."`
}

func (p parallelism) start(a *app, b *batch.Batch, options batch.Options) error {
	options.Jobs, options.Slurm, options.Host = int(p.Jobs), a.Slurm, a.host
	ok, err := b.Start(a.ctx, options, a.console)
	a.failUnless(ok)
	return err
}

type batchRunCmd struct {
	parallelism `embed:""`
	File        string `arg:"" name:"tasks.toml" help:"[[task]] tables with name, prompt or prompt_file, agent, timeout and check."`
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
	return c.start(a, b, batch.Options{Carried: shared.Carried()})
}

// preview shows the sandbox of the first task, and the command that would submit them all.
func (c *batchRunCmd) preview(a *app, base plan.Request, tasks []batch.Task) error {
	request, err := batch.Request(base, tasks[0])
	if err != nil {
		return err
	}
	request.Copy = "/COPY"
	a.console.Say("%d task(s) for %s; each runs in a sandbox like this, with a copy of the workspace", len(tasks), strings.Join(batch.Agents(tasks), ", "))
	return a.dryRun(request, func(string) []string { return batch.SlurmCommand(base.Config, tasks, int(c.Jobs)) })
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

// selection is a batch and some of its tasks.
type selection struct {
	Words []string `arg:"" optional:"" name:"batch-tasks" sep:"none" help:"[BATCH] [TASK...]; by default this directory's latest batch, and all its tasks."`
}

func (s selection) open(a *app) (b *batch.Batch, names []string, err error) {
	approved, err := a.approvedSettings()
	if err != nil {
		return nil, nil, err
	}
	return batch.Find(approved.Config(), approved.Programs(), append(s.Words, a.rest...))
}

func (s selection) tasks(a *app) (*batch.Batch, []int, error) {
	b, names, err := s.open(a)
	if err != nil {
		return nil, nil, err
	}
	indexes, err := b.Select(names)
	return b, indexes, err
}

// whole is open for the commands that act on every task.
func (s selection) whole(a *app) (*batch.Batch, error) {
	b, names, err := s.open(a)
	if len(names) > 0 {
		return nil, fmt.Errorf("there is no batch %q, and this command takes no task names; give a batch's id, or nothing", names[0])
	}
	return b, err
}

func (s selection) print(a *app, kind string) error {
	b, indexes, err := s.tasks(a)
	if err != nil {
		return err
	}
	return b.WriteFiles(a.console, indexes, kind)
}

type batchStatusCmd struct {
	selection `embed:""`
}

func (c *batchStatusCmd) Run(a *app) error {
	b, indexes, err := c.tasks(a)
	if err != nil {
		return err
	}
	results, err := b.Status(a.ctx)
	if err != nil {
		return err
	}
	return b.WriteStatus(a.console.Out, results, indexes, a.JSON)
}

type batchLogsCmd struct {
	selection `embed:""`
}

func (c *batchLogsCmd) Run(a *app) error { return c.print(a, "log") }

type batchDiffCmd struct {
	selection `embed:""`
}

func (c *batchDiffCmd) Run(a *app) error { return c.print(a, "patch") }

type batchApplyCmd struct {
	selection `embed:""`
	Yes       bool `help:"Accept changes to files that run on the host unasked."`
}

func (c *batchApplyCmd) Run(a *app) error {
	b, names, err := c.open(a)
	if err != nil {
		return err
	}
	return b.Apply(a.ctx, a.catalog, a.console, batch.ApplyOptions{Names: names, Yes: c.Yes, DryRun: a.DryRun})
}

type batchCancelCmd struct {
	selection `embed:""`
}

func (c *batchCancelCmd) Run(a *app) error {
	b, err := c.whole(a)
	if err != nil {
		return err
	}
	return b.Cancel(a.ctx)
}

type batchResumeCmd struct {
	selection   `embed:""`
	parallelism `embed:""`
}

func (c *batchResumeCmd) Run(a *app) error {
	b, err := c.whole(a)
	if err != nil {
		return err
	}
	return c.start(a, b, batch.Options{SlurmArgs: a.SlurmArgs})
}

// batchElementCmd is what each element of a job array runs.
type batchElementCmd struct {
	Dir    string `arg:""`
	Offset int    `arg:""`
	Index  int    `arg:""`
}

func (c *batchElementCmd) Run(a *app) error {
	ok, err := batch.RunElement(a.ctx, c.Dir, c.Offset+c.Index, a.host)
	a.failUnless(ok)
	return err
}
