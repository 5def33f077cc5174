package main

import (
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/plan"
)

type loginCmd struct {
	Name    string `arg:"" name:"agent" help:"The agent to sign in."`
	Browser bool   `help:"Use the browser's callback instead of a code."`
}

func (c *loginCmd) Run(a *app) error {
	a.Agent = c.Name
	l, err := a.launcher()
	if err != nil {
		return err
	}
	agent, err := a.agent(l)
	if err != nil {
		return err
	}
	return a.invoke(l, launch.Invocation{Agent: agent, Task: plan.Task{Login: true, HomeOnly: true, Browser: c.Browser}})
}
