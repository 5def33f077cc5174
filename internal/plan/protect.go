package plan

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/vendors"
)

// editorsAndShells are the files that tools other than agents run when a project is merely opened.
var editorsAndShells = []string{
	config.ProjectFileName,
	".envrc", ".mise.toml", "mise.toml", ".pre-commit-config.yaml", ".husky", "lefthook.yml",
	".vscode/tasks.json", ".vscode/settings.json", ".vscode/launch.json", ".vscode/mcp.json",
	".cursor/mcp.json", ".cursor/hooks.json", ".zed", ".idea/workspace.xml", ".idea/startup.xml",
	".devcontainer", ".devcontainer.json", ".dir-locals.el", ".exrc", ".nvim.lua",
}

// AutoRunFiles lists what tools run on their own, relative to a project. It covers
// every vendor, since one agent can plant a file for another.
func AutoRunFiles(catalog vendors.Catalog) []string {
	names := slices.Clone(editorsAndShells)
	for _, vendor := range catalog {
		names = append(names, vendor.Protect...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// findAutoRun lists the auto-run files of each root that may exist, and watches for the others.
func findAutoRun(request Request, roots []string, visible visibility, links paths.Links) (found []string, absent restrictions) {
	names, userHome := AutoRunFiles(request.Catalog), links.Real(request.Config.Dirs.Home)
	for _, root := range roots {
		// A root that is not mounted still matters if a mount lies below it.
		if !visible.writableAround(root) || paths.Within(userHome, root) || paths.IsFile(root) {
			continue
		}
		present := map[string]bool{} // many names share their first directory
		for _, name := range names {
			first, _, _ := strings.Cut(name, "/")
			if _, asked := present[first]; !asked {
				present[first] = paths.Exists(filepath.Join(root, first))
			}
			if present[first] {
				found = append(found, filepath.Join(root, name))
			} else {
				absent.watch(audit.AutoRun, filepath.Join(root, name), visible)
			}
		}
	}
	return found, absent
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
