package main

import "github.com/agent-container/agent-container/internal/batch"

// relayCommands are what --relay and doctor --slurm start.
type relayCommands struct {
	BatchRelay batchRelayCmd `cmd:"" hidden:""`
	DoctorNode doctorNodeCmd `cmd:"" hidden:""`
}

type batchRelayCmd struct {
	Dir     string `arg:""`
	Attempt int    `arg:""`
}

func (c *batchRelayCmd) Run(a *app) error {
	// It has the safe PATH of the command that started it.
	b, err := batch.Open(c.Dir, batch.Caller{Host: a.host, Programs: a.host.Programs(nil)})
	if err != nil {
		return err
	}
	return b.ServeRelay(a.ctx, c.Attempt, a.console.In)
}
