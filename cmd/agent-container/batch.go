package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/batch"
	"github.com/agent-container/agent-container/internal/launch"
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

func (p parallelism) start(a *app, b *batch.Batch, slurmArgs []string) error {
	ok, err := b.Start(a.ctx, batch.Options{Jobs: int(p.Jobs), Slurm: a.Slurm, SlurmArgs: slurmArgs}, a.console)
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
	l, err := a.launcher()
	if err != nil {
		return err
	}
	tasks, err := batch.ReadTasks(c.File, a.catalog, cmp.Or(l.Config.Agent, config.DefaultAgent))
	if err != nil {
		return err
	}
	if a.DryRun {
		return batch.Preview(a.ctx, l, tasks, int(c.Jobs), a.Slurm, a.JSON)
	}
	b, err := batch.Create(a.ctx, l, tasks, a.Slurm)
	if err != nil {
		return err
	}
	fmt.Fprintln(a.console.Out, b.ID)
	return c.start(a, b, nil)
}

// selection is a batch and some of its tasks.
type selection struct {
	Words []string `arg:"" optional:"" name:"batch-tasks" sep:"none" help:"[BATCH] [TASK...]; by default this directory's latest batch, and all its tasks."`
}

func (s selection) open(a *app) (l *launch.Launcher, b *batch.Batch, names []string, err error) {
	if l, err = a.admitted(); err == nil {
		b, names, err = batch.Find(l.Config, append(s.Words, a.rest...))
	}
	return l, b, names, err
}

func (s selection) tasks(a *app) (*batch.Batch, []int, error) {
	_, b, names, err := s.open(a)
	if err != nil {
		return nil, nil, err
	}
	indexes, err := b.Select(names)
	return b, indexes, err
}

// whole is open for the commands that act on every task.
func (s selection) whole(a *app) (*batch.Batch, error) {
	_, b, names, err := s.open(a)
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
	l, b, names, err := c.open(a)
	if err != nil {
		return err
	}
	return b.Apply(a.ctx, l, batch.ApplyOptions{Names: names, Yes: c.Yes, DryRun: a.DryRun})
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
	return c.start(a, b, a.SlurmArgs)
}

// batchElementCmd is what each element of a job array runs.
type batchElementCmd struct {
	Dir    string `arg:""`
	Offset int    `arg:""`
	Index  int    `arg:""`
}

func (c *batchElementCmd) Run(a *app) error {
	ok, err := batch.RunElement(a.ctx, c.Dir, c.Offset+c.Index)
	a.failUnless(ok)
	return err
}
