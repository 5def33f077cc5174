package main

import (
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/work"
)

type diffCmd struct {
	Name             string `arg:"" optional:"" name:"run" help:"A name, or the start of an id; by default the only live run, else the latest."`
	work.DiffOptions `embed:""`
}

func (c *diffCmd) Run(a *app) error {
	approved, err := a.approvedSettings()
	if err != nil {
		return err
	}
	run, err := runs.Find(a.storedRuns(approved.Config()), projectOf(approved.Config()), c.Name)
	if err != nil {
		return err
	}
	item, err := work.Of(run)
	if err != nil {
		return err
	}
	if run.IsLive() {
		a.console.Say("run %s is under way, so this is its last checkpoint", run.ID)
	}
	return quietIfUnread(item.Diff(a.ctx, c.DiffOptions, approved.Host(), approved.Programs(), a.console))
}
