package plan

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
)

// Hidden is what to watch during a run, since a mount covers only the very file that was there at the start.
type Hidden struct {
	// Covered are the host paths under a mount, and Absent those that a pattern names and that do not exist.
	Covered, Absent []string
	// Globs match names in one directory.
	Globs []Glob
}

// Glob is a pattern for the names in Dir.
type Glob struct{ Dir, Name string }

// hiding is what the hide patterns come to.
type hiding struct {
	restrictions
	watch Hidden
	// linkTargets must be on record before the agent runs.
	linkTargets []config.LinkTarget
}

// hide covers the paths that match the patterns, and those that they once reached through a link.
func hide(cfg *config.Config, resolved *ResolvedPaths, project project, views []view, links paths.Links) (out hiding, err error) {
	search := newHideSearch(cfg, resolved, project, views, links)
	matched := map[string]bool{}
	for _, pattern := range cfg.Hide {
		for _, candidate := range search.candidates(pattern) {
			path, followed := links.Trace(candidate)
			if !paths.Exists(path) {
				out.watch.Absent = append(out.watch.Absent, path)
				continue
			}
			if search.visible.shows(path) && slices.ContainsFunc(followed, search.visible.shows) {
				out.linkTargets = append(out.linkTargets, config.LinkTarget{Pattern: pattern, Path: path})
			}
			if !matched[path] {
				matched[path] = true
				out.cover(path, "hide "+pattern)
			}
		}
		if len(out.rules) > 2*MaxListed {
			return out, fmt.Errorf("hide: %s matches over %d paths; hide their directory instead", pattern, MaxListed)
		}
	}
	out.watch.Globs = search.globs

	recorded, err := cfg.LinkTargets()
	for _, target := range recorded {
		if path := links.Real(target.Path); !matched[path] && search.visible.shows(path) && paths.Exists(path) {
			matched[path] = true
			out.cover(path, fmt.Sprintf("hide %s, which once led there through a link (on record in %s)", target.Pattern, cfg.RecordOf(target)))
			out.note("%q stays hidden, since hide %s once led to it through a link; add it to hide, or to show it, delete %s", path, target.Pattern, cfg.RecordOf(target))
		}
	}
	return out, err
}

func (h *hiding) cover(path, reason string) {
	h.restrict(path, hidden, reason)
	h.watch.Covered = append(h.watch.Covered, path)
}

// shownBy keeps the paths that mounts would show if nothing covered them.
func (h Hidden) shownBy(mounts mountsByTarget) Hidden {
	bySource := map[string][]string{}
	for target, mount := range mounts {
		bySource[mount.Source] = append(bySource[mount.Source], target)
	}
	unseen := func(path string) bool {
		for dir := range upFrom(filepath.Dir(path)) {
			for _, outer := range bySource[dir] {
				target := filepath.Join(outer, paths.Rel(path, dir))
				if parent, _ := mounts.enclosing(target); shownAt(parent, target) == path {
					return false
				}
			}
		}
		return true
	}
	return Hidden{
		Covered: slices.DeleteFunc(h.Covered, unseen),
		Absent:  slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(h.Absent))), unseen),
		Globs:   slices.DeleteFunc(h.Globs, func(glob Glob) bool { return unseen(filepath.Join(glob.Dir, "any")) }),
	}
}
