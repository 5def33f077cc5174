package plan

import (
	"path/filepath"

	"github.com/agent-container/agent-container/internal/paths"
)

// planTools makes room for what the agent installs, and brings what the user has. views are the run's other mounts.
func planTools(request Request, resolved *ResolvedPaths, views []view, links paths.Links) additions {
	var own additions
	own.searchFirst("PATH", filepath.Join(resolved.home.inside, ".local/bin"))
	return combine(own, inheritTools(request, resolved.agentWritten, visibleIn(views), links))
}
