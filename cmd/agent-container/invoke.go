package main

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/dryrun"
	"github.com/agent-container/agent-container/internal/engine"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/sandbox"
	"github.com/agent-container/agent-container/internal/spec"
)

// invocation is one use of the run, exec or login command.
type invocation struct {
	request plan.Request
	// output is pretty or json if the agent is asked for events.
	output string
	// savesFirstRun writes the project file if there is none.
	savesFirstRun bool
}

// invoke carries an invocation through, with the flags that run, exec and login share.
func (a *app) invoke(inv invocation) error {
	request := inv.request
	request.Task.Args, request.Elsewhere = a.rest, a.Slurm
	if a.Copy {
		request.Copy = plan.UnmadeCopy
	}
	switch {
	case a.JSON && !a.DryRun:
		return errors.New("--json goes with --dry-run; for an agent's events as JSON, use --output json")
	case a.PrintConfig && a.WriteConfig:
		return errors.New("--print-config only prints; to save without running, use --write-config --dry-run")
	case a.PrintConfig:
		_, err := fmt.Fprint(a.console.Out, request.Config.Print())
		return err
	}
	if a.WriteConfig {
		if err := a.writeConfig(request); err != nil {
			return err
		}
	}
	if a.DryRun {
		return a.dryRun(request, func(guest string, _ host.Programs) []string {
			specPath := filepath.Join(runs.In(request.Config.DataDir).Dir, "ID", "spec.json")
			return launch.SrunCommand(request.Config, request.Task, a.console, guest, specPath)
		})
	}

	approved, err := a.approve(request)
	if err != nil {
		return err
	}
	p, err := approved.Plan()
	if err != nil {
		return err
	}
	if cfg := approved.Config(); a.Name != "" {
		if err := runs.In(cfg.DataDir).CheckName(a.Name, projectOf(cfg)); err != nil {
			return err
		}
	}
	if p.NeedsTerminal && !a.Detach && (!console.IsTerminal(a.console.In) || !console.IsTerminal(a.console.Out)) {
		return fmt.Errorf("%s's TUI needs a terminal; run it in one, add --detach, or give a prompt with -p to run it headless", request.Agent.Name)
	}
	ready, err := prepare.Run(a.ctx, approved, a.console)
	if err != nil {
		return err
	}
	ready.Spec.Output = inv.output
	if a.Copy {
		ready.Spec.Copy = &spec.Copy{}
	}
	if inv.savesFirstRun && p.Writable && !a.Copy {
		appeared := approved.SaveFirstRun(a.ctx, ready.Runtime.Engine.OwnFlags(request.Config.Flags), a.console)
		if appeared { // and has to be protected
			ready.Approved = approved.Afresh()
		}
	}
	a.exit, err = launch.Start(a.ctx, ready, launch.Options{Name: a.Name, Slurm: a.Slurm, Detach: a.Detach}, a.console)
	return err
}

// approve has a run approved, and ends the runs that were killed before it.
func (a *app) approve(request plan.Request) (*approval.Approved, error) {
	approved, err := approval.Approve(a.ctx, request, a.console)
	if err != nil {
		return nil, err
	}
	if a.finishKilledRuns(approved) { // their checks may have moved files that the plan names
		approved = approved.Afresh()
	}
	a.tellUnseenReports(approved)
	return approved, nil
}

// preview reviews a request and picks its engine, with no approval.
func (a *app) preview(request plan.Request) (review approval.Review, chosen engine.Preview, options backend.Options, err error) {
	if review, err = approval.Inspect(request); err != nil {
		return review, chosen, options, err
	}
	options = engine.Options(request.Config, request.Host, review.Paths.Programs, a.console)
	options.Remember = request.Remember
	chosen, err = engine.ChoosePreview(a.ctx, request.Config.Settings, options)
	return review, chosen, options, err
}

// writeConfig saves every setting that was given by flag. Raw options are saved for the chosen engine only.
func (a *app) writeConfig(request plan.Request) error {
	review, chosen, _, err := a.preview(request)
	if err != nil {
		return err
	}
	return approval.WriteConfig(review, chosen.OwnFlags(request.Config.Flags), a.console)
}

// dryRun prints the plan. Under --slurm, slurmCommand says how it would be submitted.
func (a *app) dryRun(request plan.Request, slurmCommand func(guest string, programs host.Programs) []string) error {
	review, chosen, options, err := a.preview(request)
	if err != nil {
		return err
	}
	description := dryrun.Describe(review, chosen, options)
	if a.Slurm {
		description.SlurmCommand = slurmCommand(sandbox.GuestPath(options.Cache, options.Host), options.Programs)
	}
	return description.Write(a.console.Out, a.JSON)
}
