package main

import (
	"fmt"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/plan"
)

type execCmd struct {
	Words []string `arg:"" optional:"" name:"command" sep:"none" help:"The command; put -- before it if it has flags."`
	In    string   `placeholder:"RUN" help:"Run it in that live run's sandbox."`
}

func (c *execCmd) Run(a *app, parsed *kong.Context) error {
	if len(c.Words) > 0 && len(a.rest) > 0 {
		return fmt.Errorf("%s comes before --; put the whole command after it, and name an agent with --agent", console.Quote(c.Words...))
	}
	a.rest = append(c.Words, a.rest...)
	if slices.ContainsFunc(parsed.Path, func(given *kong.Path) bool { return given.Flag != nil && given.Flag.Name == "in" }) {
		return c.runInside(a, parsed)
	}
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
