package main

import (
	"github.com/agent-container/agent-container/internal/jobs"
	"github.com/agent-container/agent-container/internal/launch"
)

// jobCommands serve the jobs that an agent submits.
type jobCommands struct {
	SubmittedJob submittedJobCmd `cmd:"" hidden:""`
}

// submittedJobCmd is what such a job runs on its node.
type submittedJobCmd struct {
	Ledger string `arg:"" type:"text"`
	Entry  string `arg:""`
}

func (c *submittedJobCmd) Run(a *app) (err error) {
	a.exit, err = launch.SubmittedJob(a.ctx, jobs.Ledger(c.Ledger), c.Entry, a.host, a.console)
	return err
}
