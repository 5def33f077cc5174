// Package launch carries a run from its settings to its exit report:
// plan, approve, save, prepare, run.
package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/backend/docker"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/session"
	"github.com/agent-container/agent-container/vendors"
)

// Launcher holds what the steps of an invocation share.
type Launcher struct {
	Config  *config.Config
	Catalog vendors.Catalog
	Console console.Console
	Host    plan.Host
	Cache   cache.Cache
	// Engine is set by ChooseEngine.
	Engine Engine
	// DryRun keeps the launcher from writing anything unasked.
	DryRun bool

	guest string
}

// New inspects the host.
func New(cfg *config.Config, catalog vendors.Catalog, con console.Console) *Launcher {
	host := plan.InspectHost(cfg.Dirs, docker.Sockets())
	if bundle := host.CABundle(); bundle != "" {
		_ = os.Setenv("SSL_CERT_FILE", bundle) // our own connections trust it too
	}
	return &Launcher{
		Config: cfg, Catalog: catalog, Console: con, Host: host,
		Cache: cache.Cache{Dir: paths.Real(cfg.CacheDir), Console: con},
	}
}

// Sandbox is a planned run.
type Sandbox struct {
	*plan.Plan
	Request plan.Request
	Reach   *plan.Reach
}

// Request starts a request for this launcher's settings and host.
func (l *Launcher) Request(agent *vendors.Agent, task plan.Task) plan.Request {
	return plan.Request{Config: l.Config, Catalog: l.Catalog, Host: l.Host, Agent: agent, Task: task, Remember: !l.DryRun}
}

// Survey resolves the request's paths. From then on this process finds no program where an agent can write.
func (l *Launcher) Survey(request plan.Request) (*plan.Reach, error) {
	if err := l.checkLocal(); err != nil {
		return nil, err
	}
	reach, err := plan.Survey(request)
	if err != nil {
		return nil, err
	}
	for name, safe := range reach.SafePath {
		if os.Getenv(name) != "" {
			_ = os.Setenv(name, safe)
		}
	}
	return reach, nil
}

// Plan plans a request whose settings need no approval any more.
func (l *Launcher) Plan(request plan.Request) (*Sandbox, error) {
	reach, err := l.Survey(request)
	if err != nil {
		return nil, err
	}
	return build(request, reach)
}

func build(request plan.Request, reach *plan.Reach) (*Sandbox, error) {
	p, err := plan.Build(request, reach)
	return &Sandbox{Plan: p, Request: request, Reach: reach}, err
}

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
	run := &session.Session{Plan: p, Start: l.Engine.Start, Streams: streams, Foreground: foreground}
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

// Errand runs the launcher's own work in a sandbox, and fails with the end of its output.
func (l *Launcher) Errand(ctx context.Context, start backend.Starter, image string, errand plan.Errand) (output string, err error) {
	p, err := plan.BuildErrand(l.Config, l.Host, errand)
	if err != nil {
		return "", err
	}
	var said tail
	run := &session.Session{Plan: p, Start: start, Streams: console.Console{Out: &said, Err: &said}}
	code, err := l.runSession(ctx, run, Assets{Image: image}, nil)
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case err == nil && code != 0:
		err = session.ExitError{Code: code, Text: fmt.Sprintf("exit status %d\n%s", code, said.String())}
	}
	return said.String(), err
}

// ExplainData names the flag that moves the data directory, if err says that it is full.
func (l *Launcher) ExplainData(err error) error {
	return cache.ExplainFull(err, l.Config.DataDir, "--data-dir")
}
