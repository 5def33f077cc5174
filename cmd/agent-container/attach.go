package main

import (
	"context"
	"fmt"
	"os/signal"
	"syscall"
	"time"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/control"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/screen"
	"github.com/agent-container/agent-container/internal/session"
)

type attachCmd struct {
	Name string `arg:"" optional:"" name:"run" help:"A name, or the start of an id; by default the only live run, else the latest."`
}

func (c *attachCmd) Run(a *app) error {
	run, err := a.findRun(c.Name)
	if err != nil {
		return err
	}
	if run.IsLive() && !run.Detached {
		return fmt.Errorf("run %s was not started with --detach, so it has no terminal to give; `agent-container exec --in %[1]s` opens a shell in it", run.label())
	}
	if err := a.awaitRunning(run); err != nil {
		return err
	}
	show := a.showTerminal
	if !launch.HasScreen(run.Run) {
		show = a.showOutput
	}
	ending, err := show(run)
	if ending == screen.Lost { // Slurm ends the connection along with the job
		brief, cancel := context.WithTimeout(a.ctx, 5*time.Second)
		defer cancel()
		if run.Await(brief, func() bool { return !run.IsLive() }) != nil {
			return fmt.Errorf("the connection to run %s was lost; `agent-container attach %[1]s` tries again", run.label())
		}
	}
	switch {
	case err != nil:
		return err
	case ending == screen.Left:
		a.console.Say("run %s goes on; `agent-container attach %[1]s` returns to it", run.label())
		return nil
	case ending == screen.TakenOver:
		a.console.Say("another terminal has attached to run %s", run.label())
		return nil
	}
	if err := a.awaitEnd(run); err != nil {
		return err
	}
	if a.exit = ownFailure; run.ExitCode != nil {
		a.exit = *run.ExitCode
	}
	return a.printEnd(run.Run, a.console.Err, "")
}

func (a *app) showTerminal(run foundRun) (screen.Ending, error) {
	if !console.IsTerminal(a.console.In) || !console.IsTerminal(a.console.Out) {
		return "", fmt.Errorf("attach needs a terminal; use `ssh -t`, or read the output with `agent-container logs -f %s`", run.label())
	}
	conn, _, err := run.client.Ask(a.ctx, run.Run, control.Request{Action: control.Attach}, untilStarted)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	return session.Attach(a.ctx, conn, a.console), nil
}

// showOutput follows a headless run, which takes no input.
func (a *app) showOutput(run foundRun) (screen.Ending, error) {
	ctx, release := signal.NotifyContext(a.ctx, syscall.SIGQUIT)
	defer release()
	_, err := a.printOutput(ctx, run, true)
	if ctx.Err() != nil || console.ReaderLeft(err) {
		return screen.Left, nil
	}
	return screen.Ended, err
}
