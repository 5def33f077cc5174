package main

import (
	"fmt"
	"slices"

	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/autorun"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/work"
)

type applyCmd struct {
	Names             []string `arg:"" optional:"" name:"run" sep:"none" help:"Names, or the starts of ids; by default the latest run."`
	work.ApplyOptions `embed:""`
}

func (c *applyCmd) Run(a *app) error {
	approved, err := a.approvedSettings()
	if err != nil {
		return err
	}
	if len(c.Names) == 0 {
		c.Names = []string{""}
	}
	stored := a.storedRuns(approved)
	var items []work.Item
	for _, name := range c.Names {
		run, err := runs.Find(stored, projectOf(approved.Config()), name)
		if err != nil {
			return err
		}
		if run.IsLive() {
			return fmt.Errorf("run %s is still under way; apply it when it has ended", run.ID)
		}
		item, err := work.Of(run)
		if err != nil {
			return err
		}
		if c.Wants(item) && !slices.ContainsFunc(items, func(other work.Item) bool { return other.Run == run }) {
			items = append(items, item)
		} else if saved := run.Work; saved.Ignored > 0 && !saved.IgnoredApplied {
			a.console.Say("%s has ignored files, which --ignored brings in: %s", run.ID, saved.IgnoredList())
		}
	}
	if len(items) == 0 {
		a.console.Say("there is nothing left to apply; to put back what you have since undone, pipe `diff` to `git apply`")
		return nil
	}
	_, err = a.applier(approved, c.ApplyOptions).Apply(a.ctx, items)
	return err
}

func (a *app) applier(approved *approval.Approved, options work.ApplyOptions) work.Applier {
	return work.Applier{
		ApplyOptions: options, DryRun: a.DryRun, AutoRun: autorun.Names(a.catalog),
		Store: runs.In(approved.Config().DataDir), Host: approved.Host(), Programs: approved.Programs(), Console: a.console,
	}
}

// finishApplyCmd is what the watchdog of an apply runs once that has been killed.
type finishApplyCmd struct {
	Store string `arg:""`
}

func (c *finishApplyCmd) Run(a *app) error { //nolint:unparam // kong calls it
	work.Recover(a.ctx, runs.Store{Dir: c.Store}, a.host.Programs(nil), a.console)
	return nil
}
