package launch

import (
	"cmp"
	"path/filepath"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/vendors"
)

// AgentState is what the agents command shows. Version and Login are empty if there is none.
type AgentState struct {
	Name    string `json:"name"`
	Title   string `json:"title"`
	Version string `json:"version"`
	Login   string `json:"login"`
}

// Describe says whether an agent is installed, and how it would sign in.
func (l *Launcher) Describe(agent *vendors.Agent) AgentState {
	state := AgentState{Name: agent.Name, Title: agent.Title}
	if dir, installed := l.Cache.Lookup(AgentKey(agent)); installed {
		state.Version = cache.Version(dir)
	}
	cfg := l.Config.ForAgent(agent.Name)
	if agent.SignedIn(cmp.Or(cfg.AgentStateDir, filepath.Join(plan.HomeDir(cfg, agent.Name), agent.State))) {
		state.Login = "signed in"
	}
	for _, key := range agent.Keys {
		if state.Login == "" && l.Host.Env[key.Name] != "" && cfg.Keys != "none" && (key.Header != "" || cfg.Keys == "inside") {
			state.Login = "key in " + key.Name
		}
	}
	return state
}
