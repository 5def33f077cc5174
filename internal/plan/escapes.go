package plan

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
)

// findEscapes lists the paths that lead elsewhere through a link that an agent could have left.
// typed are those of them that were given by flag.
func findEscapes(request Request, resolved *ResolvedPaths, all listedPaths, links paths.Links) (escapes, typed []config.Grant) {
	cfg, agentWritten := request.Config, resolved.agentWritten
	// A link that stays among the directories listed outright shows nothing new.
	var readable, writable []string
	for _, entry := range slices.Concat(resolved.dirs, resolved.mounts) {
		if anyWithin(entry.links, agentWritten) {
			continue
		}
		readable = append(readable, entry.resolved)
		if !entry.readOnly {
			writable = append(writable, entry.resolved)
		}
	}
	// A clone's links are no more the user's than an agent's.
	skillRoots := slices.Concat(agentWritten, []string{resolved.workdir}, realPaths(cfg.Project.Settings.SkillDirs, links))
	flagged := flaggedPaths(cfg.Flags)
	for _, entry := range all {
		untrusted, shown := agentWritten, writable
		switch {
		case entry.setting == skillSetting:
			untrusted, shown = skillRoots, slices.Concat(readable, skillRoots)
		case entry.readOnly:
			shown = readable
		}
		if !anyWithin(entry.links, untrusted) || paths.WithinAny(entry.resolved, shown) {
			continue
		}
		text := fmt.Sprintf("follow a link from %s to %s, for %s", entry.spelled, entry.resolved, entry.setting)
		grant := config.LinkGrant(text, entry.resolved, entry.readOnly)
		escapes = append(escapes, grant)
		if slices.Contains(flagged, entry.spelled) || entry.setting == skillSetting && slices.Contains(flagged, filepath.Dir(entry.spelled)) {
			typed = append(typed, grant)
		}
	}
	return escapes, typed
}

func flaggedPaths(flags config.Settings) []string {
	return slices.Concat(flags.RWDirs, flags.RODirs, flags.SkillDirs, flags.AuthPaths, flags.EnvFiles, flags.Mounts.Sources(),
		[]string{flags.WorkspaceRoot, flags.Guidelines, flags.Image, flags.DataDir, flags.CacheDir, flags.ToolStateDir, flags.AgentStateDir})
}
