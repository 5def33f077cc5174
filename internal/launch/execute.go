package launch

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/session"
)

// Assets are the prepared image and agent.
type Assets struct {
	Image string `json:"image"`
	Agent string `json:"agent"`
}

// Execute runs a sandbox, and reports what the agent left behind. streams are the command's.
func (l *Launcher) Execute(ctx context.Context, sandbox *Sandbox, assets Assets, streams console.Console, foreground bool) (int, error) {
	p := sandbox.Plan
	for _, dir := range p.Dirs {
		if err := makePrivate(dir); err != nil {
			return 0, l.ExplainData(err)
		}
	}
	checks, err := audit.Begin(p.Git, p.Watches)
	if err != nil {
		return 0, err
	}
	start := func(ctx context.Context, spec backend.Spec) (backend.Container, error) {
		defer checks.Wait()
		return l.Engine.Start(ctx, spec)
	}
	run := &session.Session{Plan: p, Start: start, Streams: streams, Foreground: foreground}
	code, err := l.runSession(ctx, run, assets, l.Engine.rawArgs(l.Config))
	l.report(checks.End(), run.Gateway)
	return code, err
}

// runSession lays out what the plan needs on disk, runs it, and cleans up.
func (l *Launcher) runSession(ctx context.Context, run *session.Session, assets Assets, rawArgs []string) (int, error) {
	guest, err := l.prepareGuest(ctx)
	if err != nil {
		return 0, err
	}
	scratch, err := l.newScratch()
	if err != nil {
		return 0, err
	}
	defer scratch.remove()
	l.Cache.Lease(scratch.name(), append([]string{guest, assets.Image, assets.Agent}, run.Plan.Dirs...)...)
	prepared := plan.Prepared{Image: assets.Image, Guest: guest, Agent: assets.Agent, Scratch: scratch.dir}
	if err := l.layOut(run.Plan, prepared, scratch); err != nil {
		return 0, err
	}

	run.Spec, run.Console = run.Plan.Spec(prepared), l.Console
	run.Spec.RawArgs, run.Spec.Abandoned = rawArgs, scratch.abandoned
	logPath := ""
	if !run.Plan.Policy.Any {
		logPath = gateway.LogPath(filepath.Join(l.Config.DataDir, "logs"), scratch.name())
	}
	run.Gateway = gateway.New(run.Plan.Policy, gateway.HostNetwork(), logPath)
	code, err := run.Run(ctx)
	if _, failed := errors.AsType[session.EngineError](err); failed {
		l.backendOptions().Forget()
	}
	return code, err
}
