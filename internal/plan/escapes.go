package plan

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
)

// findEscapes lists what an agent could have changed so that a path leads further than the user meant.
// typed are those of them that were given by flag.
func findEscapes(request Request, resolved *ResolvedPaths, all listedPaths, links paths.Links) (escapes, typed []config.Grant) {
	cfg := request.Config
	scope := newLinkScope(request, resolved, links)
	flagged := flaggedPaths(cfg.Flags)
	for _, entry := range all {
		var grants []config.Grant
		// The project file's own env files are approved by where they lead and by what they import.
		isEnvFile := entry.setting == "env_files" && !slices.Contains(cfg.FromFiles().EnvFiles, entry.spelled)
		planted := scope.planted(entry)
		if planted && (isEnvFile || !scope.showsAlready(entry)) {
			text := fmt.Sprintf("follow a link from %s to %s, for %s", entry.spelled, entry.resolved, entry.setting)
			grants = append(grants, config.LinkGrant(text, entry.resolved, entry.readOnly))
		}
		if isEnvFile && paths.WithinAny(entry.resolved, resolved.agentWritten) {
			grants = append(grants, config.ImportGrants(entry.resolved)...)
		}
		escapes = append(escapes, grants...)
		if len(grants) > 0 && (slices.Contains(flagged, entry.spelled) || entry.setting == skillSetting && slices.Contains(flagged, filepath.Dir(entry.spelled))) {
			typed = append(typed, grants...)
		}
	}
	return escapes, typed
}

// linkScope is where links cannot be trusted, and where they may lead without approval.
type linkScope struct {
	agentWritten []string
	// skillRoots also holds a clone's folders, whose links are no more the user's than an agent's.
	skillRoots []string
	// readable and writable are listed outright, not through such a link.
	readable, writable []string
	// dirs tell which parts of them are read-only, and covered are hidden in them.
	dirs    listedPaths
	covered []string
	home    agentHome
}

func newLinkScope(request Request, resolved *ResolvedPaths, links paths.Links) linkScope {
	s := linkScope{
		agentWritten: resolved.agentWritten, home: resolved.home, covered: ownDirs(request.Config, request.Host, links),
		skillRoots: slices.Concat(resolved.agentWritten, []string{resolved.workdir}, realPaths(request.Config.FromFiles().SkillDirs, links)),
	}
	for _, entry := range slices.Concat(resolved.dirs, resolved.mounts) {
		planted := s.planted(entry)
		if entry.target == "" && (entry.readOnly || !planted) {
			s.dirs = append(s.dirs, entry)
		}
		if !planted {
			s.readable = append(s.readable, entry.resolved)
		}
		if !planted && !entry.readOnly {
			s.writable = append(s.writable, entry.resolved)
		}
	}
	return s
}

// planted reports whether the way to entry has a link that the user may not have made.
func (s linkScope) planted(entry listedPath) bool {
	if entry.setting == skillSetting {
		return anyWithin(entry.links, s.skillRoots)
	}
	return anyWithin(entry.links, s.agentWritten)
}

// showsAlready reports whether the directories listed outright give all the access that entry would.
func (s linkScope) showsAlready(entry listedPath) bool {
	path, roots := entry.resolved, s.writable
	switch {
	case entry.setting == skillSetting:
		roots = slices.Concat(s.readable, s.skillRoots)
	case entry.readOnly:
		roots = s.readable
	case !entry.isInput && s.dirs.readOnlyAt(path):
		return false
	}
	bringsRepository := !entry.isInput && entry.setting != skillSetting
	return slices.ContainsFunc(roots, func(root string) bool {
		return paths.Within(path, root) && !s.coveredIn(root, path) && (!bringsRepository || config.ForeignRepository(path, root) == "")
	})
}

// coveredIn reports whether a mount of root hides path, as part of the launcher's data.
func (s linkScope) coveredIn(root, path string) bool {
	return !s.home.holds(path) && !slices.Contains(s.covered, path) &&
		slices.ContainsFunc(s.covered, func(dir string) bool { return paths.Within(dir, root) && paths.Within(path, dir) })
}

// checkReadOnlyLinks refuses a read-only directory that would become writable once the agent replaced a link.
// The project file may name one, since its restrictions are on record.
func checkReadOnlyLinks(cfg *config.Config, dirs listedPaths, agentWritten []string) error {
	var problems []error
	for _, dir := range dirs {
		if dir.setting == "ro_dirs" && anyWithin(dir.links, agentWritten) && paths.WithinAny(dir.resolved, agentWritten) &&
			!slices.Contains(cfg.FromFiles().RODirs, dir.spelled) {
			problems = append(problems, fmt.Errorf("ro_dirs: %s goes through a link that the agent could replace; list %s instead", dir.spelled, dir.resolved))
		}
	}
	return limited(problems)
}

func flaggedPaths(flags config.Settings) []string {
	return slices.Concat(flags.RWDirs, flags.RODirs, flags.SkillDirs, flags.AuthPaths, flags.EnvFiles, flags.Mounts.Sources(),
		[]string{flags.WorkspaceRoot, flags.Guidelines, flags.Image, flags.DataDir, flags.CacheDir, flags.ToolStateDir, flags.AgentStateDir})
}
