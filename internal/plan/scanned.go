package plan

import (
	"maps"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/scan"
)

// planWalks returns the directories to scan and, if git is hidden, the other listed ones, to search for repositories.
func planWalks(request Request, mounts mountsByTarget, listed []string, home agentHome) (scanned, searched []scan.Root) {
	if request.Copy.Dir == "" { // a copy is checked when it is applied
		scanned = scanRoots(mounts, listed, home)
	}
	if request.Config.Git != config.GitHidden {
		return scanned, nil
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(listed))) {
		if !slices.ContainsFunc(scanned, func(root scan.Root) bool { return root.Path == dir }) && paths.IsDir(dir) {
			searched = append(searched, scan.Root{Path: dir})
		}
	}
	return scanned, searched
}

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
