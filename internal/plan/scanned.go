package plan

import (
	"maps"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/scan"
)

// scanRoots lists what the agent can change of the listed directories, given the final mounts.
func scanRoots(mounts mountsByTarget, listed []string, home agentHome) (roots []scan.Root) {
	targets := map[string][]string{} // of the writable mounts, by source
	for target, mount := range mounts {
		if !mount.ReadOnly && paths.WithinAny(mount.Source, listed) {
			targets[mount.Source] = append(targets[mount.Source], target)
		}
	}
	writable := func(path string) bool {
		for dir := range upFrom(path) {
			for _, outer := range targets[dir] {
				target := filepath.Join(outer, paths.Rel(path, dir))
				if mount, _ := mounts.enclosing(target + "/any"); !mount.ReadOnly && shownAt(mount, target) == path {
					return !home.holds(path)
				}
			}
		}
		return false
	}
	skips := map[string]changes.PathSet{}
	for _, source := range slices.Sorted(maps.Keys(targets)) {
		isRecord := filepath.Base(filepath.Dir(source)) == "worktrees" && !slices.Contains(listed, source) // git's, not the user's
		if writable(source) && !writable(filepath.Dir(source)) && !isRecord && paths.IsDir(source) {
			skips[source] = changes.PathSet{}
			roots = append(roots, scan.Root{Path: source, Skip: skips[source]})
		}
	}
	closed := []string{home.dir.resolved, home.state.resolved}
	for target := range mounts {
		if parent, found := mounts.enclosing(target); found && targets[parent.Source] != nil {
			closed = append(closed, shownAt(parent, target))
		}
	}
	for _, path := range slices.DeleteFunc(closed, writable) {
		for dir := range upFrom(filepath.Dir(path)) {
			if skip := skips[dir]; skip != nil {
				skip[paths.Rel(path, dir)] = true
				break
			}
		}
	}
	return roots
}

// searchRoots lists the rest of the listed directories.
func searchRoots(listed []string, scanned []scan.Root) (roots []scan.Root) {
	skip := map[string]bool{}
	for _, root := range scanned {
		skip[root.Path] = true
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(listed))) {
		if !skip[dir] && paths.IsDir(dir) {
			roots = append(roots, scan.Root{Path: dir})
		}
	}
	return roots
}
