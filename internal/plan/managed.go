package plan

import (
	"runtime"
	"slices"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/vendors"
)

// managedSource is the host's path for one of the organisation's folders.
func managedSource(managed vendors.Managed, i int) string {
	if runtime.GOOS == "darwin" && i == 0 && managed.MacOS != "" {
		return managed.MacOS
	}
	return managed.Dirs[i]
}

// showManaged keeps the organisation's settings on this host in force.
func (s *setupPlanner) showManaged() {
	managed := s.request.Agent.Managed
	for i, target := range managed.Dirs {
		source := managedSource(managed, i)
		switch {
		case !paths.IsDir(source):
		case slices.ContainsFunc(s.out.views, func(v view) bool { return paths.Within(v.Target, target) }):
			s.showEntries(source, target, managedReason, 0)
		default:
			s.out.mount(backend.Mount{Source: s.links.Real(source), Target: target, ReadOnly: true, Reason: managedReason})
		}
	}
}

const managedReason = "your organisation's settings for the agent"

// warnOfPolicy says that the broker keeps the agent from fetching its organisation's settings: on a home's first run,
// and on every run if the bare agent has been sent some.
func warnOfPolicy(request Request, home agentHome, key string) (out additions) {
	if key == "" || request.Task.Exec {
		return out
	}
	agent := request.Agent
	out.detail("policy", "not fetched from "+agent.Title+"'s server, since the key is brokered")
	hasPolicy := slices.ContainsFunc(agent.Managed.Fetched, func(name string) bool {
		table, _, _ := readTable(setupPath(request, name))
		return len(table) > 0
	})
	if hasPolicy || !paths.Exists(home.hostPath(agent.State)) {
		out.note("with %s brokered, %s cannot fetch settings that an organisation manages on its server; to keep them in force, "+
			"sign in and unset the key, or use --keys inside", key, agent.Name)
	}
	return out
}
