package plan

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
)

// project is the directories and mounts that the user listed. A run that needs only the home has none.
type project struct {
	dirs, mounts listedPaths
	workdir      string
	workspace    string
	// roots are the directories that relative patterns and auto-run files are looked for in.
	roots []string
}

func newProject(request Request, resolved *ResolvedPaths, links paths.Links) project {
	if request.Task.HomeOnly {
		return project{workdir: resolved.home.inside}
	}
	cfg := request.Config
	p := project{dirs: resolved.dirs, mounts: resolved.mounts, workdir: resolved.workdir, workspace: resolved.Workspace()}
	p.roots = append(p.entries().resolved(), p.workdir, links.Real(cfg.Dirs.Cwd), links.Real(filepath.Dir(cfg.Project.Path)))
	p.roots = slices.Compact(slices.Sorted(slices.Values(p.roots)))
	return p
}

// Workspace is the outermost writable directory that holds the working directory, so that a copy holds the whole project.
func (r *ResolvedPaths) Workspace() string {
	workspace := r.workdir
	for _, dir := range r.dirs {
		if paths.Within(workspace, dir.resolved) && !dir.readOnly {
			workspace = dir.resolved
		}
	}
	return workspace
}

func (p project) entries() listedPaths { return slices.Concat(p.dirs, p.mounts) }

// views mounts each listed path.
func (p project) views(cfg *config.Config, links paths.Links) (views []view) {
	file := cfg.FromFiles()
	fromFile := slices.Concat(file.RWDirs, file.Mounts.Sources(), []string{file.WorkspaceRoot})
	usersReadOnly, typedWritable := usersReadOnlyDirs(cfg, links), realPaths(cfg.Flags.RWDirs, links)
	for _, entry := range p.entries() {
		mount := backend.Mount{Source: entry.resolved, Target: cmp.Or(entry.target, entry.resolved), ReadOnly: entry.readOnly, Reason: entry.setting}
		switch {
		case entry.readOnly:
		case cfg.Role != config.RoleCoder:
			mount.ReadOnly, mount.Reason = true, entry.setting+", role "+string(cfg.Role)
		case paths.WithinAny(entry.resolved, usersReadOnly) && slices.Contains(fromFile, entry.spelled) && !slices.Contains(typedWritable, entry.resolved):
			mount.ReadOnly, mount.Reason = true, entry.setting+", inside --ro-dir"
		}
		views = append(views, view{Mount: mount})
		// A link that is itself visible leads to the real path without help.
		if entry.target == "" && len(entry.links) > 0 && !slices.ContainsFunc(entry.links, func(link string) bool { return p.dirs.holder(link) != nil }) {
			mount.Target, mount.Reason = entry.spelled, mount.Reason+", as spelled"
			views = append(views, view{Mount: mount})
		}
	}
	return views
}

// usersReadOnlyDirs lists the read-only directories in which the project file cannot make anything writable:
// those given by flag, and those that the user's own file names inside the project.
func usersReadOnlyDirs(cfg *config.Config, links paths.Links) []string {
	projectDir := links.Real(filepath.Dir(cfg.Project.Path))
	dirs := realPaths(cfg.Flags.RODirs, links)
	for _, dir := range realPaths(beyond(cfg.RODirs, cfg.FromFiles().RODirs), links) {
		if dir != projectDir && paths.Within(dir, projectDir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// beyond returns the values of a setting that remain once one layer's are taken out, each of them once.
func beyond(values, layer []string) []string {
	values = slices.Clone(values)
	for _, value := range layer {
		if i := slices.Index(values, value); i >= 0 {
			values = slices.Delete(values, i, i+1)
		}
	}
	return values
}

// readOnlyRules keeps each read-only directory so under every name.
func (p project) readOnlyRules() (out restrictions) {
	for _, dir := range p.dirs {
		if dir.readOnly {
			out.restrict(dir.resolved, listedReadOnly, dir.setting)
		}
	}
	return out
}

func realPaths(spelled []string, links paths.Links) (resolved []string) {
	for _, path := range spelled {
		resolved = append(resolved, links.Real(path))
	}
	return resolved
}
