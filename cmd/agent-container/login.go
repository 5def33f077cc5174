package main

import (
	"github.com/agent-container/agent-container/internal/plan"
)

type loginCmd struct {
	Name    string `arg:"" name:"agent" help:"The agent to sign in."`
	Browser bool   `help:"Use the browser's callback instead of a code."`
}

func (c *loginCmd) Run(a *app) error {
	a.Agent = c.Name
	request, err := a.agentRequest(plan.Task{Login: true, HomeOnly: true, Browser: c.Browser})
	if err != nil {
		return err
	}
	return a.invoke(invocation{request: request})
}
