package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
)

// Nested is what a plan knows of the repositories below the listed directories. Finding them takes a
// walk, which runs while the engine starts. So a plan goes by the last run's, and is made again if there are others.
// Each is named by its .git or, if it is bare, by itself.
type Nested struct {
	// File holds them between runs, where no agent can write.
	File string
	// Known are those that the plan has considered, the oldest first, so that new ones never take their mounts.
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

// mountBudget is what is left for the mounts of nested repositories. Apptainer lists every mount
// in one variable, which the kernel limits to 128 kB, and a few times in a megabyte of settings.
type mountBudget struct {
	bytes  int
	views  []view
	pinned map[string]bool
}

// take reports whether there is room for count mounts at about path, and for the pins above them, in every view.
func (b *mountBudget) take(path string, count int) bool {
	cost, fresh := 0, []string{}
	for _, v := range b.views {
		if !paths.Within(path, v.Source) {
			continue
		}
		each := func(dir string) int { return 10 + len(strconv.Quote(dir)) + max(0, len(v.Target)-len(v.Source)) }
		cost += count * each(path)
		for dir := filepath.Dir(path); len(dir) > len(v.Source) && !b.pinned[dir]; dir = filepath.Dir(dir) {
			cost, fresh = cost+each(dir), append(fresh, dir)
		}
	}
	if cost > b.bytes || strings.Contains(path, "\r") { // engines drop that
		return false
	}
	b.bytes -= cost
	for _, dir := range fresh {
		b.pinned[dir] = true
	}
	return true
}

// visitNested adds the repositories that walks have found. An agent may have made them, so they only restrict.
func (s *repositorySearch) visitNested(found []string, views []view, exempt func(path string) bool) error {
	var tops []string
	budget, mounts := mountBudget{bytes: 100_000, views: views, pinned: map[string]bool{}}, 1
	if s.mode == config.GitWrite {
		mounts = 3 // a private repository and its objects, whose paths are longer
	}
	for _, path := range found {
		top, isBare := path, filepath.Base(path) != ".git"
		if !isBare {
			top = filepath.Dir(path)
		}
		matters := s.visible.writable(path) || s.mode == config.GitHidden && s.visible.shows(path)
		switch {
		case !matters || s.visited[top] && !isBare || s.links.Real(top) != top:
		case isBare && (paths.Within(s.workdir, path) || s.holdsView(path) || !isBareRepository(path)):
		case !isBare && !paths.IsDir(config.GitDirOf(top)):
		case s.mode != config.GitHidden && exempt(path):
			s.found.unmounted = append(s.found.unmounted, path)
		case !budget.take(path, mounts):
			s.found.unmounted, s.found.excess = append(s.found.unmounted, path), append(s.found.excess, top)
		case isBare:
			s.found.all = append(s.found.all, s.bare(path))
		default:
			tops = append(tops, top)
		}
	}
	if excess := s.found.excess; s.mode == config.GitHidden && len(excess) > 0 {
		return fmt.Errorf("there are more repositories than can be hidden one by one; list fewer directories, such as none that holds these: %s", console.Few(excess))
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
	return repository{top: dir, gitDir: dir, common: dir, nested: true, mode: s.mode, configText: readConfig(dir)}
}
