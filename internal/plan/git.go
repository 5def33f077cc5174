package plan

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
)

// planGit mounts the repositories that lie outside the listed directories, and sets git up inside.
func planGit(request Request, repos repositories, links paths.Links) (out additions) {
	switch {
	case request.Task.HomeOnly:
		return out
	case request.Config.Git == config.GitHidden:
		return removeGit(usesHostImage(request.Config.Settings), links)
	}
	out = passIdentity(repos.identity, request.Host.Env)
	for _, repo := range repos.all {
		for _, path := range repo.needsMounts {
			out.mount(backend.Mount{Source: path, Target: path, ReadOnly: repo.mode != config.GitWrite, Reason: "the repository, git " + string(repo.mode)})
		}
	}
	if repo := repos.primary; repo.top != "" && repo.gitDir == "" {
		out.note("%q leads to a repository that does not point back, so git will not work; if it is yours, add it with --ro-dir", repo.dotGit())
	}
	if len(repos.excess) > 0 {
		out.note("only %d repositories can be mounted, so the agent can change or delete the others, though what it plants there is set aside; list fewer directories to protect them: %s",
			maxNested, console.Few(repos.excess))
	}
	return out
}

// passIdentity gives git inside the user's name and email, and nothing else of their configuration.
func passIdentity(settings []hostgit.Setting, env map[string]string) (out additions) {
	// Directories that the engine makes above a mount belong to root, which git takes for an attack.
	lines := []string{"[include]", "path = /etc/gitconfig", "[safe]", "directory = *", "[user]"}
	for _, field := range []string{"name", "email"} {
		configured := hostgit.Last(settings, "user."+field)
		if configured != "" {
			lines = append(lines, field+` = "`+strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(configured)+`"`)
		}
		for _, role := range []string{"GIT_AUTHOR_", "GIT_COMMITTER_"} { // git before 2.32 reads only these
			name := role + strings.ToUpper(field)
			if value := cmp.Or(env[name], configured); value != "" {
				out.set(name, literal(value))
			}
		}
	}
	out.generate("gitconfig", strings.Join(lines, "\n")+"\n")
	out.set("GIT_CONFIG_SYSTEM", literal(insideFiles+"/gitconfig"))
	out.set("GIT_DISCOVERY_ACROSS_FILESYSTEM", literal("1"))
	return out
}

func removeGit(hostImage bool, links paths.Links) (out additions) {
	const usual = "/usr/bin/git"
	script := out.generate("bin/git", "#!/bin/sh\necho 'git is switched off in this sandbox (--git hidden)' >&2\nexit 127\n")
	out.searchFirst("PATH", insideFiles+"/bin")
	if !hostImage || paths.Exists(usual) && links.Real(usual) == usual {
		out.mountOwn(backend.Mount{Source: script, Target: usual, ReadOnly: true, Reason: "git hidden"})
	}
	return out
}

// restrictGit applies the git mode to each repository.
func restrictGit(repos repositories, visible visibility, links paths.Links) restrictions {
	var parts []restrictions
	for _, repo := range repos.all {
		if repo.mode != "" {
			parts = append(parts, restrictRepository(repo, visible, links))
		}
	}
	var unmounted restrictions
	for _, path := range repos.unmounted {
		unmounted.watch(audit.GitDir, path, visible)
	}
	return combineRestrictions(append(parts, unmounted)...)
}

func restrictRepository(repo repository, visible visibility, links paths.Links) (out restrictions) {
	add := func(effect effect, names ...string) {
		for _, name := range slices.Compact(names) {
			if resolved := links.Real(name); name != "" && paths.Exists(resolved) {
				out.restrict(resolved, effect, "git "+string(repo.mode))
			}
		}
	}
	kind := audit.ClosedGitDir
	if repo.mode == config.GitWrite {
		kind = audit.GitDir
	}
	out.watch(kind, repo.common, visible)
	if repo.mode == config.GitHidden {
		add(hidden, repo.dotGit(), repo.common)
		return out
	}
	if repo.gitDir == "" {
		add(protected, repo.dotGit())
		return out
	}
	if clean, changed := withoutCredentials(repo.configText); changed {
		source := out.generate("git/"+paths.Digest(repo.common), clean)
		out.rules = append(out.rules, rule{
			path: links.Real(filepath.Join(repo.common, "config")), effect: replaced, source: source, reason: "git config, without its credentials",
		})
	}
	if repo.gitDir != repo.dotGit() && links.Real(repo.dotGit()) == repo.dotGit() {
		add(protected, repo.dotGit())
	}
	if repo.mode != config.GitWrite {
		add(protected, repo.common)
		return out
	}
	add(pinned, repo.common, repo.gitDir)
	if repo.pointsBack { // it lies among another work tree's files, which may be protected
		add(reopened, repo.gitDir)
	}
	for _, name := range []string{"config", "config.worktree", "hooks", "worktrees", "commondir", "gitdir"} {
		add(protected, filepath.Join(repo.common, name), filepath.Join(repo.gitDir, name))
	}
	return out
}
