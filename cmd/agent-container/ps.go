package main

import (
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/control"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/runs"
)

type psCmd struct {
	All bool `short:"a" help:"List the runs of every project."`
}

func (c *psCmd) Run(a *app) error {
	const recent, recentJobs = 20, 5 // so that an agent's job array does not bury the user's own runs
	approved, err := a.approvedSettings()
	if err != nil {
		return err
	}
	project := projectOf(approved.Config())
	var shown []*runs.Run
	var ended, endedJobs, older int
	for _, run := range a.storedRuns(approved) {
		switch {
		case !c.All && !project.Has(run.State):
			continue
		case a.JSON || run.IsLive():
		case ended == recent || run.SubmittedBy != "" && endedJobs == recentJobs:
			older++
			continue
		case run.SubmittedBy != "":
			ended, endedJobs = ended+1, endedJobs+1
		default:
			ended++
		}
		shown = append(shown, run)
	}
	listed := make([]runs.Listed, len(shown))
	var asking errgroup.Group
	asking.SetLimit(32)
	for i, run := range shown {
		asking.Go(func() error {
			listed[i] = run.Listed(a.activityOf(run))
			return nil
		})
	}
	if _ = asking.Wait(); a.JSON {
		return console.JSON(a.console.Out, listed)
	}
	err = runs.WriteTable(a.console.Out, listed, c.All)
	if older > 0 {
		a.console.Say("%d older run(s) are not shown; --json lists them all", older)
	}
	return err
}

// activityOf asks a run on this node. For one in a job it reads the record, since a Slurm step for each look would load the controller.
func (a *app) activityOf(run *runs.Run) (activity runs.Activity) {
	if run.Control == nil || !run.IsLive() {
		return activity
	}
	if client := (control.Client{Host: a.host}); client.IsHere(run) { // with no programs, it cannot turn to srun
		if conn, reply, err := client.Ask(a.ctx, run, control.Request{Action: control.Status}, time.Second); err == nil {
			defer conn.Close()
			return reply.Activity
		}
	}
	if run.Job != "" {
		activity, _ = run.SavedActivity()
	}
	return activity
}

// storedRuns lists every run, newest first, and names the records that cannot be read.
func (a *app) storedRuns(approved *approval.Approved) []*runs.Run {
	a.settleJobs(approved)
	all, damaged := runs.In(approved.Config().DataDir).List()
	for _, record := range damaged {
		a.console.Say("%v", record)
	}
	return all
}

// settleJobs ends the records of an agent's jobs that have left Slurm's queue.
func (a *app) settleJobs(approved *approval.Approved) {
	if !a.DryRun {
		launch.SettleJobs(a.ctx, runs.In(approved.Config().DataDir), approved.Programs())
	}
}
