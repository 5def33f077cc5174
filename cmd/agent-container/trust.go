package main

import (
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/plan"
)

type trustCmd struct {
	Words []string `arg:"" optional:"" name:"agent-workspace" sep:"none" help:"[AGENT] [WORKSPACE], as for a run."`
}

func (c *trustCmd) Run(a *app) error {
	if _, err := a.takeAgentAndWorkspace(c.Words); err != nil {
		return err
	}
	request, err := a.agentRequest(plan.Task{Exec: true})
	if err != nil {
		return err
	}
	return approval.Trust(a.ctx, request, a.console)
}
