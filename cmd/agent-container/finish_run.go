package main

import (
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/runs"
)

// finishRunCmd is what a run's watchdog runs once the launcher has been killed.
type finishRunCmd struct {
	Dir string `arg:""`
}

func (c *finishRunCmd) Run(a *app) error {
	record, err := runs.Open(c.Dir)
	if err != nil {
		return err
	}
	// The launcher gave its watchdog the safe PATH.
	return launch.Recoverer{Host: a.host, Programs: a.host.Programs(nil)}.Finish(a.ctx, record)
}
