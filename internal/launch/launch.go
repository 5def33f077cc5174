// Package launch carries a run from its settings to its exit report:
// plan, approve, save, prepare, run.
package launch

import (
	"os"

	"github.com/agent-container/agent-container/backend/docker"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/vendors"
)

// Launcher holds what the steps of an invocation share.
type Launcher struct {
	Config   *config.Config
	Catalog  vendors.Catalog
	Console  console.Console
	Host     host.Facts
	Cache    cache.Cache
	Programs host.Programs
	// Engine is set by ChooseEngine.
	Engine Engine
	// DryRun keeps the launcher from writing anything unasked.
	DryRun bool

	guest string
}

// New inspects the host.
func New(cfg *config.Config, catalog vendors.Catalog, con console.Console) *Launcher {
	facts := host.Inspect(cfg.Dirs, docker.Sockets())
	if bundle := facts.CABundle(); bundle != "" {
		_ = os.Setenv("SSL_CERT_FILE", bundle) // our own connections trust it too
	}
	return &Launcher{
		Config: cfg, Catalog: catalog, Console: con, Host: facts,
		Cache: cache.Cache{Dir: paths.Real(cfg.CacheDir), Console: con},
	}
}

// Sandbox is a planned run.
type Sandbox struct {
	*plan.Plan
	Request plan.Request
	Reach   *plan.ResolvedPaths
}

// Request starts a request for this launcher's settings and host.
func (l *Launcher) Request(agent *vendors.Agent, task plan.Task) plan.Request {
	return plan.Request{Config: l.Config, Catalog: l.Catalog, Host: l.Host, Agent: agent, Task: task, Remember: !l.DryRun}
}

// Survey resolves the request's paths. From then on this process finds no program where an agent can write.
func (l *Launcher) Survey(request plan.Request) (*plan.ResolvedPaths, error) {
	if err := l.checkLocal(); err != nil {
		return nil, err
	}
	reach, err := plan.ResolvePaths(request)
	if err != nil {
		return nil, err
	}
	l.Programs = reach.Programs
	for _, name := range host.SearchPaths {
		if os.Getenv(name) != "" {
			_ = os.Setenv(name, reach.Programs.Getenv(name))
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

func build(request plan.Request, reach *plan.ResolvedPaths) (*Sandbox, error) {
	p, err := plan.Build(request, reach)
	return &Sandbox{Plan: p, Request: request, Reach: reach}, err
}

// ExplainData names the flag that moves the data directory, if err says that it is full.
func (l *Launcher) ExplainData(err error) error {
	return cache.ExplainFull(err, l.Config.DataDir, "--data-dir")
}
