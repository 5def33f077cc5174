package main

import (
	"cmp"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/vendors"
)

type agentsCmd struct{}

func (*agentsCmd) Run(a *app) error {
	cfg, err := a.loadConfig()
	if err != nil {
		return err
	}
	configured, err := a.agent(cfg)
	if err != nil {
		return err
	}
	var states []prepare.AgentState
	rows := [][]string{{"AGENT", "VERSION", "LOGIN", ""}}
	for _, vendor := range a.catalog {
		agent := &vendors.Agent{Vendor: vendor}
		if vendor == configured.Vendor {
			agent = configured
		}
		state := prepare.Describe(agent, cfg, a.host)
		states = append(states, state)
		rows = append(rows, []string{state.Name, cmp.Or(state.Version, "not installed"), cmp.Or(state.Login, "none"), state.Title})
	}
	if a.JSON {
		return console.JSON(a.console.Out, states)
	}
	return console.Table(a.console.Out, rows)
}
