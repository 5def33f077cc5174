package plan

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// repository is a work tree and where git keeps its data.
type repository struct {
	top string
	// gitDir is this work tree's own data, and common what it shares with linked ones.
	// Both are empty if .git leads somewhere that cannot be trusted.
	gitDir, common string
	// nested is set for one that a walk found, and for its submodules.
	nested bool
	// mode is empty for a repository around the project of which nothing is mounted.
	mode config.GitMode
	// needsMounts lists the parts of the repository that no view shows yet.
	needsMounts []string
	// configured is set if the agent could change files that the configuration names. Only then is it read.
	configured bool
	// settings may go beyond what git applies, which is in applied if git was asked.
	settings, applied []hostgit.Setting
	// configText is the config file in common.
	configText string
}

func (r repository) dotGit() string { return filepath.Join(r.top, ".git") }

// dotGits names each repository as a walk would.
func (r repositories) dotGits() (all []string) {
	for _, repo := range r.all {
		all = append(all, repo.dotGit(), repo.common)
	}
	return all
}

// commons lists the git directories that the run shows.
func (r repositories) commons() (all []string) {
	for _, repo := range r.all {
		if repo.mode != "" {
			all = append(all, repo.common)
		}
	}
	return all
}

// repositories is what the listed directories have of git.
type repositories struct {
	all []repository
	// primary holds the working directory. It is zero if no repository does.
	primary repository
	// unmounted are the nested ones that no mount protects, so that they are only checked. excess are the tops of those that there was no room for.
	unmounted, excess []string
	// identity is the configuration that applies in the working directory.
	identity []hostgit.Setting
}

// findRepositories returns the repository of each listed directory, their submodules, and the nested ones.
func findRepositories(cfg *config.Config, project project, nested []string, views []view, git gitConfig, links paths.Links) (repositories, error) {
	if len(project.dirs) == 0 {
		return repositories{}, nil
	}
	visible := visibleIn(views)
	s := repositorySearch{
		mode: cfg.Git, home: links.Real(cfg.Dirs.Home), workdir: project.workdir, visible: maps.Clone(visible), git: git, links: links,
		hasDotGit: map[string]bool{}, visited: map[string]bool{},
		usersSettings: sync.OnceValues(func() ([]hostgit.Setting, error) { return git.Settings("", "") }),
	}
	s.primaryTop = s.nearestTop(project.workdir)
	var listed, outer []string
	for _, dir := range slices.Concat([]string{project.workdir}, project.entries().resolved()) {
		top := s.nearestTop(dir)
		listed = append(listed, top)
		// The agent could have made this .git, to shed the rules of the repository around it.
		for top != "" && visible.writable(top) {
			top = s.nearestTop(filepath.Dir(top))
			outer = append(outer, top)
		}
	}
	if err := s.visit(listed, origin{mountWithin: "/"}); err != nil {
		return repositories{}, err
	}
	if err := s.visit(outer, origin{}); err != nil {
		return repositories{}, err
	}
	err := s.visitNested(nested, views, func(path string) bool { return unprotected(path, cfg.Unprotect, project.roots, links) })
	if err != nil {
		return repositories{}, err
	}
	s.found.identity = s.found.primary.settings
	if s.primaryTop == "" && cfg.Git != config.GitHidden {
		s.found.identity, err = s.usersSettings()
	}
	return s.found, err
}

// repositorySearch is the state of findRepositories.
type repositorySearch struct {
	mode                      config.GitMode
	home, workdir, primaryTop string
	// visible grows by each repository that has to be mounted.
	visible            visibility
	git                gitConfig
	links              paths.Links
	hasDotGit, visited map[string]bool
	found              repositories
	// usersSettings are those that apply outside any repository.
	usersSettings func() ([]hostgit.Setting, error)
}

// nearestTop returns the work tree that holds dir, or "". It stops short of the home
// directory, where a repository would hold the user's dotfiles.
func (s *repositorySearch) nearestTop(dir string) string {
	for ; !paths.Within(s.home, dir); dir = filepath.Dir(dir) {
		if s.isTop(dir) {
			return dir
		}
	}
	return ""
}

func (s *repositorySearch) isTop(dir string) bool {
	if _, asked := s.hasDotGit[dir]; !asked {
		s.hasDotGit[dir] = paths.Exists(filepath.Join(dir, ".git"))
	}
	return s.hasDotGit[dir]
}

// origin is how a work tree was found.
type origin struct {
	// mountWithin holds whatever may be mounted for it. Only a listed directory can bring in a
	// repository from anywhere, since the agent may have written .gitmodules.
	mountWithin string
	submodule   bool
	// nested is set for one that a walk found, and for its submodules.
	nested bool
}

// visit adds the repository at each top, and then their submodules.
func (s *repositorySearch) visit(tops []string, from origin) error {
	var added []repository
	for _, top := range tops {
		if top == "" || s.visited[top] {
			continue
		}
		s.visited[top] = true
		repo, err := s.inspect(top, from)
		if err != nil {
			return err
		}
		if top == s.primaryTop {
			s.found.primary = repo
		}
		added = append(added, repo)
	}
	s.found.all = append(s.found.all, added...)
	for _, parent := range added {
		dirs, err := s.submodules(parent)
		if err != nil {
			return err
		}
		below := origin{submodule: true, nested: from.nested}
		if paths.Within(parent.common, from.mountWithin) {
			below.mountWithin = parent.common
		}
		if err := s.visit(dirs, below); err != nil {
			return err
		}
	}
	return nil
}

// inspect decides the mode and the mounts of the repository at top, and reads its configuration.
func (s *repositorySearch) inspect(top string, from origin) (repository, error) {
	repo, err := s.read(top, from)
	if err != nil {
		return repo, err
	}
	if repo.nested = from.nested; repo.common != "" {
		repo.configText = readConfig(repo.common)
	}
	primary, shown := top == s.primaryTop, s.visible.shows(top)
	switch worksInIt := s.visible.writable(top) || primary && s.visible.writable(s.workdir); {
	case from.mountWithin == "" && !shown:
	case s.mode == config.GitWrite && !worksInIt:
		repo.mode = config.GitReadOnly
	default:
		repo.mode = s.mode
	}
	if paths.Within(repo.common, from.mountWithin) && s.mode != config.GitHidden && (primary || shown) {
		for _, path := range []string{repo.common, repo.dotGit()} {
			if !s.visible.shows(path) && s.links.Real(path) == path {
				repo.needsMounts = append(repo.needsMounts, path)
				s.visible[path] = repo.mode == config.GitWrite
			}
		}
	}
	repo.configured = primary || s.visible.writableAround(top)
	switch {
	case !repo.configured:
	case from.nested && !containsAny(repo.configText, "hookspath", "fsmonitor", "[include", "worktreeconfig"): // there may be hundreds
		repo.settings, err = s.usersSettings()
	default:
		if repo.applied, err = s.git.Settings(repo.gitDir, repo.common); err == nil {
			repo.settings, err = withIgnoredConfig(repo, s.git)
		}
	}
	return repo, err
}

// submodules returns the visible work trees that .gitmodules names.
func (s *repositorySearch) submodules(parent repository) (tops []string, err error) {
	text, _ := textfile.ReadIn(parent.top, ".gitmodules", textfile.MiB)
	if text == "" {
		return nil, nil
	}
	settings, err := s.git.Paths(text)
	for _, setting := range settings {
		switch dir := filepath.Join(parent.top, setting.Value); {
		case !strings.HasSuffix(setting.Key, ".path") || !filepath.IsLocal(setting.Value) || s.links.Real(dir) != dir || !s.isTop(dir):
		case s.visible.shows(dir), s.visible.writable(config.GitDirOf(dir)): // from a subdirectory, only its git directory may show
			tops = append(tops, dir)
		}
	}
	return tops, err
}

// read follows top/.git. An agent may have written it, so a directory that
// no view shows counts only if that directory names this work tree in turn.
func (s *repositorySearch) read(top string, from origin) (repo repository, err error) {
	repo.top = top
	switch gitDir := config.GitDirOf(top); {
	case gitDir == repo.dotGit():
		repo.gitDir, repo.common = gitDir, gitDir
	case gitDir == "" || !isGitDir(gitDir):
	case filepath.Base(filepath.Dir(gitDir)) == "worktrees":
		// The record is no proof if the agent could have written it, so what it brings in must be a repository too.
		common := filepath.Dir(filepath.Dir(gitDir))
		trusted := s.visible.shows(common) || !s.visible.shows(gitDir) && isGitDir(common) && paths.IsDir(filepath.Join(common, "objects"))
		if trusted && !from.submodule && config.PathInFile(gitDir, "gitdir", "") == repo.dotGit() {
			repo.gitDir, repo.common = gitDir, common
		}
	default:
		trusted := s.visible.shows(gitDir)
		if !trusted {
			trusted, err = s.namesWorktree(gitDir, top)
		}
		if trusted {
			repo.gitDir, repo.common = gitDir, gitDir
		}
	}
	return repo, err
}

// isGitDir does not rely on HEAD, which the agent can delete to shed the rules on the other files.
func isGitDir(dir string) bool {
	return slices.ContainsFunc([]string{"HEAD", "config", "gitdir"}, func(name string) bool { return paths.Exists(filepath.Join(dir, name)) })
}

// namesWorktree reports whether the config in a submodule's gitDir names top.
func (s *repositorySearch) namesWorktree(gitDir, top string) (bool, error) {
	settings, err := s.git.Paths(readConfig(gitDir))
	return config.RealFrom(gitDir, hostgit.Last(settings, "core.worktree")) == top, err
}

func readConfig(gitDir string) string {
	text, _ := textfile.ReadIn(gitDir, "config", textfile.MiB)
	return text
}
