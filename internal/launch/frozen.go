package launch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/vendors"
)

// carriedPrefix marks the environment variables that hold the values of env_vars, so that no file has to.
const carriedPrefix = "AGENT_CONTAINER_CARRIED_"

// Frozen is approved settings, fit to be stored and run later on another node with nothing asked or fetched.
type Frozen struct {
	Config *config.Config `json:"config"`
	// Carried names the variables whose values were given outright.
	Carried []string `json:"carried"`
	// Search is PATH and LD_LIBRARY_PATH as the user had them, which inherit_tools needs.
	Search map[string]string `json:"search"`
	// Fingerprint and Escapes are what the settings' paths led to when they were approved.
	Fingerprint string         `json:"fingerprint"`
	Escapes     []config.Grant `json:"escapes"`
}

// Freeze fixes the settings and engine, and moves the values of variables into this process's environment.
func (l *Launcher) Freeze(sandboxes ...*Sandbox) Frozen {
	cfg := *l.Config
	cfg.Engine, cfg.EnvVars = l.Engine.Name, nil
	frozen := Frozen{Config: &cfg, Search: map[string]string{}}
	for _, variable := range l.Config.EnvVars {
		if name, value, given := strings.Cut(variable, "="); given {
			frozen.Carried = append(frozen.Carried, name)
			_ = os.Setenv(carriedPrefix+name, value)
		} else {
			cfg.EnvVars = append(cfg.EnvVars, name)
		}
	}
	for _, sandbox := range sandboxes {
		for _, name := range host.SearchPaths {
			if value, set := l.Host.Env[name]; set {
				frozen.Search[name] = value
			}
		}
		frozen.Fingerprint, frozen.Escapes = sandbox.Reach.Fingerprint, append(frozen.Escapes, sandbox.Reach.Escapes...)
	}
	return frozen
}

// Thaw returns a launcher for frozen settings.
func Thaw(frozen Frozen, con console.Console) (*Launcher, error) {
	cfg := *frozen.Config
	cfg.EnvVars = slices.Clone(cfg.EnvVars)
	for _, name := range frozen.Carried {
		value, set := os.LookupEnv(carriedPrefix + name)
		if !set {
			value, set = os.LookupEnv(name)
		}
		if !set {
			return nil, fmt.Errorf("the value of %s was not stored, since it may be a secret; export it and try again", name)
		}
		cfg.EnvVars = append(cfg.EnvVars, name+"="+value)
	}
	catalog, err := vendors.Load(cfg.Dirs.Config)
	l := New(&cfg, catalog, con)
	maps.Copy(l.Host.Env, frozen.Search)
	return l, err
}

// PlanFrozen plans a request, unless its paths or assets have changed since they were approved.
func (l *Launcher) PlanFrozen(ctx context.Context, frozen Frozen, request plan.Request, assets Assets) (*Sandbox, error) {
	reach, err := l.Survey(request)
	if err != nil {
		return nil, err
	}
	if reach.Fingerprint != frozen.Fingerprint || slices.ContainsFunc(reach.Escapes, func(g config.Grant) bool { return !slices.Contains(frozen.Escapes, g) }) {
		return nil, errors.New("a listed path leads somewhere else than when the job was submitted; check its links, and submit again")
	}
	for _, path := range []string{assets.Image, assets.Agent} {
		if filepath.IsAbs(path) && !paths.Exists(path) {
			return nil, fmt.Errorf("%s is not on this node; put --cache-dir on a shared filesystem, and submit again", path)
		}
	}
	if err := l.ChooseEngine(ctx); err != nil {
		return nil, err
	}
	return build(request, reach)
}

// job is one invocation on its way to a compute node.
type job struct {
	Frozen Frozen
	Agent  string
	Task   plan.Task
	Output string
	Assets Assets
}

// RunJob is the compute node's half of --slurm.
func RunJob(ctx context.Context, path string, con console.Console) (int, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return 0, fmt.Errorf("%w; put --data-dir on a filesystem that the compute nodes share", err)
	}
	var j job
	if err := json.Unmarshal(content, &j); err != nil {
		return 0, err
	}
	l, err := Thaw(j.Frozen, con)
	if err != nil {
		return 0, err
	}
	request := l.Request(nil, j.Task)
	if j.Agent != "" {
		if request.Agent, err = l.Catalog.Get(j.Agent); err != nil {
			return 0, err
		}
	}
	sandbox, err := l.PlanFrozen(ctx, j.Frozen, request, j.Assets)
	if err != nil {
		return 0, err
	}
	return l.Show(ctx, sandbox, j.Assets, j.Output)
}
