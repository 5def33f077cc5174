package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

// fileID tells that two paths are one directory, whatever links, bind mounts or letter case spell them.
type fileID struct{ device, inode uint64 }

func identify(path string) (fileID, bool) {
	info, err := os.Stat(path)
	if err != nil {
		return fileID{}, false
	}
	stat := info.Sys().(*syscall.Stat_t)
	return fileID{uint64(stat.Dev), stat.Ino}, true //nolint:unconvert // Dev is narrower on macOS
}

// guarded is a host path that no mount may hold.
type guarded struct{ path, what string }

func guardedPaths(dirs config.Dirs, facts host.Facts) []guarded {
	all := []guarded{
		{dirs.Home, "your home directory"},
		{dirs.Config, "agent-container's own config"},
		{dirs.Approvals, "agent-container's approvals"},
		{"/proc", "the host's processes"},
	}
	if facts.AccountHome != "" && paths.IsDir(facts.AccountHome) {
		all = append(all, guarded{facts.AccountHome, "your home directory"})
	}
	for _, socket := range facts.Sockets {
		if paths.Exists(socket) {
			all = append(all, guarded{socket, socket + ", which would let the agent run anything outside"})
		}
	}
	return all
}

// guardedParents returns a function that says what a directory holds of the guarded paths, or "".
func guardedParents(all []guarded, links paths.Links) func(dir string) string {
	byPath, byID := map[string]string{}, map[fileID]string{}
	for _, g := range all {
		// Whoever holds a link on the way can point the path elsewhere.
		resolved, followed := links.Trace(g.path)
		for _, path := range append(followed, resolved) {
			for ; byPath[path] == ""; path = filepath.Dir(path) {
				byPath[path] = g.what
				if id, exists := identify(path); exists && byID[id] == "" {
					byID[id] = g.what
				}
			}
		}
	}
	return func(dir string) string {
		if id, exists := identify(dir); exists && byPath[dir] == "" {
			return byID[id]
		}
		return byPath[dir]
	}
}

// checkViews refuses the mounts that would defeat the sandbox.
func checkViews(request Request, views []view, agentWritten []string, links paths.Links) error {
	cfg := request.Config
	exposes := guardedParents(guardedPaths(cfg.Dirs, request.Host), links)
	readOnly := realPaths([]string{cfg.Dirs.Config, cfg.Dirs.Approvals}, links)
	dataAndCache := realPaths([]string{cfg.DataDir, cfg.CacheDir, cfg.Dirs.Data, cfg.Dirs.Cache}, links)
	private, runs := privateDirs(cfg, request.Host, links), storedRuns(cfg, links)
	untrusted := slices.Clone(agentWritten)
	for _, file := range cfg.ProjectPaths() {
		if projectDir := links.Real(filepath.Dir(file)); !paths.Within(links.Real(cfg.Dirs.Home), projectDir) {
			untrusted = append(untrusted, projectDir)
		}
	}

	var problems []error
	for _, v := range views {
		if v.kind == launcherView {
			continue
		}
		var problem string
		switch what := exposes(v.Source); {
		case what != "":
			problem = "would expose " + what + "; list a project directory instead, or change into one"
		case paths.Within(v.Source, "/proc"):
			problem = "would expose the host's processes; leave it out"
		case !v.ReadOnly && paths.WithinAny(v.Source, readOnly):
			problem = "is part of agent-container's own config; mount it read-only"
		case slices.Contains(dataAndCache, v.Source):
			problem = "is also agent-container's data or cache directory; give --data-dir and --cache-dir a subdirectory"
		case v.kind != homeView && !v.ReadOnly && paths.WithinAny(v.Source, private), slices.Contains(private, v.Source), paths.WithinAny(v.Source, runs):
			problem = "is one of agent-container's own directories; list another"
		default:
			problem = checkTarget(v, untrusted)
		}
		if problem != "" {
			problems = append(problems, fmt.Errorf("%s: %s %s", v.Reason, v.Source, problem))
		}
	}
	return limited(problems)
}

// privateDirs hold other agents' homes, and what later runs will trust.
func privateDirs(cfg *config.Config, facts host.Facts, links paths.Links) []string {
	dirs := []string{facts.Local}
	for _, data := range slices.Compact([]string{cfg.DataDir, cfg.Dirs.Data}) {
		dirs = append(dirs, filepath.Join(data, "homes"), filepath.Join(data, "batches"), filepath.Join(data, "logs"))
	}
	for _, cache := range slices.Compact([]string{cfg.CacheDir, cfg.Dirs.Cache}) {
		dirs = append(dirs, filepath.Join(cache, "agents"), filepath.Join(cache, "images"), filepath.Join(cache, "guest"), filepath.Join(cache, "runs"))
	}
	return realPaths(dirs, links)
}

// storedRuns lists the directories of which no part may be mounted, not even read-only.
func storedRuns(cfg *config.Config, links paths.Links) []string {
	return realPaths([]string{filepath.Join(cfg.DataDir, "runs"), filepath.Join(cfg.Dirs.Data, "runs")}, links)
}

// ownDirs lists the directories of the launcher's data, and the stored runs if a link has moved them elsewhere.
func ownDirs(cfg *config.Config, facts host.Facts, links paths.Links) []string {
	dirs := realPaths([]string{cfg.DataDir, cfg.CacheDir, cfg.Dirs.Data, cfg.Dirs.Cache, facts.Local}, links)
	for _, part := range storedRuns(cfg, links) {
		if !paths.WithinAny(part, dirs) {
			dirs = append(dirs, part)
		}
	}
	return dirs
}

// coverOwnDirs hides the launcher's directories where a mount holds them. They are
// created first, so that the agent cannot create them.
func coverOwnDirs(request Request, home agentHome, views []view, links paths.Links) (out restrictions) {
	for _, dir := range append(ownDirs(request.Config, request.Host, links), links.Real(home.dir.resolved)) {
		holds := func(v view) bool { return v.kind != launcherView && v.Source != dir && paths.Within(dir, v.Source) }
		if slices.ContainsFunc(views, holds) {
			out.dirs = append(out.dirs, dir)
			out.restrict(dir, covered, "agent-container's own data")
		}
	}
	return out
}
