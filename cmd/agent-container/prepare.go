package main

import (
	"cmp"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/vendors"
)

type prepareCmd struct {
	Names  []string `arg:"" optional:"" name:"agent" help:"Agents to install; none: the configured one."`
	Update bool     `help:"Fetch the latest image and agents, without disturbing live runs."`
}

func (c *prepareCmd) Run(a *app) error {
	l, err := a.admitted()
	if err != nil {
		return err
	}
	if len(c.Names) == 0 {
		c.Names = []string{cmp.Or(l.Config.Agent, config.DefaultAgent)}
	}
	agents := make([]*vendors.Agent, len(c.Names))
	for i, name := range c.Names {
		if agents[i], err = a.catalog.Get(name); err != nil {
			return err
		}
	}
	return l.PrepareAll(a.ctx, agents, c.Update)
}
