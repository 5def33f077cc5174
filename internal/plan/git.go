package plan

import (
	"slices"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
)

// planGit mounts the repositories that lie outside the listed directories.
func planGit(request Request, repos repositories, links paths.Links) (out additions) {
	switch {
	case request.Task.HomeOnly:
		return out
	case request.Config.Git == config.GitHidden:
		return removeGit(usesHostImage(request.Config.Settings), links)
	}
	for _, repo := range repos.all {
		for _, path := range repo.needsMounts {
			out.mount(backend.Mount{Source: path, Target: path, ReadOnly: repo.mode != config.GitWrite, Reason: "the repository, git " + string(repo.mode)})
		}
	}
	if repo := repos.primary; repo.top != "" && repo.gitDir == "" {
		out.note("%q leads to a repository that does not point back, so git will not work; if it is yours, add it with --ro-dir", repo.dotGit())
	}
	if len(repos.excess) > 0 {
		out.note("the engine has no room for the mounts of %d repositories, so the agent can change or delete them, though what it plants there is set aside; "+
			"list fewer directories to protect them: %s", len(repos.excess), console.Few(repos.excess))
	}
	return out
}

func removeGit(hostImage bool, links paths.Links) (out additions) {
	const usual = "/usr/bin/git"
	script := out.generate("bin/git", "#!/bin/sh\necho 'git is switched off in this sandbox (--git hidden)' >&2\nexit 127\n")
	if !hostImage || paths.Exists(usual) && links.Real(usual) == usual {
		out.mountOwn(backend.Mount{Source: script, Target: usual, ReadOnly: true, Reason: "git hidden"})
	}
	return combine(out, ownProgramsFirst())
}

// restrictGit hides the repositories or else protects what leads to them. gitPlanner decides how each is shown.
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
	out.watch(audit.ClosedGitDir, repo.common, visible)
	isAgents := repo.nested && repo.mode == config.GitWrite && repo.gitDir != repo.common // a work tree that it may remove
	switch {
	case repo.mode == config.GitHidden:
		add(hidden, repo.dotGit(), repo.common)
	case repo.gitDir == "", repo.gitDir != repo.dotGit() && links.Real(repo.dotGit()) == repo.dotGit() && !isAgents:
		add(protected, repo.dotGit())
	}
	return out
}
