package main

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"github.com/alecthomas/kong"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/control"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/session"
	"github.com/agent-container/agent-container/internal/wire"
)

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
	a.exit, err = execThrough(a.ctx, conn, a.rest, a.console)
	return err
}

func execThrough(ctx context.Context, conn io.ReadWriteCloser, argv []string, con console.Console) (int, error) {
	command := wire.Command{Argv: argv}
	if len(argv) == 0 {
		command.Argv = []string{"/bin/sh", "-c", `exec "$SHELL"`}
	}
	if term := os.Getenv("TERM"); term != "" && console.IsTerminal(con.Out) {
		command.Env = []string{"TERM=" + term}
	}
	return session.Exec(ctx, conn, command, con)
}

// dispatchQuickly serves `exec --in RUN -- COMMAND` for a run on this node, which scripts and editors may call many times.
// The grammar, the agents and the host's facts would take longer to load than all the rest. Anything else, and any obstacle, goes to dispatch.
func dispatchQuickly(ctx context.Context, args []string, con console.Console) (int, error) {
	if len(args) > 4 && filepath.Base(args[0]) == programName && args[1] == "exec" && args[2] == "--in" && args[3] != "" && args[4] == "--" {
		if run := findRunQuickly(args[3]); run != nil {
			if conn, _, err := (control.Client{}).Ask(ctx, run, control.Request{Action: control.Exec}, untilStarted); err == nil {
				return execThrough(ctx, conn, args[5:], con)
			}
		}
	}
	return dispatch(ctx, args, con)
}

func findRunQuickly(word string) *runs.Run {
	dirs, err := config.FindDirs()
	if err != nil {
		return nil
	}
	cfg, err := config.Load(dirs, config.Settings{}, "", func(string) error { return nil })
	if err != nil || !cfg.HasUsersDataDir() {
		return nil
	}
	return runs.In(cfg.DataDir).FindLive(projectOf(cfg), word)
}
