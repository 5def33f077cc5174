package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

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

func (p *planner) guarded() []guarded {
	dirs := p.Config.Dirs
	all := []guarded{
		{dirs.Home, "your home directory"},
		{dirs.Config, "agent-container's own config"},
		{dirs.Approvals, "agent-container's approvals"},
		{"/proc", "the host's processes"},
	}
	if p.Host.AccountHome != "" && paths.IsDir(p.Host.AccountHome) {
		all = append(all, guarded{p.Host.AccountHome, "your home directory"})
	}
	for _, socket := range p.Host.Sockets {
		if paths.Exists(socket) {
			all = append(all, guarded{socket, socket + ", which would let the agent run anything outside"})
		}
	}
	return all
}

// refuse checks every mount that the settings asked for.
func (p *planner) refuse() error {
	byPath, byID := map[string]string{}, map[fileID]string{}
	for _, g := range p.guarded() {
		// Whoever holds a link on the way can aim the path elsewhere.
		resolved, links := p.seen.Trace(g.path)
		for _, path := range append(links, resolved) {
			for ; byPath[path] == ""; path = filepath.Dir(path) {
				byPath[path] = g.what
				if id, exists := identify(path); exists && byID[id] == "" {
					byID[id] = g.what
				}
			}
		}
	}
	readOnly := p.reals([]string{p.Config.Dirs.Config, p.Config.Dirs.Approvals})
	private := p.privateDirs()

	var problems []error
	for _, v := range p.views {
		if v.own {
			continue
		}
		id, exists := identify(v.Source)
		what := byPath[v.Source]
		if what == "" && exists {
			what = byID[id]
		}
		problem := ""
		switch {
		case what != "":
			problem = "would expose " + what + "; list a project directory instead, or change into one"
		case paths.Within(v.Source, "/proc"):
			problem = "would expose the host's processes; leave it out"
		case !v.ReadOnly && paths.WithinAny(v.Source, readOnly):
			problem = "is part of agent-container's own config; mount it read-only"
		case v.Source == p.seen.Real(p.Config.DataDir) || v.Source == p.seen.Real(p.Config.CacheDir):
			problem = "is also agent-container's data or cache directory; give --data-dir and --cache-dir a subdirectory"
		case !v.isHome && !v.ReadOnly && paths.WithinAny(v.Source, private), slices.Contains(private, v.Source):
			problem = "is one of agent-container's own directories; list another"
		case v.Target == "/" || v.Target == "/dev" || paths.WithinAny(v.Target, []string{insideRoot, "/proc", "/sys"}):
			problem = "cannot be mounted at " + v.Target + ", which the sandbox needs; choose another path"
		}
		if problem != "" {
			problems = append(problems, fmt.Errorf("%s: %s %s", v.Reason, v.Source, problem))
		}
	}
	return limited(problems)
}

// privateDirs hold other agents' homes, and what later runs will trust.
func (p *planner) privateDirs() []string {
	dirs := []string{p.Host.Local}
	for _, data := range slices.Compact([]string{p.Config.DataDir, p.Config.Dirs.Data}) {
		dirs = append(dirs, filepath.Join(data, "homes"), filepath.Join(data, "batches"), filepath.Join(data, "logs"))
	}
	for _, cache := range slices.Compact([]string{p.Config.CacheDir, p.Config.Dirs.Cache}) {
		dirs = append(dirs, filepath.Join(cache, "agents"), filepath.Join(cache, "images"), filepath.Join(cache, "guest"), filepath.Join(cache, "runs"))
	}
	return p.reals(dirs)
}

// coverOwnDirs hides the launcher's directories where a mount holds them. They are
// created first, so that the agent cannot create them.
func (p *planner) coverOwnDirs() {
	cfg := p.Config
	for _, dir := range p.reals([]string{cfg.DataDir, cfg.CacheDir, cfg.Dirs.Data, cfg.Dirs.Cache, p.Host.Local, p.home.resolved}) {
		holds := func(v view) bool { return !v.own && v.Source != dir && paths.Within(dir, v.Source) }
		if slices.ContainsFunc(p.views, holds) {
			p.Dirs = append(p.Dirs, dir)
			p.rules = append(p.rules, rule{path: dir, effect: covered, reason: "agent-container's own data"})
		}
	}
}
