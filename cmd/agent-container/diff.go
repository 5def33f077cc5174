package main

import (
	"context"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/undo"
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
	stored, project := a.storedRuns(approved), projectOf(approved.Config())
	run, err := runs.Find(stored, project, c.Name)
	if err != nil {
		return err
	}
	if c.Name == "" && run.InPlace != nil && run.InPlace.Changed == 0 {
		if earlier, err := undo.Latest(stored, project, nil); err == nil {
			defer a.console.Say("`agent-container diff %s` shows the latest run that changed anything", earlier.ID)
		}
	}
	if run.Work == nil {
		viewer := undo.Viewer{DiffOptions: c.DiffOptions, Git: hostgit.Git{Programs: approved.Programs().Without([]string{string(run.Workspace)})}, Console: a.console}
		return quietIfUnread(diffInPlace(a.ctx, viewer, run))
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

func diffInPlace(ctx context.Context, viewer undo.Viewer, run *runs.Run) error {
	if !run.IsLive() {
		return viewer.Diff(ctx, run)
	}
	walk, err := launch.ScanLive(ctx, run)
	if err != nil {
		return err
	}
	defer walk.Close()
	viewer.Console.Say("run %s is under way, so this is what has changed so far", run.ID)
	return viewer.DiffLive(ctx, run, walk.Dirs)
}
