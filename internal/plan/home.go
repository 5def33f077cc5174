package plan

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/homes"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/vendors"
)

// agentHome is the agent's persistent home.
type agentHome struct {
	dir listedPath
	// state is the agent's own folder if that is kept apart, and else zero. stateName is its name in the home.
	state     listedPath
	stateName string
	// sharesHostState is set if state is the folder that the agent uses on the host too.
	sharesHostState bool
	// auth are the credentials to show in the home.
	auth   listedPaths
	inside string
	// own is the home as the store knows it, and login is nil unless it shares one with other projects.
	own   homes.Home
	login *homes.Login
	// old is the home that this one is about to be made from, if any.
	old string
}

func resolveHome(cfg *config.Config, agent *vendors.Agent, own homes.Home, links paths.Links) (agentHome, error) {
	home, name := agentHome{inside: cfg.ContainerHome, own: own}, ""
	if home.inside == "same" {
		home.inside = cfg.Dirs.Home
	}
	if agent != nil {
		name, home.stateName = agent.Name, filepath.Clean(agent.State)
		if cfg.AgentStateDir != "" {
			home.state = resolvePath("agent_state_dir", cfg.AgentStateDir, links)
		}
	}
	dir := cmp.Or(cfg.ToolStateDir, own.Store.Shared(cfg.WorkspaceName, name))
	if own.IsOwn {
		dir = own.Dir()
	}
	home.dir = resolvePath("tool_state_dir", dir, links)
	if own.AwaitsUpgrade() {
		home.old = links.Real(own.Old())
	}
	for _, path := range cfg.AuthPaths {
		entry := resolvePath("auth_paths", path, links)
		entry.readOnly, entry.target = true, filepath.Join(".agent-auth", filepath.Base(path))
		for _, userHome := range []string{links.Real(cfg.Dirs.Home), cfg.Dirs.Home} {
			if paths.Within(path, userHome) {
				entry.target = paths.Rel(path, userHome)
			}
		}
		switch {
		case entry.target == home.stateName && home.state.resolved == "":
			entry.readOnly = false // the agent cannot work with its own folder read-only
			home.state = entry
		case entry.target == home.stateName && home.state.resolved == entry.resolved:
		case agent != nil && agent.Login.File != "" && entry.target == filepath.Join(agent.State, agent.Login.File):
			return home, fmt.Errorf("auth_paths: %s could not save a refreshed login to %s, which would sign you out; share its folder with --agent-state-dir ~/%s",
				agent.Name, path, agent.State)
		default:
			home.auth = append(home.auth, entry)
		}
	}
	home.sharesHostState = home.state.resolved != "" && home.state.resolved == links.Real(filepath.Join(cfg.Dirs.Home, home.stateName))
	if home.state.resolved == "" {
		home.login = own.Login()
	}
	return home, nil
}

func (h agentHome) signedIn(agent *vendors.Agent) bool {
	if h.login != nil {
		return h.login.SignedIn()
	}
	return agent.SignedIn(h.hostPath(agent.State))
}

// content is hostPath for what is read before the home is made.
func (h agentHome) content(name string) string {
	if root, rest := h.locate(name); root == h.dir.resolved && h.old != "" {
		return filepath.Join(h.old, rest)
	}
	return h.hostPath(name)
}

// locate returns the host directory that holds a name in the home, and its name there.
func (h agentHome) locate(name string) (root, rest string) {
	if h.state.resolved != "" && paths.Within(name, h.stateName) {
		return h.state.resolved, paths.Rel(name, h.stateName)
	}
	return h.dir.resolved, name
}

// hostPath is where a name in the home lies on the host.
func (h agentHome) hostPath(name string) string {
	root, rest := h.locate(name)
	return filepath.Join(root, rest)
}

// holds reports whether a host path is part of the home.
func (h agentHome) holds(path string) bool {
	return paths.Within(path, h.dir.resolved) || paths.Within(path, h.state.resolved)
}

// seeds answers first-run questions in advance, but never in settings that the host uses too.
func (h agentHome) seeds(agent *vendors.Agent, files map[string]string) (seeds []Seed) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		root, rest := h.locate(name)
		if !h.sharesHostState || !slices.Contains(agent.StateProtect, rest) {
			seeds = append(seeds, Seed{Root: root, Name: rest, Content: files[name]})
		}
	}
	return seeds
}

// planHome mounts the persistent home, and the agent with all that belongs to it.
func planHome(request Request, home agentHome, links paths.Links) (out additions) {
	mountDir := func(dir listedPath, target, reason string) {
		out.dirs = append(out.dirs, dir.resolved)
		out.views = append(out.views, view{Mount: backend.Mount{Source: dir.resolved, Target: target, Reason: reason}, kind: homeView})
	}
	mountDir(home.dir, home.inside, "the agent's home")
	if home.login != nil { // so that it counts as in use
		out.dirs = append(out.dirs, links.Real(home.login.Dir))
	}
	for _, entry := range home.auth {
		if !request.Task.HomeOnly && overlapsGuidance(request.Agent, entry.target) {
			continue // planSetup shows it beside ours
		}
		out.mount(backend.Mount{Source: entry.resolved, Target: filepath.Join(home.inside, entry.target), ReadOnly: true, Reason: entry.setting})
	}

	agent := request.Agent
	if agent == nil {
		return out
	}
	out.mountOwn(backend.Mount{Source: agentSource, Target: InsideAgent, ReadOnly: true, Reason: agent.Title})
	out.searchFirst("PATH", InsideAgent+"/bin")
	if home.state.resolved != "" {
		mountDir(home.state, filepath.Join(home.inside, agent.State), home.state.setting)
	} else {
		out.mountPoints = append(out.mountPoints, MountPoint{Root: home.dir.resolved, Name: agent.State, IsDir: true, Keep: true})
	}
	for name, value := range agent.Env {
		out.set(name, template(value))
	}
	out.seeds = home.seeds(agent, agent.Seeds)

	if root, _ := home.locate(agent.State); len(agent.LocalEnv) > 0 && request.Host.OnNetwork(root) {
		local := filepath.Join(request.Host.Local, "databases", paths.Digest(root))
		out.dirs = append(out.dirs, local)
		out.mountOwn(backend.Mount{Source: local, Target: insideLocal, Reason: "databases, which are unsafe on " + request.Host.Filesystem(root)})
		for name, value := range agent.LocalEnv {
			out.set(name, template(value))
		}
	}
	return out
}
