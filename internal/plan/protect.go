package plan

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/autorun"
	"github.com/agent-container/agent-container/internal/paths"
)

// findAutoRun lists the auto-run files that may exist at the top of each root. It watches for the
// others only where no scan would know them, which is in a mount below a root that is not mounted.
func findAutoRun(request Request, roots []string, visible visibility, links paths.Links) (found []string, absent restrictions) {
	names, userHome := autorun.Names(request.Catalog), links.Real(request.Config.Dirs.Home)
	for _, root := range roots {
		if !visible.writableAround(root) || paths.Within(userHome, root) || paths.IsFile(root) {
			continue
		}
		listed := listings{}
		for _, name := range names {
			dir, base := filepath.Split(name)
			first, _, _ := strings.Cut(name, "/")
			switch {
			case strings.Contains(base, "*"):
				if dir == "" || listed.mayHold(root, first) {
					found = append(found, listed.matches(filepath.Join(root, dir), base)...)
				}
			case listed.mayHold(root, first):
				found = append(found, filepath.Join(root, name))
			case !visible.writable(root):
				absent.watch(audit.AutoRun, filepath.Join(root, name), visible)
			}
		}
	}
	return found, absent
}

// listings holds the names in directories, since one read is quicker than a question for each auto-run file.
type listings map[string][]string

// maxListing keeps a huge directory from slowing the start. A pattern's matches past it are only reported.
const maxListing = 2000

func (l listings) names(dir string) []string {
	if _, read := l[dir]; !read {
		l[dir] = nil
		if opened, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0); err == nil {
			l[dir], _ = opened.Readdirnames(maxListing)
			_ = opened.Close()
		}
	}
	return l[dir]
}

func (l listings) matches(dir, pattern string) (found []string) {
	for _, name := range l.names(dir) {
		if autorun.Fits(pattern, name) {
			found = append(found, filepath.Join(dir, name))
		}
	}
	return found
}

func (l listings) mayHold(dir, name string) bool {
	if count := len(l.names(dir)); count == 0 || count == maxListing { // it may be unreadable, or longer
		return paths.Exists(filepath.Join(dir, name))
	}
	return len(l.matches(dir, name)) > 0
}

// protectAutoRun makes each path read-only if it exists, and reports at exit if it changes anyway.
func protectAutoRun(autoRun, unprotect []string, project project, visible visibility, links paths.Links) (out restrictions) {
	for _, path := range autoRun {
		out.watch(audit.AutoRun, path, visible)
		resolved := links.Real(path)
		if !paths.Exists(resolved) || unprotected(path, unprotect, project.roots, links) || paths.Within(project.workdir, resolved) && resolved != path {
			continue
		}
		out.restrict(resolved, protected, "runs on the host")
		if visible.writable(resolved) {
			out.autoRun = append(out.autoRun, resolved)
		}
	}
	return out
}

func unprotected(path string, patterns, roots []string, links paths.Links) bool {
	if filepath.Base(path) == config.ProjectFileName {
		return false
	}
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if !filepath.IsAbs(pattern) {
			pattern = "/**/" + pattern
		}
		// Naming a file inside a protected directory lifts the directory.
		matched, _ := doublestar.Match(pattern+"{,/**}", path)
		return matched || slices.ContainsFunc(roots, func(root string) bool {
			return paths.Within(links.Real(filepath.Join(root, strings.TrimPrefix(pattern, "/**/"))), path) || paths.Within(links.Real(pattern), path)
		})
	})
}

// protectInputs protects what the launcher itself will read or run next time, and watches the agent's settings.
func protectInputs(request Request, resolved *ResolvedPaths, visible visibility, links paths.Links) (out restrictions) {
	cfg, home := request.Config, resolved.home
	for _, path := range slices.Concat(cfg.ProjectPaths(), []string{cfg.Guidelines, cfg.Image, request.Host.Executable}, cfg.EnvFiles) {
		if target := links.Real(path); filepath.IsAbs(path) && visible.writable(target) && paths.Exists(target) {
			out.restrict(target, protected, "read by agent-container")
		}
	}
	for _, skill := range resolved.skills {
		if !paths.Within(skill.resolved, home.dir.resolved) && visible.writable(skill.resolved) {
			out.restrict(skillFolder(skill, cfg.SkillDirs, visible), protected, "skills")
		}
	}
	if home.state.resolved != "" {
		for _, name := range request.Agent.StateProtect {
			out.watch(audit.AutoRun, filepath.Join(home.state.resolved, name), visible)
		}
	}
	return out
}

// skillFolder is the folder of skills that holds skill, if it is nothing else; one mount then covers them all.
func skillFolder(skill listedPath, skillDirs []string, visible visibility) string {
	parent := filepath.Dir(skill.resolved)
	if len(skill.links) == 0 && !slices.Contains(skillDirs, skill.spelled) && visible.writableRoot(parent) != parent {
		return parent
	}
	return skill.resolved
}
