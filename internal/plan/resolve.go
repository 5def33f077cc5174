package plan

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/dockerfile"
	"github.com/agent-container/agent-container/internal/homes"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/skills"
)

// MaxListed is the most directories, mounts and skills that a run may have.
const MaxListed = 1000

// ResolvedPaths is the host paths that the settings name, with their links followed.
type ResolvedPaths struct {
	// Escapes need approval: paths that lead elsewhere through a link that an agent could have left,
	// and host variables that an env file that it could have written imports.
	Escapes []config.Grant
	// TypedEscapes are those of them that were given by flag.
	TypedEscapes []config.Grant
	// Programs runs nothing from where an agent can write.
	Programs host.Programs
	// Fingerprint changes when a path comes to lead somewhere else.
	Fingerprint string
	// Home has to be prepared before the run.
	Home homes.Home
	// Dockerfile returns nil unless the image is built from one.
	Dockerfile func() (*dockerfile.Build, error)

	dirs, mounts, skills listedPaths
	home                 agentHome
	tools                hostTools
	workdir              string
	// agentWritten holds the directories where links and programs cannot be trusted.
	agentWritten []string
	// buildIsForeign is set if a project file names the Dockerfile, or an agent can write to it, or once could.
	buildIsForeign bool
	notes          []string
}

// listedPath is one path from the settings.
type listedPath struct {
	setting           string
	spelled, resolved string
	links             []string // where each link on the way lies
	target            string   // if not the path itself
	readOnly          bool
	isInput           bool // the launcher uses it, and does not mount it
}

func resolvePath(setting, path string, links paths.Links) listedPath {
	resolved, followed := links.Trace(path)
	return listedPath{setting: setting, spelled: path, resolved: resolved, links: followed}
}

type listedPaths []listedPath

func (l listedPaths) resolved() (all []string) {
	for _, entry := range l {
		all = append(all, entry.resolved)
	}
	return all
}

// writable leaves out the user's home and its parents, which are never mounted, even if a command is run there.
func (l listedPaths) writable(userHome string) (dirs []string) {
	for _, entry := range l {
		if !entry.readOnly && entry.resolved != "" && !paths.Within(userHome, entry.resolved) {
			dirs = append(dirs, entry.resolved)
		}
	}
	return dirs
}

// holder returns the innermost directory that holds a real path.
func (l listedPaths) holder(path string) (innermost *listedPath) {
	for i := range l {
		if dir := &l[i]; paths.Within(path, dir.resolved) && (innermost == nil || len(dir.resolved) >= len(innermost.resolved)) {
			innermost = dir
		}
	}
	return innermost
}

func (l listedPaths) readOnlyAt(path string) bool {
	holder := l.holder(path)
	return holder != nil && holder.readOnly
}

func anyWithin(all, dirs []string) bool {
	return slices.ContainsFunc(all, func(path string) bool { return paths.WithinAny(path, dirs) })
}

// ResolvePaths resolves the settings' paths. It passes on nothing that a file holds, so it can come before approval.
func ResolvePaths(request Request) (*ResolvedPaths, error) {
	cfg, links := request.Config, paths.Links{}
	if count := len(cfg.RWDirs) + len(cfg.RODirs) + len(cfg.Mounts) + len(cfg.AuthPaths) + len(cfg.SkillDirs); count > MaxListed {
		return nil, tooMany(count)
	}
	r := &ResolvedPaths{dirs: resolveDirs(cfg, links), mounts: resolveMounts(cfg.Mounts, links)}
	// The workspace; else the current directory, if it is visible; else the first one listed.
	r.workdir = r.dirs[0].resolved
	if cwd := links.Real(cfg.Dirs.Cwd); cfg.WorkspaceRoot == "" && r.dirs.holder(cwd) != nil {
		r.workdir = cwd
	}
	writable := slices.Concat(r.dirs, r.mounts).writable(links.Real(cfg.Dirs.Home))
	own := ownHome(cfg, request.Agent, chosenDir(cfg, r, writable, links), links)
	if request.Task.Login && paths.Within(own.UserHome, own.Project) {
		own.Project = ""
	}
	home, err := resolveHome(cfg, request.Agent, own, links)
	if err != nil {
		return nil, err
	}
	r.home, r.Home = home, own
	r.Home.Catalog, r.Home.Beside = request.Catalog, besideHome(cfg, home, links)
	if !request.Task.HomeOnly {
		r.Home.Writable = writable
	}
	r.agentWritten = slices.Concat(writable, listedPaths{home.dir, home.state, {resolved: home.old}}.writable(own.UserHome))
	r.skills, r.notes, err = resolveSkills(request, r.workdir, home, links)
	if err := errors.Join(checkExist(slices.Concat(r.dirs, r.mounts, home.auth)), checkReadOnlyLinks(cfg, r.dirs, r.agentWritten), err); err != nil {
		return nil, err
	}
	if count := len(r.skills) + len(r.dirs) + len(r.mounts); len(r.skills) > 0 && count > MaxListed {
		return nil, tooMany(count)
	}
	all := slices.Concat(r.dirs, r.mounts, home.auth, r.skills, resolveInputs(request, links), listedPaths{home.dir, home.state})
	r.Escapes, r.TypedEscapes = findEscapes(request, r, all, links)
	r.tools = resolveTools(request, r, links)
	r.Escapes = append(r.Escapes, r.tools.grants...)
	r.resolveDockerfile(cfg, links)
	r.Fingerprint = fingerprint(all)
	r.Programs = request.Host.Programs(r.agentWritten)
	return r, nil
}

func tooMany(count int) error {
	return fmt.Errorf("%d paths and skills are listed and the limit is %d; list a parent directory instead", count, MaxListed)
}

// resolveDirs lists the directories, the workspace first.
func resolveDirs(cfg *config.Config, links paths.Links) (dirs listedPaths) {
	if !cfg.ListsDirectories() {
		dirs = append(dirs, resolvePath("the current directory", cfg.Dirs.Cwd, links))
	}
	for _, dir := range cfg.RWDirs {
		dirs = append(dirs, resolvePath("rw_dirs", dir, links))
	}
	for _, dir := range cfg.RODirs {
		entry := resolvePath("ro_dirs", dir, links)
		entry.readOnly = true
		dirs = append(dirs, entry)
	}
	if cfg.WorkspaceRoot != "" {
		workspace := resolvePath("the workspace", cfg.WorkspaceRoot, links)
		workspace.readOnly = dirs.readOnlyAt(workspace.resolved)
		dirs = slices.Insert(dirs, 0, workspace)
	}
	return dirs
}

func resolveMounts(mounts config.MountList, links paths.Links) (all listedPaths) {
	for _, mount := range mounts {
		entry := resolvePath("mounts", mount.Source, links)
		entry.target, entry.readOnly = mount.Target, mount.ReadOnly
		all = append(all, entry)
	}
	return all
}

// Names for listed paths that no one setting gives.
const (
	skillSetting = "skill"
	caSetting    = "the CA bundle"
)

// resolveInputs lists the paths that the launcher uses itself, and does not mount.
func resolveInputs(request Request, links paths.Links) (all listedPaths) {
	add := func(setting string, values ...string) {
		for _, value := range values {
			if filepath.IsAbs(value) {
				entry := resolvePath(setting, value, links)
				entry.isInput = true
				all = append(all, entry)
			}
		}
	}
	cfg := request.Config
	add("data_dir", cfg.DataDir)
	add("cache_dir", cfg.CacheDir)
	add("env_files", cfg.EnvFiles...)
	add("guidelines", cfg.Guidelines)
	add("image", cfg.Image, cfg.ToolboxBase)
	add(caSetting, request.Host.CABundle(), request.Host.Env["NODE_EXTRA_CA_CERTS"])
	return all
}

func resolveSkills(request Request, workdir string, home agentHome, links paths.Links) (all listedPaths, notes []string, err error) {
	dirs := slices.Clone(request.Config.SkillDirs)
	for _, dir := range dirs {
		if !paths.IsDir(dir) {
			return nil, nil, fmt.Errorf("skill_dirs: %s is not a directory; create it, or correct the path", dir)
		}
	}
	if request.Agent == nil || request.Agent.Skills == "" || request.Task.HomeOnly {
		return nil, nil, nil
	}
	if len(dirs) == 0 {
		dirs = append(dirs, filepath.Join(workdir, "skills"))
	}
	// The folder that the skills are mounted over keeps showing its own.
	found, notes := skills.Find(append(dirs, home.content(request.Agent.Skills)))
	for _, skill := range found {
		entry := resolvePath(skillSetting, skill.Dir, links)
		entry.target, entry.readOnly = skill.Name, true
		all = append(all, entry)
	}
	return all, notes, nil
}

func checkExist(entries listedPaths) error {
	var problems []error
	for _, entry := range entries {
		info, err := os.Stat(entry.resolved)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			problems = append(problems, fmt.Errorf("%s: %s does not exist; create it, or correct the path", entry.setting, entry.spelled))
		case err != nil:
			problems = append(problems, fmt.Errorf("%s: %w; correct the path or its permissions", entry.setting, err))
		case !info.IsDir() && entry.target == "":
			problems = append(problems, fmt.Errorf("%s: %s is not a directory; show one file with --mount FILE:PATH", entry.setting, entry.spelled))
		}
	}
	return limited(problems)
}

// fingerprint digests where the paths lead, but for those that differ between agents or nodes. Batches store it.
func fingerprint(all listedPaths) string {
	var destinations []string
	for _, entry := range all {
		if !slices.Contains([]string{skillSetting, caSetting, "tool_state_dir", "agent_state_dir"}, entry.setting) {
			destinations = append(destinations, entry.resolved)
		}
	}
	return paths.Digest(slices.Sorted(slices.Values(destinations))...)
}
