package plan

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/privategit"
)

// maxPrivate bounds the repositories that the agent gets its own of, since each slows the start. Their submodules do not count.
const maxPrivate = 100

var reasons = map[privategit.Mode]string{
	privategit.ReadOnly: "a private repository, which follows yours and takes no commits",
	privategit.Write:    "a private repository, whose commits reach yours",
	privategit.Copy:     "a private repository, whose commits wait for apply",
}

// privateGit is how the repositories are shown: each as one of the agent's own, or else read-only as it is.
type privateGit struct {
	restrictions
	repositories []privategit.Repository
}

// gitPlanner decides how each repository is shown.
type gitPlanner struct {
	request Request
	project project
	// listed is what the user's own mounts show, and visible adds the repositories.
	listed, visible visibility
	// others are the rules that are not git's.
	others []rule
	// history is set if the user asked for it even where the top is not listed.
	history bool
	git     gitConfig
	links   paths.Links
	out     privateGit
}

func (g *gitPlanner) plan(repos repositories) (privateGit, error) {
	if g.request.Task.HomeOnly || g.request.Config.Git == config.GitHidden {
		return g.out, nil
	}
	system := g.systemConfig(repos.identity, repos.primary.common)
	g.out.additions = combine(g.out.additions, system)
	byCommon, order := map[string][]repository{}, []string(nil)
	for _, repo := range repos.all {
		if repo.mode != "" && repo.common != "" && g.visible.shows(repo.common) && !g.hasRule(repo.common, covered) {
			if byCommon[repo.common] = append(byCommon[repo.common], repo); len(byCommon[repo.common]) == 1 {
				order = append(order, repo.common)
			}
		}
	}
	var own, excess []string
	for _, common := range order {
		repo := byCommon[common][0]
		made, isSubmodule := g.describe(byCommon[common]), paths.WithinAny(common, own)
		isWanted := !repo.nested || made.Mode == privategit.Write
		if !isSubmodule && (!isWanted || len(own) >= maxPrivate) {
			if made.Mode == privategit.Write {
				excess = append(excess, repo.top)
			}
			if err := g.showReadOnly(repo, made); err != nil {
				return g.out, err
			}
			continue
		}
		if repo.applied == nil {
			var err error
			if repo.applied, err = g.git.Settings(repo.gitDir, common); err != nil {
				return g.out, err
			}
		}
		if g.showPrivate(repo, made, repo.applied) {
			own = append(own, common)
		} else if err := g.showReadOnly(repo, made); err != nil {
			return g.out, err
		}
	}
	if len(excess) > 0 {
		g.out.note("the agent can commit in only %d repositories, so these are read-only; list fewer directories: %s", maxPrivate, console.Few(excess))
	}
	if top := repos.primary.top; repos.primary.gitDir != "" && !g.listed.shows(top) {
		g.out.note("only a part of the repository is mounted; for all of it, start in %s or add it with --rw-dir", console.Line(top))
	}
	if slices.ContainsFunc(g.out.repositories, func(r privategit.Repository) bool { return r.Mode == privategit.ReadOnly }) {
		g.out.additions = combine(g.out.additions, refuseGitWrites())
	}
	return g.out, nil
}

// hasRule reports whether a rule of at least some strength covers a path.
func (g *gitPlanner) hasRule(path string, least effect) bool {
	return slices.ContainsFunc(g.others, func(r rule) bool { return r.effect >= least && paths.Within(path, r.path) })
}

// describe decides what the agent gets of a repository, given its work trees.
func (g *gitPlanner) describe(trees []repository) privategit.Repository {
	common := trees[0].common
	made := privategit.Repository{Name: paths.Digest(common), Common: common}
	hasHistory, isOpen := g.history || g.listed.shows(common), !g.project.dirs.readOnlyAt(common) && !g.hasRule(common, protected)
	if filepath.Base(common) == ".git" {
		made.Top = filepath.Dir(common)
	}
	for _, tree := range trees {
		if tree.gitDir == common && tree.top != common && made.Top == "" {
			made.Top = tree.top
		}
		hasHistory = hasHistory || g.listed.shows(tree.top)
		switch inCopy := paths.Within(g.project.workspace, tree.top) || paths.Within(tree.top, g.project.workspace); {
		case !isOpen:
		case g.request.Copy.Dir != "" && inCopy && g.listed.writable(g.project.workdir):
			made.Mode = privategit.Copy
		case tree.mode == config.GitWrite && g.visible.writable(common):
			made.Mode = privategit.Write
		}
		if pin := g.request.Copy.Pinned; pin != nil && pin.GitDir == tree.gitDir {
			made.Pinned = pin
		}
	}
	if hasHistory {
		made.Borrowed = insideGit + "/" + made.Name
	}
	return made
}

// showPrivate reports whether the host's git could read the repository, without which the agent cannot have one of its own.
func (g *gitPlanner) showPrivate(repo repository, made privategit.Repository, settings []hostgit.Setting) bool {
	own := firstOwn(settings, repo.common)
	if own < 0 {
		if made.Mode == privategit.Write {
			g.out.note("git on this host cannot read %s, so that is read-only inside; check that `git status` works here", console.Line(repo.common))
		}
		return false
	}
	made.Reftable = hostgit.Last(settings, "extensions.refstorage") == "reftable"
	if worktree := hostgit.Last(settings[own:], "core.worktree"); made.Top == "" && worktree != "" {
		made.Top = config.RealFrom(repo.common, worktree)
	}
	made.Settings, made.Hooks = g.carriedSettings(repo, settings, own, made.Mode != privategit.ReadOnly)
	g.out.rules = append(g.out.rules, rule{
		path: repo.common, effect: private, source: filepath.Join(gitSource, made.Name), reason: reasons[made.Mode],
	})
	for _, store := range privategit.Stores {
		source := g.links.Real(filepath.Join(repo.common, store))
		switch {
		case made.Borrowed == "" || !paths.IsDir(source) || g.hasRule(source, covered):
		case paths.Within(source, repo.common) || g.listed.shows(source):
			g.out.mountOwn(backend.Mount{Source: source, Target: made.Borrowed + "/" + store, ReadOnly: true, Reason: "the repository's content"})
		default:
			g.out.note("git inside needs %s, to which the repository links; add it with --ro-dir", console.Line(source))
		}
	}
	for _, alternate := range alternatesOf(repo.common) {
		if made.Borrowed != "" && !g.listed.shows(g.links.Real(alternate)) {
			g.out.note("git inside needs %s, from which the repository borrows objects; add it with --ro-dir", console.Line(alternate))
		}
	}
	g.out.repositories = append(g.out.repositories, made)
	return true
}

// showReadOnly mounts the repository itself, but for any credentials in its config.
func (g *gitPlanner) showReadOnly(repo repository, made privategit.Repository) error {
	if made.Borrowed == "" {
		g.out.rules = append(g.out.rules, rule{
			path: repo.common, effect: replaced, source: g.out.generate("git/none/", ""), reason: "no git, since its history would show what is not listed",
		})
		return nil
	}
	g.out.restrict(repo.common, protected, "git read-only")
	replace := func(name, source, reason string) {
		if paths.IsFile(name) && source != "" {
			g.out.rules = append(g.out.rules, rule{path: g.links.Real(name), effect: replaced, source: source, reason: reason})
		}
	}
	if pin := made.Pinned; pin != nil && pin.Commit != "" {
		replace(filepath.Join(pin.GitDir, "index"), pin.Index, "git, as at submission")
		replace(filepath.Join(pin.GitDir, "HEAD"), g.out.generate("git/HEAD", pin.Commit+"\n"), "git, as at submission")
	}
	if !containsAny(repo.configText, append([]string{"@"}, hostgit.SecretWords...)...) {
		return nil
	}
	settings, err := g.git.Paths(repo.configText)
	replace(filepath.Join(repo.common, "config"), g.out.generate("git/"+made.Name, hostgit.Format(settings)), "git config, without its credentials")
	return err
}

// finish completes the repositories once the mounts are known.
func (p privateGit) finish(mounts mountsByTarget, home agentHome) []privategit.Repository {
	if len(p.repositories) == 0 {
		return nil
	}
	access := privategit.Paths{}
	for i := range p.repositories {
		repo := &p.repositories[i]
		repo.Paths, repo.Home = access, home.inside
	}
	for target, mount := range mounts {
		if filepath.IsAbs(mount.Source) {
			access[mount.Source] = max(access[mount.Source], privategit.Readable)
			if !mount.ReadOnly {
				access[mount.Source] = privategit.Writable
			}
		}
		if parent, found := mounts.enclosing(target); found && filepath.IsAbs(parent.Source) && shownAt(parent, target) != mount.Source {
			access[shownAt(parent, target)] = cmp.Or(access[shownAt(parent, target)], privategit.Hidden)
		}
	}
	return p.repositories
}
