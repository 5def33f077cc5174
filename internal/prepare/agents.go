package prepare

import (
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/engine"
	"github.com/agent-container/agent-container/internal/host"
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
func Describe(agent *vendors.Agent, cfg *config.Config, facts host.Facts) AgentState {
	state := AgentState{Name: agent.Name, Title: agent.Title}
	if dir, installed := engine.Cache(cfg, console.Console{}).Lookup(AgentKey(agent)); installed {
		state.Version = cache.Version(dir)
	}
	cfg = cfg.ForAgent(agent.Name)
	if plan.SignedIn(cfg, agent) {
		state.Login = "signed in"
	}
	for _, key := range agent.Keys {
		if state.Login == "" && facts.Env[key.Name] != "" && cfg.Keys != config.KeysNone && (key.Header != "" || cfg.Keys == config.KeysInside) {
			state.Login = "key in " + key.Name
		}
	}
	return state
}
