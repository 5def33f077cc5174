package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/runs"
)

type logsCmd struct {
	Name   string `arg:"" optional:"" name:"run" help:"A name, or the start of an id; by default the only live run, else the latest."`
	Follow bool   `short:"f" help:"Go on until the run ends."`
}

func (c *logsCmd) Run(a *app) error {
	run, err := a.findRun(c.Name)
	if run.approved != nil {
		defer a.tellUnseenReports(run.approved)
	}
	if err != nil {
		return err
	}
	hasOutput, err := a.printOutput(a.ctx, run, c.Follow)
	if err == nil && c.Follow {
		err = a.awaitEnd(run)
	}
	if err == nil && run.Detached {
		_, _ = runs.CopyFrom(run.MessagesPath(), 0, console.Harmless(a.console.Err))
	}
	if err != nil {
		return quietIfUnread(err)
	}
	if !run.Reload().HasReport && !hasOutput {
		return a.printEnd(run.Run, a.console.Out, "; it has no report, and only a headless run's output is kept, or a detached one's")
	}
	return a.printEnd(run.Run, a.console.Out, "")
}

// printOutput goes on until the run ends, if it is to follow.
func (a *app) printOutput(ctx context.Context, run foundRun, follow bool) (hasOutput bool, err error) {
	settled := time.Now()
	err = runs.Follow(ctx, run.OutputPath(), console.Harmless(a.console.Out), func() bool {
		if time.Since(settled) > 10*time.Second && run.IsLeftToSlurm() {
			a.settleJobs(run.approved)
			settled = time.Now()
		}
		return follow && run.Reload().IsLive()
	})
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return true, err
}

// printEnd prints a run's exit report to out, which then counts as seen, and says how far the run got.
func (a *app) printEnd(run *runs.Run, out io.Writer, remark string) error {
	report, err := run.Report()
	if err != nil {
		return err
	}
	for _, message := range report {
		if _, err := fmt.Fprintln(out, programName+":", console.Text(message)); err != nil {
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
	a.console.Say("%s", line+remark)
	return nil
}

// quietIfUnread drops the error of output whose reader has left, as in `| head`.
func quietIfUnread(err error) error {
	if console.ReaderLeft(err) {
		return nil
	}
	return err
}
