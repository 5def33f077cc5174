package plan

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// repository is a work tree and where git keeps its data.
type repository struct {
	top string
	// gitDir is this work tree's own data, and common what it shares with linked ones.
	// Both are empty if .git leads somewhere that does not point back.
	gitDir, common string
}

func (r repository) dotGit() string { return filepath.Join(r.top, ".git") }

// findRepository looks in dir and above it. It stops short of the home directory,
// where a repository would hold the user's dotfiles.
func (p *planner) findRepository(dir string) (repository, bool) {
	for home := p.seen.Real(p.Config.Dirs.Home); !paths.Within(home, dir); dir = filepath.Dir(dir) {
		if repo, found := p.repositoryAt(dir); found {
			return repo, true
		}
	}
	return repository{}, false
}

// repositoryAt reads top/.git. An agent may have written it, so a directory that it
// names counts only if that directory names this work tree in turn.
func (p *planner) repositoryAt(top string) (repository, bool) {
	repo := repository{top: top}
	info, err := os.Lstat(repo.dotGit())
	if err != nil {
		return repo, false
	}
	if info.IsDir() {
		repo.gitDir, repo.common = repo.dotGit(), repo.dotGit()
		return repo, true
	}
	gitDir := p.seen.Real(repo.dotGit())
	if info.Mode().IsRegular() {
		gitDir = pathInFile(top, ".git", "gitdir:")
	}
	switch {
	case gitDir == "" || !paths.Exists(filepath.Join(gitDir, "HEAD")):
	case filepath.Base(filepath.Dir(gitDir)) == "worktrees":
		if pathInFile(gitDir, "gitdir", "") == repo.dotGit() {
			repo.gitDir, repo.common = gitDir, filepath.Dir(filepath.Dir(gitDir))
		}
	case p.shown(gitDir) || p.submoduleWorktree(gitDir) == top:
		repo.gitDir, repo.common = gitDir, gitDir
	}
	return repo, true
}

func (p *planner) submoduleWorktree(gitDir string) string {
	text, _ := textfile.ReadIn(gitDir, "config", textfile.MiB)
	settings, _ := p.Git.Paths(text)
	return from(gitDir, hostgit.Last(settings, "core.worktree"))
}

// pathInFile reads a file that holds one path, relative to its own directory.
func pathInFile(dir, name, prefix string) string {
	text, _ := textfile.ReadIn(dir, name, textfile.MiB)
	return from(dir, strings.TrimSpace(strings.TrimPrefix(text, prefix)))
}

func from(dir, path string) string {
	if path == "" {
		return ""
	}
	if !filepath.IsAbs(path) {
		path = dir + "/" + path
	}
	return paths.Real(path)
}

// submodules lists the directories that .gitmodules names.
func (p *planner) submodules(repo repository) (dirs []string) {
	text, err := textfile.ReadIn(repo.top, ".gitmodules", textfile.MiB)
	if err != nil {
		return nil
	}
	settings, _ := p.Git.Paths(text)
	for _, setting := range settings {
		if dir := filepath.Join(repo.top, setting.Value); strings.HasSuffix(setting.Key, ".path") && filepath.IsLocal(setting.Value) && p.seen.Real(dir) == dir {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}
