package plan

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// planGit applies the git mode to the repository of each listed directory, and to its submodules.
func (p *planner) planGit() error {
	seen := map[string]bool{}
	var identity []hostgit.Setting
	var visit func(repo repository)
	visit = func(repo repository) {
		if seen[repo.top] {
			return
		}
		seen[repo.top] = true
		primary := p.GitTop == "" && paths.Within(p.Workdir, repo.top)
		p.planRepository(repo, primary)
		if primary || p.writableRoot(repo.top) != "" {
			settings, _ := p.Git.Settings(repo.gitDir, repo.common)
			p.protectConfigured(repo, settings)
			if primary {
				identity, p.GitDir, p.GitTop = settings, repo.gitDir, repo.top
			}
		}
		for _, dir := range p.submodules(repo) {
			if nested, found := p.repositoryAt(dir); !found {
				p.watch(audit.DotGit, filepath.Join(dir, ".git"))
			} else if p.shown(dir) {
				visit(nested)
			}
		}
	}
	dirs := []string{p.Workdir}
	for _, entry := range slices.Concat(p.dirs, p.mounts) {
		dirs = append(dirs, entry.resolved)
	}
	for _, dir := range dirs {
		repo, found := p.findRepository(dir)
		if found {
			visit(repo)
		}
		if (!found || repo.top != dir) && !paths.IsFile(dir) {
			p.watch(audit.DotGit, filepath.Join(dir, ".git"))
		}
	}
	if p.Config.Git == "hidden" {
		p.removeGit()
		return nil
	}
	if p.GitTop == "" {
		identity, _ = p.Git.Settings("", "")
	}
	p.passIdentity(identity)
	return nil
}

func (p *planner) planRepository(repo repository, primary bool) {
	mode := string(p.Config.Git)
	worksInIt := p.writableRoot(repo.top) != "" || primary && p.writableRoot(p.Workdir) != ""
	if mode == "write" && (!worksInIt || p.Copy != "") {
		mode = "read-only"
	}
	add := func(effect effect, names ...string) {
		for _, name := range names {
			if resolved := p.seen.Real(name); name != "" && paths.Exists(resolved) {
				p.rules = append(p.rules, rule{path: resolved, effect: effect, reason: "git " + mode})
			}
		}
	}
	if repo.gitDir != repo.dotGit() {
		p.watch(audit.DotGit, repo.dotGit()) // a link cannot be mounted on, so it could be replaced
	}
	if mode == "hidden" {
		add(hidden, repo.dotGit(), repo.common)
		return
	}
	if repo.gitDir == "" {
		add(protected, repo.dotGit())
		if primary {
			p.Notes = append(p.Notes, fmt.Sprintf("%q leads to a repository that does not point back, so git will not work; if it is yours, add it with --ro-dir", repo.dotGit()))
		}
		return
	}
	if primary || p.shown(repo.top) {
		for _, path := range []string{repo.common, repo.dotGit()} {
			if !p.shown(path) && p.seen.Real(path) == path {
				p.add(backend.Mount{Source: path, Target: path, ReadOnly: mode != "write", Reason: "the repository, git " + mode})
			}
		}
	}
	p.stripCredentials(repo.common)
	if repo.gitDir != repo.dotGit() && p.seen.Real(repo.dotGit()) == repo.dotGit() {
		add(protected, repo.dotGit())
	}
	if mode != "write" {
		add(protected, repo.common)
		return
	}
	add(reopened, repo.common, repo.gitDir)
	for _, name := range []string{"config", "config.worktree", "hooks", "worktrees", "commondir", "gitdir"} {
		add(protected, filepath.Join(repo.common, name), filepath.Join(repo.gitDir, name))
	}
	p.watch(audit.GitDir, repo.common)
	if root := cmp.Or(p.writableRoot(repo.top), p.writableRoot(p.Workdir)); p.writableRoot(repo.gitDir) != "" {
		top, _ := filepath.Rel(root, repo.top)
		p.Watches = append(p.Watches, audit.Watch{Kind: audit.Index, Root: repo.gitDir, Name: ".", Worktree: &audit.Watch{Root: root, Name: top}})
	}
}

// protectConfigured protects the hooks directory and the included files that the configuration names.
func (p *planner) protectConfigured(repo repository, settings []hostgit.Setting) {
	p.protect(filepath.Join(repo.top, ".gitmodules"))
	for _, setting := range settings {
		path := setting.Included()
		if setting.Key == "core.hookspath" || setting.Key == "core.fsmonitor" && strings.Contains(setting.Value, "/") {
			path = setting.PathFrom(repo.top)
		}
		if path != "" && path != repo.top {
			p.protect(path)
		}
	}
	if repo.common == "" {
		return
	}
	// A hook is often a link to a script in the work tree.
	hooks, _ := os.ReadDir(filepath.Join(repo.common, "hooks"))
	for _, hook := range hooks {
		if hook.Type()&os.ModeSymlink != 0 {
			p.protect(p.seen.Real(filepath.Join(repo.common, "hooks", hook.Name())))
		}
	}
	if resolved := p.seen.Real(filepath.Join(repo.common, "hooks")); !paths.Within(resolved, repo.common) {
		p.protect(resolved)
	}
}

// stripCredentials hides the tokens that clones and CI checkouts leave in a repository's config.
func (p *planner) stripCredentials(gitDir string) {
	text, _ := textfile.ReadIn(gitDir, "config", textfile.MiB)
	if lower := strings.ToLower(text); !strings.Contains(text, "@") && !strings.Contains(lower, "extraheader") && !strings.Contains(lower, "credential") {
		return
	}
	clean := regexp.MustCompile(`(?i)(https?://)[^/@\s]+@`).ReplaceAllString(text, "$1")
	clean = regexp.MustCompile(`(?im)^[ \t]*(extraheader|helper|password|smtppass)[ \t]*=.*$`).ReplaceAllString(clean, "")
	if clean != text {
		name := "git/" + paths.Digest(gitDir)
		p.Files[name] = clean
		p.rules = append(p.rules, rule{
			path: p.seen.Real(filepath.Join(gitDir, "config")), effect: replaced, source: filesSource + "/" + name, reason: "git config, without its credentials",
		})
	}
}

// passIdentity gives git inside the user's name and email, and nothing else of their configuration.
func (p *planner) passIdentity(settings []hostgit.Setting) {
	// Directories that the engine makes above a mount belong to root, which git takes for an attack.
	lines := []string{"[include]", "path = /etc/gitconfig", "[safe]", "directory = *", "[user]"}
	for _, field := range []string{"name", "email"} {
		configured := hostgit.Last(settings, "user."+field)
		if configured != "" {
			lines = append(lines, field+` = "`+strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(configured)+`"`)
		}
		for _, role := range []string{"GIT_AUTHOR_", "GIT_COMMITTER_"} { // git before 2.32 reads only these
			name := role + strings.ToUpper(field)
			if value := cmp.Or(p.Host.Env[name], configured); value != "" {
				p.command.set(name, literal(value))
			}
		}
	}
	p.Files["gitconfig"] = strings.Join(lines, "\n") + "\n"
	p.command.set("GIT_CONFIG_SYSTEM", literal(insideFiles+"/gitconfig"))
	p.command.set("GIT_DISCOVERY_ACROSS_FILESYSTEM", literal("1"))
}

func (p *planner) removeGit() {
	const usual = "/usr/bin/git"
	p.Files["bin/git"] = "#!/bin/sh\necho 'git is switched off in this sandbox (--git hidden)' >&2\nexit 127\n"
	p.command.prepend("PATH", insideFiles+"/bin")
	if !p.usesHostImage() || paths.Exists(usual) && p.seen.Real(usual) == usual {
		p.addOwn(backend.Mount{Source: filesSource + "/bin/git", Target: usual, ReadOnly: true, Reason: "git hidden"})
	}
}
