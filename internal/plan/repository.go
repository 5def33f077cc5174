package plan

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// gitConfig is what planning asks the host's git. An error means that it gave no answer.
type gitConfig interface {
	Settings(gitDir, common string) ([]hostgit.Setting, error)
	Paths(text string) ([]hostgit.Setting, error)
}

// repository is a work tree and where git keeps its data.
type repository struct {
	top string
	// gitDir is this work tree's own data, and common what it shares with linked ones.
	// Both are empty if .git leads somewhere that does not point back.
	gitDir, common string
	mode           config.GitMode
	// needsMounts lists the parts of the repository that no view shows yet.
	needsMounts []string
	// configured is set if the agent could change files that the configuration names. Only then is it read.
	configured bool
	settings   []hostgit.Setting
}

func (r repository) dotGit() string { return filepath.Join(r.top, ".git") }

// repositories is what the listed directories have of git.
type repositories struct {
	all []repository
	// primary holds the working directory. It is zero if no repository does.
	primary repository
	// absent lists each .git that does not exist, and that host git would use if it did.
	absent []string
	// identity is the configuration that applies in the working directory.
	identity []hostgit.Setting
}

// findRepositories returns the repository of each listed directory, and their submodules.
func findRepositories(cfg *config.Config, project project, visible visibility, git gitConfig, links paths.Links) (repositories, error) {
	if len(project.dirs) == 0 {
		return repositories{}, nil
	}
	s := repositorySearch{
		mode: cfg.Git, home: links.Real(cfg.Dirs.Home), workdir: project.workdir, visible: maps.Clone(visible), git: git, links: links,
		hasDotGit: map[string]bool{}, visited: map[string]bool{},
	}
	s.primaryTop = s.nearestTop(project.workdir)
	for _, dir := range slices.Concat([]string{project.workdir}, project.entries().resolved()) {
		top := s.nearestTop(dir)
		if err := s.visit(top); err != nil {
			return repositories{}, err
		}
		if top != dir && !paths.IsFile(dir) {
			s.found.absent = append(s.found.absent, filepath.Join(dir, ".git"))
		}
	}
	var err error
	if s.found.identity = s.found.primary.settings; s.primaryTop == "" && cfg.Git != config.GitHidden {
		s.found.identity, err = git.Settings("", "")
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

// visit adds the repository at top, and its submodules.
func (s *repositorySearch) visit(top string) error {
	if top == "" || s.visited[top] {
		return nil
	}
	s.visited[top] = true
	repo, err := s.read(top)
	if err != nil {
		return err
	}
	primary := top == s.primaryTop
	worksInIt := s.visible.writable(top) || primary && s.visible.writable(s.workdir)
	if repo.mode = s.mode; s.mode == config.GitWrite && !worksInIt {
		repo.mode = config.GitReadOnly
	}
	if repo.gitDir != "" && s.mode != config.GitHidden && (primary || s.visible.shows(top)) {
		for _, path := range []string{repo.common, repo.dotGit()} {
			if !s.visible.shows(path) && s.links.Real(path) == path {
				repo.needsMounts = append(repo.needsMounts, path)
				s.visible[path] = repo.mode == config.GitWrite
			}
		}
	}
	if repo.configured = primary || s.visible.writable(top); repo.configured {
		if repo.settings, err = s.git.Settings(repo.gitDir, repo.common); err != nil {
			return err
		}
	}
	if primary {
		s.found.primary = repo
	}
	s.found.all = append(s.found.all, repo)
	return s.visitSubmodules(repo)
}

// visitSubmodules visits the directories that .gitmodules names.
func (s *repositorySearch) visitSubmodules(parent repository) error {
	text, _ := textfile.ReadIn(parent.top, ".gitmodules", textfile.MiB)
	if text == "" {
		return nil
	}
	settings, err := s.git.Paths(text)
	if err != nil {
		return err
	}
	for _, setting := range settings {
		switch dir := filepath.Join(parent.top, setting.Value); {
		case !strings.HasSuffix(setting.Key, ".path") || !filepath.IsLocal(setting.Value) || s.links.Real(dir) != dir:
		case !s.isTop(dir):
			s.found.absent = append(s.found.absent, filepath.Join(dir, ".git"))
		case s.visible.shows(dir):
			if err := s.visit(dir); err != nil {
				return err
			}
		}
	}
	return nil
}

// read follows top/.git. An agent may have written it, so a directory that it
// names counts only if that directory names this work tree in turn.
func (s *repositorySearch) read(top string) (repository, error) {
	repo := repository{top: top}
	gitDir := config.GitDirOf(top)
	switch {
	case gitDir == repo.dotGit():
		repo.gitDir, repo.common = gitDir, gitDir
	case gitDir == "" || !paths.Exists(filepath.Join(gitDir, "HEAD")):
	case filepath.Base(filepath.Dir(gitDir)) == "worktrees":
		if config.PathInFile(gitDir, "gitdir", "") == repo.dotGit() {
			repo.gitDir, repo.common = gitDir, filepath.Dir(filepath.Dir(gitDir))
		}
	case s.visible.shows(gitDir):
		repo.gitDir, repo.common = gitDir, gitDir
	default:
		pointsBack, err := s.namesWorktree(gitDir, top)
		if err != nil || !pointsBack {
			return repo, err
		}
		repo.gitDir, repo.common = gitDir, gitDir
	}
	return repo, nil
}

// namesWorktree reports whether the config in a submodule's gitDir names top.
func (s *repositorySearch) namesWorktree(gitDir, top string) (bool, error) {
	text, _ := textfile.ReadIn(gitDir, "config", textfile.MiB)
	settings, err := s.git.Paths(text)
	return config.RealFrom(gitDir, hostgit.Last(settings, "core.worktree")) == top, err
}
