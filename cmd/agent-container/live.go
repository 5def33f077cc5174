package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/alecthomas/kong"

	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/control"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/runs"
)

// liveCommands act on a run while it goes on.
type liveCommands struct {
	Attach       attachCmd       `cmd:"" help:"Take the terminal of a detached run; Ctrl-\\ leaves it running."`
	Stop         stopCmd         `cmd:"" help:"End a live run."`
	Allow        allowCmd        `cmd:"" help:"Widen a live run by --allow-host, --publish or --host-port."`
	SuperviseRun superviseRunCmd `cmd:"" hidden:""`
	ConnectRun   connectRunCmd   `cmd:"" hidden:""`
}

// untilStarted is how long a request waits for the run's command, since an engine may take minutes to unpack an image.
const untilStarted = 10 * time.Minute

// superviseRunCmd is what --detach leaves running.
type superviseRunCmd struct {
	Dir    string `arg:""`
	Submit bool
}

func (c *superviseRunCmd) Run(a *app) error {
	return launch.Supervise(a.ctx, c.Dir, c.Submit, a.host, a.console)
}

// connectRunCmd is what srun runs beside a run in a job, so that a login node can reach it.
type connectRunCmd struct {
	Socket string `arg:""`
}

func (c *connectRunCmd) Run() error { return control.Bridge(c.Socket) }

// foundRun is a run, with the settings under which it was found.
type foundRun struct {
	*runs.Run
	approved *approval.Approved
	client   control.Client
}

// label is the run as the user knows it.
func (r foundRun) label() string { return cmp.Or(r.Name, r.ID) }

// findRun leaves it to the caller to show the reports that nobody has seen.
func (a *app) findRun(word string) (found foundRun, err error) {
	if found.approved, err = a.approvedSettingsQuietly(); err != nil {
		return found, err
	}
	cfg := found.approved.Config()
	found.client = control.Client{Host: a.host, Programs: found.approved.Programs()}
	if found.Run = runs.In(cfg.DataDir).FindLive(projectOf(cfg), word); found.Run == nil || found.IsLeftToSlurm() {
		found.Run, err = runs.Find(a.storedRuns(found.approved), projectOf(cfg), word)
	}
	return found, err
}

// awaitRunning waits for a run that is queued, and fails for one that has ended.
func (a *app) awaitRunning(run foundRun) error {
	if run.Status == runs.Queued && run.IsLive() {
		if run.IsLeftToSlurm() {
			return fmt.Errorf("run %s waits in Slurm's queue; try again once `agent-container ps` shows it running", run.label())
		}
		a.console.Say("waiting for run %s to start; Ctrl-C leaves it queued", run.label())
		if err := run.Await(a.ctx, func() bool { return run.Status != runs.Queued || !run.IsLive() }); err != nil {
			return err
		}
	}
	if !run.IsLive() {
		return fmt.Errorf("run %s has ended (%s); `agent-container logs %[1]s` shows what it left", run.label(), run.Current().Outcome())
	}
	return nil
}

// awaitEnd waits until a run's end is stored, and makes its exit checks if its launcher was killed.
func (a *app) awaitEnd(run foundRun) error {
	err := run.Await(a.ctx, func() bool { return !run.IsOwned() || run.HasEnded() && !run.Detached })
	if err == nil && !run.HasEnded() {
		a.finishKilledRuns(run.approved)
	}
	run.Reload()
	return err
}

// refuseSettings keeps a command for a live run from ignoring a flag that only a new run can honour.
func refuseSettings(parsed *kong.Context, command string, taken ...string) error {
	findsRun := []string{"data-dir", "cache-dir", "config", "workspace-root", "engine"}
	var refused []error
	for _, given := range parsed.Path {
		if flag := given.Flag; flag != nil && !slices.Contains(findsRun, flag.Name) && !slices.Contains(taken, flag.Name) {
			refused = append(refused, fmt.Errorf("%s takes no --%s, since the run has started; drop it, or start another run with it", command, flag.Name))
		}
	}
	return errors.Join(refused...)
}
