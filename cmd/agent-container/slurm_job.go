package main

import "github.com/agent-container/agent-container/internal/launch"

// slurmJobCmd is what --slurm runs on the compute node.
type slurmJobCmd struct {
	File string `arg:""`
}

func (c *slurmJobCmd) Run(a *app) (err error) {
	a.exit, err = launch.Job(a.ctx, c.File, a.host, a.console)
	return err
}
