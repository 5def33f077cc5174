package main

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/runs"
)

type logsCmd struct {
	Name   string `arg:"" optional:"" name:"run" help:"A name, or the start of an id; by default the only live run, else the latest."`
	Follow bool   `short:"f" help:"Go on until the run ends."`
}

func (c *logsCmd) Run(a *app) error {
	approved, err := a.approvedSettingsQuietly()
	if err != nil {
		return err
	}
	defer a.tellUnseenReports(approved)
	run, err := runs.Find(a.storedRuns(approved.Config()), projectOf(approved.Config()), c.Name)
	if err != nil {
		return err
	}
	err = runs.Follow(a.ctx, run.OutputPath(), console.Harmless(a.console.Out), func() bool { return c.Follow && run.Reload().IsLive() })
	hasOutput := !errors.Is(err, fs.ErrNotExist)
	if err != nil && hasOutput {
		return quietIfUnread(err)
	}
	if c.Follow {
		a.finishKilledRuns(approved)
	}
	report, err := run.Reload().Report()
	if err != nil {
		return err
	}
	for _, message := range report {
		if _, err := fmt.Fprintln(a.console.Out, programName+":", console.Text(message)); err != nil {
			return quietIfUnread(err)
		}
	}
	state := run.Current()
	if run.HasEnded() {
		run.Close()
	}
	line := fmt.Sprintf("run %s: %s", state.ID, state.Outcome())
	if state.Error != "" {
		line += ": " + state.Error
	}
	if !hasOutput && len(report) == 0 {
		line += "; it has no report, and only a headless run's output is kept"
	}
	a.console.Say("%s", line)
	return nil
}

// quietIfUnread drops the error of output whose reader has left, as in `| head`.
func quietIfUnread(err error) error {
	if console.ReaderLeft(err) {
		return nil
	}
	return err
}
