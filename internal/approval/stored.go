package approval

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/vendors"
)

// carriedPrefix marks the environment variables that hold the values of env_vars, so that no file has to.
const carriedPrefix = "AGENT_CONTAINER_CARRIED_"

// Stored is an approval as data, so that a run can start later, on another node, with nothing asked. It holds no secret.
type Stored struct {
	Config *config.Config `json:"config"`
	// Carried names the variables whose values were given outright.
	Carried []string `json:"carried"`
	// Search is PATH and LD_LIBRARY_PATH as the user had them, which inherit_tools needs.
	Search map[string]string `json:"search"`
	// Fingerprint and Escapes are what the settings' paths led to when they were approved.
	Fingerprint string         `json:"fingerprint"`
	Escapes     []config.Grant `json:"escapes"`
}

// Store returns the approval as data, with the engine fixed.
func (a *Approved) Store(engine string) Stored {
	cfg := *a.Config()
	cfg.Engine, cfg.EnvVars = engine, nil
	stored := Stored{Config: &cfg, Search: map[string]string{}, Fingerprint: a.paths.Fingerprint, Escapes: a.paths.Escapes}
	for _, variable := range a.Config().EnvVars {
		if name, _, given := strings.Cut(variable, "="); given {
			stored.Carried = append(stored.Carried, name)
		} else {
			cfg.EnvVars = append(cfg.EnvVars, name)
		}
	}
	for _, name := range host.SearchPaths {
		if value, set := a.Host().Env[name]; set {
			stored.Search[name] = value
		}
	}
	return stored
}

// Carried holds the values that Store leaves out. Whoever calls Restore needs them in its environment.
func (a *Approved) Carried() map[string]string {
	carried := map[string]string{}
	for _, variable := range a.Config().EnvVars {
		if name, value, given := strings.Cut(variable, "="); given {
			carried[carriedPrefix+name] = value
		}
	}
	return carried
}

// Variables returns env_vars, with the carried values taken from facts.
func (s Stored) Variables(facts host.Facts) ([]string, error) {
	variables := slices.Clone(s.Config.EnvVars)
	for _, name := range s.Carried {
		value, set := facts.Env[carriedPrefix+name]
		if !set {
			value, set = facts.Env[name]
		}
		if !set {
			return nil, fmt.Errorf("the value of %s was not stored, since it may be a secret; export it and try again", name)
		}
		variables = append(variables, name+"="+value)
	}
	return variables, nil
}

// Restore approves a task again, unless a path has come to lead somewhere else. agent may be empty.
func (s Stored) Restore(facts host.Facts, agent string, task plan.Task) (*Approved, error) {
	cfg, err := s.Config.UnderCurrentSite(config.FindSiteFiles())
	if err != nil {
		return nil, err
	}
	request := plan.Request{Config: cfg, Host: facts.With(s.Search), Task: task, Remember: true}
	if request.Config.EnvVars, err = s.Variables(facts); err != nil {
		return nil, err
	}
	if request.Catalog, err = vendors.Load(s.Config.Dirs.Config); err != nil {
		return nil, err
	}
	if agent != "" {
		if request.Agent, err = request.Catalog.Get(agent); err != nil {
			return nil, err
		}
	}
	resolved, err := resolve(request)
	if err != nil {
		return nil, err
	}
	if resolved.Fingerprint != s.Fingerprint || slices.ContainsFunc(resolved.Escapes, func(g config.Grant) bool { return !slices.Contains(s.Escapes, g) }) {
		return nil, errors.New("a listed path leads somewhere else than when the job was submitted; check its links, and submit again")
	}
	return &Approved{request: request, paths: resolved}, nil
}
