package main

import (
	"cmp"
	"fmt"
	"syscall"
	"time"

	"github.com/agent-container/agent-container/internal/control"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/runs"
)

type stopCmd struct {
	Name string `arg:"" optional:"" name:"run" help:"A name, or the start of an id; by default the only live run, else the latest."`
}

func (c *stopCmd) Run(a *app) error {
	run, err := a.findRun(c.Name)
	if err != nil {
		return err
	}
	wasLive := run.IsLive()
	if wasLive && run.SubmittedBy == "" { // first, so that it submits no more
		if err = a.askToStop(run); err == nil {
			err = a.awaitEnd(run)
		}
	}
	jobs, jobsErr := launch.StopJobs(a.ctx, run.approved.Programs(), run.Run)
	if jobs > 0 {
		a.console.Say("cancelled %d Slurm job(s)", jobs)
	}
	if err = cmp.Or(err, jobsErr); err != nil || run.SubmittedBy != "" && wasLive {
		return err
	}
	if !wasLive {
		return a.printEnd(run.Run, a.console.Err, "; it had ended already")
	}
	return a.printEnd(run.Run, a.console.Err, "; it was stopped")
}

// askToStop signals a launcher on this node that has no socket to ask: one that is suspended, or still waits for Slurm.
func (a *app) askToStop(run foundRun) error {
	owner := run.Owner()
	err := fmt.Errorf("run %s has not started, and waits in %s; run this command there, or cancel its job with `scancel`", run.label(), owner)
	if run.Status == runs.Running {
		conn, _, askErr := run.client.Ask(a.ctx, run.Run, control.Request{Action: control.Stop}, 3*time.Second)
		if err = askErr; err == nil {
			return conn.Close()
		}
	}
	switch {
	case !run.Reload().IsLive():
		return nil
	case owner.Liveness() != host.Alive || run.Batch != "": // a batch's launcher has other tasks too
		return err
	}
	return cmp.Or(syscall.Kill(owner.PID(), syscall.SIGTERM), syscall.Kill(owner.PID(), syscall.SIGCONT))
}
