package launch

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/privategit"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/sandbox"
	"github.com/agent-container/agent-container/internal/session"
)

// ErrTimeout means that the command or its check ran past Spec.Timeout.
var ErrTimeout = errors.New("it ran past its timeout")

// execution is one run under way: its command, and then its check.
type execution struct {
	ready    prepare.Ready
	record   *runs.Run
	terminal *console.Console // nil if nobody attends
	console  console.Console
	watchdog *watchdog
	control  *controller
	// copy is nil for a run in place. Until saved is set, what is in it is the agent's work.
	copy   *runCopy
	saved  bool
	report []string
}

func (e *execution) run(ctx context.Context) (err error) {
	if e.ready.Spec.Copy != nil {
		defer e.closeCopy()
		if e.copy, err = checkOut(ctx, e.ready, e.record); err != nil {
			return err
		}
	}
	err = e.step(ctx, e.ready.Approved, func(code int) { e.record.ExitCode = &code })
	if e.copy != nil { // however it ended, and before the check, whose build products are no part of the work
		report, unsaved := saveWork(e.copy.Copy, e.copy.place, e.record, e.copy.mountPoints)
		e.report, e.saved, err = append(e.report, report...), true, cmp.Or(err, e.ready.Runtime.ExplainData(unsaved))
	}
	check := e.ready.Spec.Check
	if err != nil || ctx.Err() != nil || *e.record.ExitCode != 0 || check == "" {
		return err
	}
	e.console.Say("check: %s", check)
	if e.copy != nil {
		e.copy.goOnFrom(e.record)
	}
	return e.step(ctx, e.ready.Approved.For(plan.Task{Exec: true, Args: []string{"/bin/sh", "-c", check}}), func(code int) {
		e.record.CheckExitCode = &code
		e.console.Say("the check exited with %d", code)
	})
}

// step runs one sandbox, and calls exited if its command came to an end.
func (e *execution) step(ctx context.Context, approved *approval.Approved, exited func(code int)) error {
	checks := &checks{}
	defer checks.close()
	err := e.try(ctx, approved, checks, exited)
	if errors.Is(err, sandbox.ErrNoOverlay) && !e.saved { // by the time of the check, the overlays hold work
		if err := e.copy.CopyInstead(ctx); err != nil {
			return e.copy.place.explain(e.ready, err)
		}
		err = e.try(ctx, approved, checks, exited)
	}
	return err
}

// try runs a sandbox, and a second one in its place if the walk finds repositories that the first one's plan lacks.
func (e *execution) try(ctx context.Context, approved *approval.Approved, checks *checks, exited func(code int)) error {
	err := e.tryPlan(ctx, approved, checks, exited)
	if errors.Is(err, errMoreRepositories) {
		return e.tryPlan(ctx, approved, checks, exited)
	}
	return err
}

func (e *execution) tryPlan(ctx context.Context, approved *approval.Approved, checks *checks, exited func(code int)) error {
	if checks.found != nil {
		approved = approved.Knowing(checks.found)
	}
	var overlays []backend.Overlay
	if e.copy != nil {
		var made plan.Copy
		made, overlays = e.copy.forPlan()
		approved = approved.InCopy(made)
	}
	p, err := approved.Plan()
	if err != nil {
		return err
	}
	needed := newRecovery(e.ready, p)
	if e.copy != nil {
		needed.Copy = string(e.copy.place)
	}
	if e.copy != nil && !e.saved {
		e.copy.noteMountPoints(p)
		needed.Unsaved, needed.MountPoints = true, e.copy.mountPoints
		defer e.copy.saveOften(e.console)()
	}
	if timeout := e.ready.Spec.Timeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, ErrTimeout)
		defer cancel()
	}

	if err := checks.use(ctx, p, e.console); err != nil {
		return err
	}

	streams := connect(approved, e.ready.Spec.Output, p, e.record, e.terminal)
	streams.Overlays, streams.Notices = overlays, checks.notices
	streams.Git = privategit.Places{Run: e.record.ID}
	if !e.saved { // what a check commits is no part of the work
		streams.Git.Saved = e.record.GitDir()
	}
	if e.copy != nil {
		streams.Git.From = e.copy.gitFrom
	}
	streams.Starting = func(scratch string) error {
		needed.Scratch = scratch
		return e.starting(ctx, p, checks, needed)
	}
	live := &liveSandbox{}
	streams.Adjust = func(run *session.Session) {
		run.Spec.Labels = map[string]string{"agent-container.run": e.record.ID, "agent-container.project": string(cmp.Or(e.record.Workspace, e.record.Cwd))}
		streams.adjust(run)
		live = e.control.follow(run, streams)
	}
	jobsReport := e.serveJobs(ctx, p, &streams.Attachment)
	outcome, err := e.ready.Runtime.Run(ctx, p, e.ready.Spec.Assets, streams.Attachment)
	outcome.BlockedHosts = live.stillBlocked(outcome.BlockedHosts)
	e.report = slices.Concat(e.report, e.ended(ctx, p, checks), exitReport(outcome), jobsReport())
	ended := err == nil
	if ended {
		outcome.ExitCode, err = streams.finish(outcome.ExitCode)
	}
	if unstored := streams.close(); unstored != nil {
		e.console.Say("%v", e.ready.Runtime.ExplainData(unstored))
	}
	if ended {
		exited(outcome.ExitCode)
	}
	if outcome.ExitCode != 0 && isHeadless(approved.Task()) {
		e.explainFailure(p, outcome)
	}
	if errors.Is(context.Cause(ctx), ErrTimeout) {
		return ErrTimeout
	}
	return err
}

// explainFailure names the likely cause when a headless agent has failed.
func (e *execution) explainFailure(p *plan.Plan, outcome sandbox.Outcome) {
	e.record.APIUnreachable = outcome.APIUnreachable
	if outcome.APIUnreachable {
		e.console.Say("the model's API could not be reached from %s; `agent-container doctor` checks the way there", e.record.Node)
	}
	if p.SignInHint != "" && (e.terminal != nil || e.record.Detached) { // only now, since some agents and providers need neither a login nor a key
		e.console.Say("%s", p.SignInHint)
	}
}

func (e *execution) closeCopy() {
	e.report = append(e.report, closeWork(e.record)...)
	if e.copy != nil && e.record.KeptCopy == "" {
		e.copy.place.remove()
	}
	_ = paths.RemoveTree(e.record.BaseDir())
}
