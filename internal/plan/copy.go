package plan

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/paths"
)

// Copy is a directory that stands in for the workspace. Its methods are all that a copy changes in a plan.
// With no Dir, the run works in place and they change nothing.
type Copy struct {
	// Dir is a real path.
	Dir string
	// Overlays are the directories in it, relative to it, that the engine fills from the workspace.
	Overlays []string
	// GitFiles are shown in place of the files of those names in the repository, so that git agrees with the copy.
	GitFiles map[string]string
}

// UnmadeCopy plans a copy that does not exist yet, and is taken to hold what the workspace does.
var UnmadeCopy = Copy{Dir: "/COPY"}

// CopySource is what making a copy, and later applying its changes, need to know. Paths are relative to the workspace.
type CopySource struct {
	// Excluded are left out of the copy, since they are hidden, or mounted as they are.
	Excluded []string
	// AutoRun are the paths that the host runs unasked.
	AutoRun []string
}

// limitSettings keeps the repository read-only, and publishes no port, since parallel tasks would all want it.
func (c Copy) limitSettings(cfg *config.Config) *config.Config {
	if c.Dir == "" {
		return cfg
	}
	limited := *cfg
	limited.Publish = nil
	if limited.Git == config.GitWrite {
		limited.Git = config.GitReadOnly
	}
	return &limited
}

// limitViews makes read-only the listed directories that the copy does not hold.
func (c Copy) limitViews(views []view, workspace string) (out additions) {
	out.views = slices.Clone(views)
	for i, v := range views {
		if c.Dir == "" || v.ReadOnly || paths.Within(v.Source, workspace) {
			continue
		}
		out.views[i].ReadOnly, out.views[i].Reason = true, v.Reason+", outside the task's copy"
		if i == 0 || views[i-1].Source != v.Source { // once, though it may have two names
			out.note("%q will be read-only, since it is outside the workspace that is copied; have the agent write its results in the workspace", v.Source)
		}
	}
	return out
}

// gitRules show the repository as it was when the copy was pinned.
func (c Copy) gitRules(gitDir string) (rules []rule) {
	for name, source := range c.GitFiles {
		if path := filepath.Join(gitDir, name); paths.IsFile(path) {
			rules = append(rules, rule{path: path, effect: replaced, source: source, reason: "git, as at submission"})
		}
	}
	return rules
}

// limitNested drops the nested repositories, whose data a copy does not hold, unless they are to be hidden.
func (c Copy) limitNested(nested []string, mode config.GitMode) []string {
	if c.Dir == "" || mode == config.GitHidden {
		return nested
	}
	return nil
}

// limitWatches keeps only the agent's state folder. The copy is checked when it is applied.
func (c Copy) limitWatches(watches []audit.Watch, home agentHome) []audit.Watch {
	if c.Dir == "" {
		return watches
	}
	return slices.DeleteFunc(slices.Clone(watches), func(watch audit.Watch) bool { return watch.Root != home.state.resolved })
}

// uncopied lists the paths in the workspace that a copy shows as they are, or not at all.
func uncopied(rules []rule, repos repositories, home agentHome, workspace string) (kept []string) {
	for _, r := range rules {
		if r.effect == listedReadOnly || r.effect >= replaced {
			kept = append(kept, r.path)
		}
	}
	for _, repo := range repos.all {
		kept = append(kept, repo.dotGit(), repo.common)
	}
	kept = append(kept, home.dir.resolved, home.state.resolved)
	return slices.DeleteFunc(kept, func(path string) bool { return !paths.Within(path, workspace) })
}

// source says what goes into a copy, given the mounts before they are redirected to it.
func (c Copy) source(mounts mountsByTarget, kept []string, watches []audit.Watch, workspace string, home agentHome) (out CopySource) {
	if c.Dir == "" {
		return out
	}
	var writable []string
	for target, mount := range mounts {
		if parent, found := mounts.enclosing(target); found && paths.Within(parent.Source, workspace) && shownAt(parent, target) != mount.Source {
			kept = append(slices.Clip(kept), shownAt(parent, target)) // something else is mounted over it
		}
		if !mount.ReadOnly && !home.holds(mount.Source) {
			writable = append(writable, mount.Source)
		}
	}
	// A writable directory may be listed inside a read-only one. Then only the way to it is copied.
	var exclude func(path string)
	exclude = func(path string) {
		switch {
		case slices.Contains(writable, path):
		case path == workspace || slices.ContainsFunc(writable, func(dir string) bool { return paths.Within(dir, path) }):
			entries, _ := os.ReadDir(path)
			for _, entry := range entries {
				exclude(filepath.Join(path, entry.Name()))
			}
		default:
			out.Excluded = append(out.Excluded, paths.Rel(path, workspace))
		}
	}
	for _, path := range kept {
		exclude(path)
	}
	for _, watch := range watches {
		if watch.Kind == audit.AutoRun && paths.Within(watch.Path(), workspace) {
			out.AutoRun = append(out.AutoRun, paths.Rel(watch.Path(), workspace))
		}
	}
	return out
}

// redirect points the workspace's mounts at the copy, apart from the read-only ones in kept. The workspace
// may have changed since it was pinned, so a mount that only protects a path that the copy lacks is dropped.
func (c Copy) redirect(mounts mountsByTarget, kept []string, workspace string, home agentHome) mountsByTarget {
	if c.Dir == "" {
		return mounts
	}
	redirected := mountsByTarget{}
	for target, mount := range mounts {
		name := paths.Rel(mount.Source, workspace)
		inCopy, inOverlay := filepath.Join(c.Dir, name), paths.WithinAny(name, c.Overlays)
		parent, found := mounts.enclosing(target)
		inPlace := found && shownAt(parent, target) == mount.Source
		switch {
		case !paths.Within(mount.Source, workspace) || home.holds(mount.Source):
		case mount.ReadOnly && (inOverlay || paths.WithinAny(mount.Source, kept)):
		case inOverlay && inPlace && !parent.ReadOnly: // a pin, which has no source outside the engine
			continue
		case inOverlay || c.Dir == UnmadeCopy.Dir || paths.Real(inCopy) == inCopy && paths.Exists(inCopy):
			mount.Source = inCopy
		case inPlace || !mount.ReadOnly:
			continue
		}
		redirected[target] = mount
	}
	return redirected
}

// ownMountPoints lets the launcher create the mount points in the copy, even where that is read-only inside.
func (c Copy) ownMountPoints(points []MountPoint) []MountPoint {
	for i, point := range points {
		points[i].MustExist = point.MustExist && !paths.Within(point.Root, c.Dir)
	}
	return points
}
