package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/control"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/session"
	"github.com/agent-container/agent-container/internal/wire"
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

func (c *execCmd) runInside(a *app, parsed *kong.Context) error {
	if c.In == "" { // as from a script's unset variable
		return errors.New("--in needs a run's name or id; `agent-container ps` lists them")
	}
	if err := refuseSettings(parsed, "exec --in", "in"); err != nil {
		return err
	}
	run, err := a.findRun(c.In)
	if err == nil {
		err = a.awaitRunning(run)
	}
	if err != nil {
		return err
	}
	conn, _, err := run.client.Ask(a.ctx, run.Run, control.Request{Action: control.Exec}, untilStarted)
	if err != nil {
		return err
	}
	command := wire.Command{Argv: a.rest}
	if len(a.rest) == 0 {
		command.Argv = []string{"/bin/sh", "-c", `exec "$SHELL"`}
	}
	if term := a.host.Env["TERM"]; term != "" && console.IsTerminal(a.console.Out) {
		command.Env = []string{"TERM=" + term}
	}
	a.exit, err = session.Exec(a.ctx, conn, command, a.console)
	return err
}
