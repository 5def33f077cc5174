package main

import (
	"fmt"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/plan"
)

type execCmd struct {
	Words []string `arg:"" optional:"" name:"command" sep:"none" help:"The command; put -- before it if it has flags."`
}

func (c *execCmd) Run(a *app) error {
	if len(c.Words) > 0 && len(a.rest) > 0 {
		return fmt.Errorf("%s comes before --; put the whole command after it, and name an agent with --agent", console.Quote(c.Words...))
	}
	a.rest = append(c.Words, a.rest...)
	request, err := a.request(plan.Task{Exec: true})
	if err != nil {
		return err
	}
	if request.Config.Agent != "" {
		if request.Agent, err = a.agent(request.Config); err != nil {
			return err
		}
	}
	return a.invoke(invocation{request: request})
}
