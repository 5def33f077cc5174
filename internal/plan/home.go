package plan

import (
	"maps"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/paths"
)

// planHome mounts the persistent home, and the agent with all that belongs to it.
func (p *planner) planHome() error {
	if p.Home = p.Config.ContainerHome; p.Home == "same" {
		p.Home = p.Config.Dirs.Home
	}
	if p.Task.HomeOnly {
		p.Workdir = p.Home
	}
	p.addHomeDir(p.home, p.Home, "the agent's home")
	for _, entry := range p.auth {
		p.add(backend.Mount{Source: entry.resolved, Target: filepath.Join(p.Home, entry.target), ReadOnly: true, Reason: entry.setting})
	}
	p.command.Append["PATH"] = filepath.Join(p.Home, ".local/bin")

	agent := p.Agent
	if agent == nil {
		return nil
	}
	p.addOwn(backend.Mount{Source: agentSource, Target: InsideAgent, ReadOnly: true, Reason: agent.Title})
	p.command.prepend("PATH", InsideAgent+"/bin")
	if p.state.resolved != "" {
		p.addHomeDir(p.state, filepath.Join(p.Home, agent.State), p.state.setting)
	} else {
		p.MountPoints = append(p.MountPoints, MountPoint{Root: p.home.resolved, Name: agent.State, IsDir: true, Keep: true})
	}
	for name, value := range agent.Env {
		p.command.set(name, template(value))
	}
	p.seed(agent.Seeds)

	if root, _ := p.inHome(p.Request, agent.State); len(agent.LocalEnv) > 0 && p.Host.OnNetwork(root) {
		local := filepath.Join(p.Host.Local, "databases", paths.Digest(root))
		p.Dirs = append(p.Dirs, local)
		p.addOwn(backend.Mount{Source: local, Target: insideLocal, Reason: "databases, which are unsafe on " + p.Host.Filesystem(root)})
		for name, value := range agent.LocalEnv {
			p.command.set(name, template(value))
		}
	}
	return nil
}

func (p *planner) addHomeDir(dir listed, target, reason string) {
	p.Dirs = append(p.Dirs, dir.resolved)
	p.views = append(p.views, view{Mount: backend.Mount{Source: dir.resolved, Target: target, Reason: reason}, isHome: true})
}

// sharesHostState reports whether the agent's folder is the one that it uses on the host too.
func (p *planner) sharesHostState() bool {
	return p.state.resolved != "" && p.state.resolved == p.seen.Real(filepath.Join(p.Config.Dirs.Home, p.Agent.State))
}

// seed pre-answers first-run questions. The host's own settings are not ours to make.
func (p *planner) seed(files map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		root, rest := p.inHome(p.Request, name)
		if !p.sharesHostState() || !slices.Contains(p.Agent.StateProtect, rest) {
			p.Seeds = append(p.Seeds, Seed{Root: root, Name: rest, Content: files[name]})
		}
	}
}
