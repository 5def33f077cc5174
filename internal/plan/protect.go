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

// planProtection makes existing auto-run files read-only, and watches for new ones.
func (p *planner) planProtection() error {
	names := AutoRunFiles(p.Catalog)
	for _, root := range p.projectRoots() {
		// A root that is not mounted still matters if a mount lies below it.
		if !slices.ContainsFunc(p.views, func(v view) bool {
			return !v.ReadOnly && (paths.Within(root, v.Source) || paths.Within(v.Source, root))
		}) ||
			paths.Within(p.seen.Real(p.Config.Dirs.Home), root) || paths.IsFile(root) {
			continue
		}
		present := map[string]bool{}
		for _, name := range names {
			first, _, _ := strings.Cut(name, "/")
			if _, asked := present[first]; !asked {
				present[first] = paths.Exists(filepath.Join(root, first))
			}
			if present[first] {
				p.protect(filepath.Join(root, name))
			} else {
				p.watch(audit.AutoRun, filepath.Join(root, name))
			}
		}
	}
	// What the launcher itself will read or run next time.
	cfg := p.Config
	for _, path := range slices.Concat([]string{cfg.Project.Path, cfg.Guidelines, cfg.Image, p.Host.Executable}, cfg.EnvFiles) {
		if resolved := p.seen.Real(path); filepath.IsAbs(path) && p.writableRoot(resolved) != "" && paths.Exists(resolved) {
			p.rules = append(p.rules, rule{path: resolved, effect: protected, reason: "read by agent-container"})
		}
	}
	for _, skill := range p.skills {
		if !paths.Within(skill.resolved, p.home.resolved) && p.writableRoot(skill.resolved) != "" {
			p.rules = append(p.rules, rule{path: p.skillFolder(skill), effect: protected, reason: "skills"})
		}
	}
	if p.state.resolved != "" {
		for _, name := range p.Agent.StateProtect {
			p.watch(audit.AutoRun, filepath.Join(p.state.resolved, name))
		}
	}
	return nil
}

// skillFolder is the folder of skills that holds skill, if it is nothing else; one mount then covers them all.
func (p *planner) skillFolder(skill listed) string {
	parent := filepath.Dir(skill.resolved)
	if len(skill.links) == 0 && !slices.Contains(p.Config.SkillDirs, skill.spelled) && p.writableRoot(parent) != parent {
		return parent
	}
	return skill.resolved
}

// protect makes a path read-only if it exists, and reports at exit if it changes anyway.
func (p *planner) protect(path string) {
	p.watch(audit.AutoRun, path)
	resolved := p.seen.Real(path)
	if !paths.Exists(resolved) || p.unprotected(path) || paths.Within(p.Workdir, resolved) && resolved != path {
		return
	}
	p.rules = append(p.rules, rule{path: resolved, effect: protected, reason: "runs on the host"})
	if p.writableRoot(resolved) != "" {
		p.protected = append(p.protected, resolved)
	}
}

func (p *planner) unprotected(path string) bool {
	if filepath.Base(path) == config.ProjectFileName {
		return false
	}
	return slices.ContainsFunc(p.Config.Unprotect, func(pattern string) bool {
		if !filepath.IsAbs(pattern) {
			pattern = "/**/" + pattern
		}
		// Naming a file inside a protected directory lifts the directory.
		matched, _ := doublestar.Match(pattern+"{,/**}", path)
		return matched || slices.ContainsFunc(p.projectRoots(), func(root string) bool {
			return paths.Within(p.seen.Real(filepath.Join(root, strings.TrimPrefix(pattern, "/**/"))), path) || paths.Within(p.seen.Real(pattern), path)
		})
	})
}

// watch adds a path to the exit checks, if the agent can write there. A task's copy is checked when it is applied.
func (p *planner) watch(kind audit.Kind, path string) {
	root := p.writableRoot(path)
	if root == "" || p.Copy != "" && root != p.state.resolved || root == path && kind != audit.GitDir {
		return
	}
	if p.watched == nil {
		p.watched = map[string]bool{}
	}
	if !p.watched[path] {
		p.watched[path] = true
		p.Watches = append(p.Watches, audit.Watch{Kind: kind, Root: root, Name: paths.Rel(path, root)})
	}
}
