package plan

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/skills"
)

// MaxListed is the most directories, mounts and skills that a run may have.
const MaxListed = 1000

// ResolvedPaths is the host paths that the settings name, with their links followed.
type ResolvedPaths struct {
	// Escapes are the paths that lead elsewhere through a link that an agent could have left.
	Escapes []config.Grant
	// TypedEscapes are those of them that were given by flag.
	TypedEscapes []config.Grant
	// Programs runs nothing from where an agent can write.
	Programs host.Programs
	// Fingerprint changes when a path comes to lead somewhere else.
	Fingerprint string

	dirs, mounts, auth []listed
	skills             []listed
	home, state        listed // state.resolved is empty unless the agent's folder is kept apart
	// agentWritten holds the directories where links and programs cannot be trusted.
	agentWritten []string
	notes        []string
	seen         paths.Links
}

// listed is one path from the settings.
type listed struct {
	setting           string
	spelled, resolved string
	links             []string
	target            string // if not the path itself
	readOnly          bool
}

func (r *ResolvedPaths) resolve(setting, path string) listed {
	resolved, links := r.seen.Trace(path)
	return listed{setting: setting, spelled: path, resolved: resolved, links: links}
}

// ResolvePaths resolves the settings' paths. It opens no file, so it can come before approval.
func ResolvePaths(request Request) (*ResolvedPaths, error) {
	cfg, r := request.Config, &ResolvedPaths{seen: paths.Links{}}
	if count := len(cfg.RWDirs) + len(cfg.RODirs) + len(cfg.Mounts) + len(cfg.AuthPaths) + len(cfg.SkillDirs); count > MaxListed {
		return nil, tooMany(count)
	}
	r.listDirectories(cfg)
	if err := r.listHome(request); err != nil {
		return nil, err
	}
	for _, entry := range slices.Concat(r.dirs, r.mounts, []listed{r.home, r.state}) {
		// The home directory and its parents are never mounted, even if a command is run there.
		if !entry.readOnly && entry.resolved != "" && !paths.Within(r.seen.Real(cfg.Dirs.Home), entry.resolved) {
			r.agentWritten = append(r.agentWritten, entry.resolved)
		}
	}
	others := []listed{r.resolve("data_dir", cfg.DataDir), r.resolve("cache_dir", cfg.CacheDir)}
	for setting, values := range map[string][]string{
		"env_files": cfg.EnvFiles, "guidelines": {cfg.Guidelines}, "image": {cfg.Image, cfg.ToolboxBase},
		"the CA bundle": {request.Host.CABundle(), request.Host.Env["NODE_EXTRA_CA_CERTS"]},
	} {
		for _, value := range values {
			if filepath.IsAbs(value) {
				others = append(others, r.resolve(setting, value))
			}
		}
	}
	if err := errors.Join(r.checkExist(), r.listSkills(request)); err != nil {
		return nil, err
	}
	r.findEscapes(cfg, others)
	r.Programs = request.Host.Programs(r.agentWritten)
	return r, nil
}

func tooMany(count int) error {
	return fmt.Errorf("%d paths and skills are listed and the limit is %d; list a parent directory instead", count, MaxListed)
}

func (r *ResolvedPaths) listDirectories(cfg *config.Config) {
	if !cfg.ListsDirectories() {
		r.dirs = append(r.dirs, r.resolve("the current directory", cfg.Dirs.Cwd))
	}
	for _, dir := range cfg.RWDirs {
		r.dirs = append(r.dirs, r.resolve("rw_dirs", dir))
	}
	for _, dir := range cfg.RODirs {
		entry := r.resolve("ro_dirs", dir)
		entry.readOnly = true
		r.dirs = append(r.dirs, entry)
	}
	if cfg.WorkspaceRoot != "" {
		workspace := r.resolve("the workspace", cfg.WorkspaceRoot)
		holder := r.holder(workspace.resolved)
		workspace.readOnly = holder != nil && holder.readOnly
		r.dirs = append([]listed{workspace}, r.dirs...)
	}
	for _, mount := range cfg.Mounts {
		entry := r.resolve("mounts", mount.Source)
		entry.target, entry.readOnly = mount.Target, mount.ReadOnly
		r.mounts = append(r.mounts, entry)
	}
}

// holder returns the innermost listed directory that holds a real path.
func (r *ResolvedPaths) holder(path string) (innermost *listed) {
	for i, dir := range r.dirs {
		if paths.Within(path, dir.resolved) && (innermost == nil || len(dir.resolved) >= len(innermost.resolved)) {
			innermost = &r.dirs[i]
		}
	}
	return innermost
}

// workdir is the workspace; else the current directory, if it is visible; else the first one listed.
func (r *ResolvedPaths) workdir(cfg *config.Config) string {
	if cwd := r.seen.Real(cfg.Dirs.Cwd); cfg.WorkspaceRoot == "" && r.holder(cwd) != nil {
		return cwd
	}
	return r.dirs[0].resolved
}

// HomeDir is where an agent's home is kept. The name is empty for a sandbox with no agent.
func HomeDir(cfg *config.Config, agent string) string {
	if cfg.ToolStateDir != "" {
		return cfg.ToolStateDir
	}
	if agent == "" {
		agent = "_exec" // no vendor's name starts like this
	}
	return filepath.Join(cfg.DataDir, "homes", cfg.WorkspaceName, agent)
}

func (r *ResolvedPaths) listHome(request Request) error {
	cfg, agent, name := request.Config, request.Agent, ""
	if agent != nil {
		name = agent.Name
		if cfg.AgentStateDir != "" {
			r.state = r.resolve("agent_state_dir", cfg.AgentStateDir)
		}
	}
	r.home = r.resolve("tool_state_dir", HomeDir(cfg, name))
	for _, path := range cfg.AuthPaths {
		entry := r.resolve("auth_paths", path)
		entry.readOnly, entry.target = true, filepath.Join(".agent-auth", filepath.Base(path))
		for _, home := range []string{r.seen.Real(cfg.Dirs.Home), cfg.Dirs.Home} {
			if paths.Within(path, home) {
				entry.target = paths.Rel(path, home)
			}
		}
		switch {
		case agent != nil && entry.target == filepath.Clean(agent.State) && r.state.resolved == "":
			r.state, r.state.readOnly = entry, false // the agent cannot work with its own folder read-only
		case agent != nil && entry.target == filepath.Clean(agent.State) && r.state.resolved == entry.resolved:
		case agent != nil && agent.Login.File != "" && entry.target == filepath.Join(agent.State, agent.Login.File):
			return fmt.Errorf("auth_paths: %s could not save a refreshed login to %s, which would sign you out; share its folder with --agent-state-dir ~/%s",
				agent.Name, path, agent.State)
		default:
			r.auth = append(r.auth, entry)
		}
	}
	return nil
}

func (r *ResolvedPaths) checkExist() error {
	var problems []error
	for _, entry := range slices.Concat(r.dirs, r.mounts, r.auth) {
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

// inHome returns the host directory that holds a path in the agent's home, and its name there.
func (r *ResolvedPaths) inHome(request Request, name string) (root, rest string) {
	if state := filepath.Clean(request.Agent.State); r.state.resolved != "" && paths.Within(name, state) {
		return r.state.resolved, paths.Rel(name, state)
	}
	return r.home.resolved, name
}

func (r *ResolvedPaths) homePath(request Request, name string) string {
	root, rest := r.inHome(request, name)
	return filepath.Join(root, rest)
}

func (r *ResolvedPaths) listSkills(request Request) error {
	cfg := request.Config
	for _, dir := range cfg.SkillDirs {
		if !paths.IsDir(dir) {
			return fmt.Errorf("skill_dirs: %s is not a directory; create it, or correct the path", dir)
		}
	}
	if request.Agent == nil || request.Agent.Skills == "" || request.Task.HomeOnly {
		return nil
	}
	dirs := slices.Clone(cfg.SkillDirs)
	if len(dirs) == 0 {
		dirs = append(dirs, filepath.Join(r.workdir(cfg), "skills"))
	}
	// The folder that the skills are mounted over keeps showing its own.
	found, notes := skills.Find(append(dirs, r.homePath(request, request.Agent.Skills)))
	if count := len(found) + len(r.dirs) + len(r.mounts); count > MaxListed {
		return tooMany(count)
	}
	r.notes = append(r.notes, notes...)
	for _, skill := range found {
		entry := r.resolve("skill", skill.Dir)
		entry.target, entry.readOnly = skill.Name, true
		r.skills = append(r.skills, entry)
	}
	return nil
}

func (r *ResolvedPaths) findEscapes(cfg *config.Config, others []listed) {
	untrusted := func(entry listed, roots []string) bool {
		return slices.ContainsFunc(entry.links, func(link string) bool { return paths.WithinAny(link, roots) })
	}
	// A link that stays among the directories listed outright shows nothing new.
	var readable, writable []string
	for _, entry := range slices.Concat(r.dirs, r.mounts) {
		if untrusted(entry, r.agentWritten) {
			continue
		}
		if readable = append(readable, entry.resolved); !entry.readOnly {
			writable = append(writable, entry.resolved)
		}
	}
	skillRoots := slices.Concat(r.agentWritten, []string{r.workdir(cfg)})
	for _, dir := range cfg.Project.Settings.SkillDirs {
		skillRoots = append(skillRoots, r.seen.Real(dir)) // a clone's links are no more the user's than an agent's
	}
	flags := cfg.Flags
	typed := slices.Concat(flags.RWDirs, flags.RODirs, flags.SkillDirs, flags.AuthPaths, flags.EnvFiles, flags.Mounts.Sources(),
		[]string{flags.WorkspaceRoot, flags.Guidelines, flags.Image, flags.DataDir, flags.CacheDir, flags.ToolStateDir, flags.AgentStateDir})
	var destinations []string
	for _, entry := range slices.Concat(r.dirs, r.mounts, r.auth, r.skills, others, []listed{r.home, r.state}) {
		roots, shown := r.agentWritten, writable
		if entry.readOnly {
			shown = readable
		}
		if entry.setting == "skill" {
			roots, shown = skillRoots, slices.Concat(readable, skillRoots)
		} else if entry.setting != "the CA bundle" && entry.setting != "tool_state_dir" && entry.setting != "agent_state_dir" {
			destinations = append(destinations, entry.resolved)
		}
		if untrusted(entry, roots) && !paths.WithinAny(entry.resolved, shown) {
			text := fmt.Sprintf("follow a link from %s to %s, for %s", entry.spelled, entry.resolved, entry.setting)
			r.Escapes = append(r.Escapes, config.LinkGrant(text, entry.resolved, entry.readOnly))
			if slices.Contains(typed, entry.spelled) || entry.setting == "skill" && slices.Contains(typed, filepath.Dir(entry.spelled)) {
				r.TypedEscapes = append(r.TypedEscapes, r.Escapes[len(r.Escapes)-1])
			}
		}
	}
	r.Fingerprint = paths.Digest(slices.Sorted(slices.Values(destinations))...)
}
