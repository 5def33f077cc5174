package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/paths"
)

// planDirectories mounts what the user listed.
func (p *planner) planDirectories() error {
	cfg := p.Config
	p.Workdir = p.workdir(cfg)
	p.Workspace = p.Workdir
	for _, dir := range p.dirs { // the outermost writable one, so that a copy holds the whole project
		if paths.Within(p.Workspace, dir.resolved) && !dir.readOnly {
			p.Workspace = dir.resolved
		}
	}
	typedReadOnly, typedWritable := p.reals(cfg.Flags.RODirs), p.reals(cfg.Flags.RWDirs)
	for _, entry := range slices.Concat(p.dirs, p.mounts) {
		mount := backend.Mount{Source: entry.resolved, Target: entry.target, ReadOnly: entry.readOnly, Reason: entry.setting}
		switch {
		case entry.readOnly && entry.target == "":
			p.rules = append(p.rules, rule{path: entry.resolved, effect: listedReadOnly, reason: entry.setting})
		case entry.readOnly:
		case cfg.Role != "coder":
			mount.ReadOnly, mount.Reason = true, entry.setting+", role "+string(cfg.Role)
		case p.Copy != "" && !paths.Within(entry.resolved, p.Workspace):
			mount.ReadOnly, mount.Reason = true, entry.setting+", outside the task's copy"
		case p.fromProjectFile(entry) && paths.WithinAny(entry.resolved, typedReadOnly) && !slices.Contains(typedWritable, entry.resolved):
			mount.ReadOnly, mount.Reason = true, entry.setting+", inside --ro-dir"
		}
		if entry.target != "" {
			p.add(mount)
			continue
		}
		mount.Target = entry.resolved
		p.add(mount)
		// A link that is itself visible leads to the real path without help.
		if len(entry.links) > 0 && !slices.ContainsFunc(entry.links, func(link string) bool { return p.holder(link) != nil }) {
			mount.Target, mount.Reason = entry.spelled, mount.Reason+", as spelled"
			p.add(mount)
		}
	}
	return p.planHidden()
}

func (p *planner) fromProjectFile(entry listed) bool {
	file := p.Config.Project.Settings
	return slices.Contains(file.RWDirs, entry.spelled) || file.WorkspaceRoot == entry.spelled ||
		slices.Contains(file.Mounts.Sources(), entry.spelled)
}

func (p *planner) reals(spelled []string) (resolved []string) {
	for _, path := range spelled {
		resolved = append(resolved, p.seen.Real(path))
	}
	return resolved
}

// projectRoots are the directories that relative patterns and auto-run files are looked for in.
func (p *planner) projectRoots() []string {
	roots := []string{p.Workdir, p.seen.Real(p.Config.Dirs.Cwd), p.seen.Real(filepath.Dir(p.Config.Project.Path))}
	for _, entry := range slices.Concat(p.dirs, p.mounts) {
		roots = append(roots, entry.resolved)
	}
	return slices.Compact(slices.Sorted(slices.Values(roots)))
}

func (p *planner) planHidden() error {
	for _, pattern := range p.Config.Hide {
		roots := p.projectRoots()
		if filepath.IsAbs(pattern) {
			roots = []string{"/"}
		}
		for _, root := range roots {
			base, glob := doublestar.SplitPattern(pattern)
			base = filepath.Join(root, base)
			// The pattern may also be a name that merely holds glob characters.
			matches := []string{filepath.Join(root, pattern)}
			// Only ** walks a tree, so only there is it worth asking whether the tree is visible.
			if !strings.Contains(glob, "**") || p.shown(p.seen.Real(base)) {
				found, _ := doublestar.Glob(os.DirFS(base), glob, doublestar.WithNoFollow())
				for _, name := range found {
					matches = append(matches, filepath.Join(base, name))
				}
			}
			for _, match := range matches {
				if resolved := p.seen.Real(match); paths.Exists(resolved) {
					p.rules = append(p.rules, rule{path: resolved, effect: hidden, reason: "hide " + pattern})
				}
			}
			if len(p.rules) > 2*MaxListed {
				return fmt.Errorf("hide: %s matches over %d paths; hide their directory instead", pattern, MaxListed)
			}
		}
	}
	return nil
}

// shown reports whether some mount shows a real path.
func (p *planner) shown(path string) bool {
	return slices.ContainsFunc(p.views, func(v view) bool { return paths.Within(path, v.Source) })
}

// writableRoot returns the source of the outermost writable mount that shows a real path, or "".
func (p *planner) writableRoot(path string) (root string) {
	for _, v := range p.views {
		if !v.ReadOnly && paths.Within(path, v.Source) && (root == "" || len(v.Source) < len(root)) {
			root = v.Source
		}
	}
	return root
}
