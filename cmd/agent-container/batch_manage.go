package main

import (
	"errors"
	"fmt"

	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/batch"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/prompt"
	"github.com/agent-container/agent-container/internal/work"
)

// selection is a batch and some of its tasks.
type selection struct {
	Words []string `arg:"" optional:"" name:"batch-tasks" sep:"none" help:"[BATCH] [TASK...]; by default this directory's latest batch, and all its tasks."`
}

// selected is what a selection names.
type selected struct {
	*batch.Batch
	approved *approval.Approved
	names    []string
	indexes  []int
}

func (s selection) open(a *app) (chosen selected, err error) {
	if chosen.approved, err = a.approvedSettings(); err != nil {
		return chosen, err
	}
	if chosen.Batch, chosen.names, err = batch.Find(chosen.approved.Config(), callerOf(chosen.approved), append(s.Words, a.rest...)); err != nil {
		return chosen, err
	}
	chosen.indexes, err = chosen.Select(chosen.names)
	return chosen, err
}

// whole is open for the commands that act on every task.
func (s selection) whole(a *app) (*batch.Batch, error) {
	chosen, err := s.open(a)
	if len(chosen.names) > 0 {
		return nil, fmt.Errorf("there is no batch %q, and this command takes no task names; give a batch's id, or nothing", chosen.names[0])
	}
	return chosen.Batch, err
}

type batchListCmd struct {
	All bool `short:"a" help:"List the batches of every directory."`
}

func (c *batchListCmd) Run(a *app) error {
	approved, err := a.approvedSettings()
	if err != nil {
		return err
	}
	cfg := approved.Config()
	var batches []*batch.Batch
	for _, dir := range batch.Dirs(cfg.DataDir) {
		if b, err := batch.Open(dir, callerOf(approved)); err != nil {
			a.console.Say("skipped: %v", err)
		} else if c.All || b.IsOf(paths.Real(cfg.Dirs.Cwd)) {
			batches = append(batches, b)
		}
	}
	return batch.WriteList(a.ctx, batches, a.JSON, a.console)
}

type batchStatusCmd struct {
	selection `embed:""`
}

func (c *batchStatusCmd) Run(a *app) error {
	chosen, err := c.open(a)
	if err != nil {
		return err
	}
	results, err := chosen.Status(a.ctx)
	if err != nil {
		return err
	}
	return chosen.WriteStatus(a.console.Out, results, chosen.indexes, a.JSON)
}

type batchLogsCmd struct {
	selection `embed:""`
	Follow    bool `short:"f" help:"Go on until the tasks end."`
}

func (c *batchLogsCmd) Run(a *app) error {
	chosen, err := c.open(a)
	if err != nil {
		return err
	}
	return quietIfUnread(chosen.WriteLogs(a.ctx, chosen.indexes, c.Follow, a.console))
}

type batchDiffCmd struct {
	selection        `embed:""`
	work.DiffOptions `embed:""`
}

func (c *batchDiffCmd) Run(a *app) error {
	chosen, err := c.open(a)
	if err != nil {
		return err
	}
	return quietIfUnread(chosen.WriteDiffs(a.ctx, chosen.indexes, c.DiffOptions, a.console))
}

type batchApplyCmd struct {
	selection         `embed:""`
	work.ApplyOptions `embed:""`
}

func (c *batchApplyCmd) Run(a *app) error {
	chosen, err := c.open(a)
	if err != nil {
		return err
	}
	return chosen.Apply(a.ctx, chosen.names, a.applier(chosen.approved, c.ApplyOptions))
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
	selection    `embed:""`
	attemptFlags `embed:""`
}

func (c *batchResumeCmd) Run(a *app) error {
	b, err := c.whole(a)
	if err != nil {
		return err
	}
	options, err := c.options(a, b.Tasks)
	if err != nil {
		return err
	}
	ok, err := b.Start(a.ctx, options, a.console)
	a.failUnless(ok)
	return err
}

type batchRetryCmd struct {
	selection    `embed:""`
	attemptFlags `embed:""`
}

func (c *batchRetryCmd) Run(a *app) error {
	chosen, err := c.open(a)
	if err != nil {
		return err
	}
	if len(chosen.names) == 0 {
		return errors.New("name the tasks to retry; `agent-container batch resume` runs all that did not finish")
	}
	feedback, err := prompt.Source{Flag: a.Prompt, File: a.PromptFile}.Read(a.console)
	if err != nil {
		return err
	}
	options, err := c.options(a, chosen.Tasks)
	if err != nil {
		return err
	}
	ok, err := chosen.Retry(a.ctx, chosen.indexes, feedback, options, a.console)
	a.failUnless(ok)
	return err
}

// batchElementCmd is what each element of a job array runs.
type batchElementCmd struct {
	Dir     string `arg:""`
	Attempt int    `arg:""`
	Offset  int    `arg:""`
	Index   int    `arg:""`
}

func (c *batchElementCmd) Run(a *app) error {
	// The job has the safe PATH of the command that submitted it.
	b, err := batch.Open(c.Dir, batch.Caller{Host: a.host, Programs: a.host.Programs(nil)})
	if err != nil {
		return err
	}
	ok, err := b.RunElement(a.ctx, c.Attempt, c.Offset+c.Index)
	a.failUnless(ok)
	return err
}
