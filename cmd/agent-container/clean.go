package main

import "github.com/agent-container/agent-container/internal/clean"

type cleanCmd struct {
	Cache   bool `help:"Also remove the current images and agents."`
	Homes   bool `help:"Also remove this workspace name's homes, with their logins and transcripts."`
	Batches bool `help:"Also remove batches, with their logs and patches."`
}

func (c *cleanCmd) Run(a *app) error {
	l, err := a.admitted()
	if err != nil {
		return err
	}
	return clean.Run(a.ctx, l, clean.Options(*c), a.JSON)
}
