package main

import (
	"cmp"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/vendors"
)

type agentsCmd struct{}

func (*agentsCmd) Run(a *app) error {
	l, err := a.launcher()
	if err != nil {
		return err
	}
	configured, err := a.agent(l)
	if err != nil {
		return err
	}
	var states []launch.AgentState
	rows := [][]string{{"AGENT", "VERSION", "LOGIN", ""}}
	for _, vendor := range a.catalog {
		agent := &vendors.Agent{Vendor: vendor}
		if vendor == configured.Vendor {
			agent = configured
		}
		state := l.Describe(agent)
		states = append(states, state)
		rows = append(rows, []string{state.Name, cmp.Or(state.Version, "not installed"), cmp.Or(state.Login, "none"), state.Title})
	}
	if a.JSON {
		return console.JSON(a.console.Out, states)
	}
	return console.Table(a.console.Out, rows)
}
