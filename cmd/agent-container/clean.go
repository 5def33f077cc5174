package main

import (
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/clean"
	"github.com/agent-container/agent-container/internal/engine"
	"github.com/agent-container/agent-container/internal/sandbox"
)

type cleanCmd struct {
	Cache     bool `help:"Also remove the current images and agents."`
	Homes     bool `help:"Also remove this workspace name's homes, with their logins and transcripts."`
	Batches   bool `help:"Also remove batches, with their logs and their tasks' work."`
	Runs      bool `help:"Also remove the records of runs that have ended, and what undo keeps; --undo removes only that."`
	Unapplied bool `help:"Also remove those, even with work of a --copy run that was never applied."`
}

func (c *cleanCmd) Run(a *app) error {
	approved, err := a.approvedSettings()
	if err != nil {
		return err
	}
	cfg := approved.Config()
	store := engine.Cache(cfg, a.console)
	items := clean.Decide(a.ctx, clean.Places{
		DataDir: cfg.DataDir, WorkspaceName: cfg.WorkspaceName, Cache: store, Guest: sandbox.GuestPath(store, a.host), Caller: callerOf(approved),
	}, clean.Options{Cache: c.Cache, Homes: c.Homes, Batches: c.Batches, Runs: c.Runs, Unapplied: c.Unapplied, Undo: config.On(a.Undo)})
	return clean.Apply(items, a.DryRun, a.JSON, a.console)
}
