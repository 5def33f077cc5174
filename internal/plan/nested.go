package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
)

// maxNested bounds the mounts that repositories below the listed directories add, since each slows the start.
const maxNested = 500

// Nested is what a plan knows of the repositories below the listed directories. Finding them takes a
// walk, which runs while the engine starts. So a plan goes by the last run's, and is made again if there are others.
// Each is named by its .git or, if it is bare, by itself.
type Nested struct {
	// File holds them between runs, where no agent can write.
	File string
	// Known are those that the plan has considered, the oldest first, so that new ones never push them past maxNested.
	Known []string
	// Planned are the plan's other repositories.
	Planned []string
}

func recallNested(cfg *config.Config, workspace string, found []string) Nested {
	n := Nested{File: filepath.Join(cfg.DataDir, "runs", "repositories", paths.Digest(workspace))}
	if content, _ := os.ReadFile(n.File); len(content) > 0 {
		n.Known = strings.Split(string(content), "\x00")
	}
	n.Known = append(n.Known, n.Unknown(found)...)
	return n
}

// Unknown picks from what a walk has found the repositories that the plan lacks.
func (n Nested) Unknown(found []string) (unknown []string) {
	known := map[string]bool{}
	for _, path := range slices.Concat(n.Known, n.Planned) {
		known[path] = true
	}
	for _, path := range found {
		dir := filepath.Dir(path)
		isRecord := filepath.Base(dir) == "worktrees" && known[filepath.Dir(dir)]
		if !known[path] && !isRecord && !strings.Contains(dir+"/", "/.git/") {
			known[path], unknown = true, append(unknown, path)
		}
	}
	return unknown
}

// Remember stores the repositories for the next run. If it fails, that run only starts later.
func (n Nested) Remember(found []string) {
	all := slices.DeleteFunc(slices.Concat(n.Known, n.Unknown(found)), func(path string) bool { return !paths.Exists(path) })
	content := strings.Join(all, "\x00")
	if old, _ := os.ReadFile(n.File); string(old) != content && os.MkdirAll(filepath.Dir(n.File), 0o700) == nil {
		_ = renameio.WriteFile(n.File, []byte(content), 0o600)
	}
}

// visitNested adds the repositories that walks have found. An agent may have made them, so they only restrict.
func (s *repositorySearch) visitNested(found []string, exempt func(path string) bool) error {
	var tops []string
	count := 0
	for _, path := range found {
		top, isBare := path, filepath.Base(path) != ".git"
		if !isBare {
			top = filepath.Dir(path)
		}
		matters := s.visible.writable(path) || s.mode == config.GitHidden && s.visible.shows(path)
		switch {
		case !matters || s.visited[top] && !isBare || s.links.Real(top) != top:
			continue
		case isBare && (paths.Within(s.workdir, path) || s.holdsView(path) || !isBareRepository(path)), !isBare && !s.isTop(top):
			continue
		case s.mode != config.GitHidden && exempt(path):
			s.found.unmounted = append(s.found.unmounted, path)
		case count == maxNested && s.mode == config.GitHidden:
			return fmt.Errorf("the listed directories hold over %d repositories, too many to hide one by one; list fewer directories, or hide the one that holds them", maxNested)
		case count == maxNested:
			s.found.unmounted, s.found.excess = append(s.found.unmounted, path), append(s.found.excess, top)
		case isBare:
			count++
			s.found.all = append(s.found.all, s.bare(path))
		default:
			count++
			tops = append(tops, top)
		}
	}
	return s.visit(tops, origin{nested: true})
}

// holdsView is true of a directory that the user listed, or listed a part of, and so means to be as listed.
func (s *repositorySearch) holdsView(dir string) bool {
	for source := range s.visible {
		if paths.Within(source, dir) {
			return true
		}
	}
	return false
}

func isBareRepository(dir string) bool {
	return paths.IsFile(dir+"/HEAD") && paths.IsDir(dir+"/objects") && paths.IsDir(dir+"/refs")
}

func (s *repositorySearch) bare(dir string) repository {
	return repository{top: dir, gitDir: dir, common: dir, mode: s.mode, configText: readConfig(dir)}
}
