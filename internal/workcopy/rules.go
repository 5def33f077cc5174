package workcopy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/gitignore"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

const (
	ignoreName  = ".gitignore"
	ignoreLimit = 16 * textfile.MiB
)

// ignoreRules are git's rules, and where the project lies in them.
type ignoreRules struct {
	Rules gitignore.Rules
	// Root is the project as seen from the top of the work tree.
	Root string
}

// key turns a path in the project into one in the rules.
func (r ignoreRules) key(path string) string { return changes.Join(r.Root, path) }

// ruleReader collects the rules while the project is walked.
type ruleReader struct {
	ignoreRules
	git hostgit.Git
	// emptyRepository is where to make the repository from which git reads a nested one's index.
	emptyRepository string
	matcher         *gitignore.Matcher
	// holdsTracked has the keys of the directories with a tracked file below them.
	holdsTracked changes.PathSet
}

// newRuleReader reads the rules that lie outside the project's own directories.
func newRuleReader(project Project, dir string) (*ruleReader, error) {
	r := &ruleReader{
		ignoreRules: ignoreRules{Rules: gitignore.Rules{}.Clone(), Root: "."},
		git:         project.Git, emptyRepository: filepath.Join(dir, "empty.git"), holdsTracked: changes.PathSet{},
	}
	r.matcher = gitignore.NewMatcher(r.Rules)
	if project.GitDir == "" {
		return r, nil
	}
	r.Root = filepath.Clean(paths.Rel(project.Root, project.GitTop))
	top, err := changes.OpenTree(project.GitTop)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	cursor := top.Cursor()
	defer cursor.Close()
	for above := r.Root; above != "."; {
		above, _ = changes.Split(above)
		r.Rules.Files[above] = cursor.Text(changes.Join(above, ignoreName), ignoreLimit)
	}
	if err := r.addRepository(".", project.GitTop, project.GitDir, project.GitDir); err != nil {
		return nil, fmt.Errorf("cannot ask git which files it tracks; check that `git status` works in %s: %w", project.GitTop, err)
	}
	return r, nil
}

// addRepository takes the index and info/exclude from gitDir, but runs git only in trusted.
func (r *ruleReader) addRepository(key, top, gitDir, trusted string) error {
	var tracked []string
	var listing errgroup.Group
	if index := filepath.Join(gitDir, "index"); paths.IsFile(index) {
		listing.Go(func() (err error) {
			tracked, err = r.git.Indexed(trusted, index)
			return err
		})
	}
	excludesFile, foldCase, err := r.git.IgnoreSettings(trusted, top)
	err = cmp.Or(listing.Wait(), err)
	repository := gitignore.Repository{FoldCase: foldCase}
	for _, file := range []string{excludesFile, filepath.Join(cmp.Or(config.PathInFile(gitDir, "commondir", ""), gitDir), "info", "exclude")} {
		text, _ := textfile.Read(file, ignoreLimit) // git, too, goes on without it
		repository.Excludes = append(repository.Excludes, text)
	}
	r.Rules.Repositories[key] = repository
	for _, path := range tracked {
		path = changes.Join(key, path)
		r.Rules.Tracked[path] = true
		for dir, _ := changes.Split(path); dir != "" && !r.holdsTracked[dir]; dir, _ = changes.Split(dir) {
			r.holdsTracked[dir] = true
		}
	}
	return err
}

// addNested reads a repository inside the project. An agent may have written it, so git never sees its config.
func (r *ruleReader) addNested(root, dir string) error {
	top := filepath.Join(root, dir)
	gitDir := config.GitDirOf(top)
	if !paths.IsFile(filepath.Join(gitDir, "HEAD")) {
		return nil
	}
	err := errors.Join(
		os.MkdirAll(filepath.Join(r.emptyRepository, "objects"), 0o700), os.MkdirAll(filepath.Join(r.emptyRepository, "refs"), 0o700),
		os.WriteFile(filepath.Join(r.emptyRepository, "HEAD"), []byte("ref: refs/heads/main\n"), 0o600))
	if err != nil {
		return err
	}
	return r.addRepository(r.key(dir), top, gitDir, r.emptyRepository)
}

// finish keeps only the tracked paths that make a difference.
func (r *ruleReader) finish() ignoreRules {
	maps.DeleteFunc(r.Rules.Tracked, func(key string, _ bool) bool {
		_, isSubmodule := r.Rules.Repositories[key]
		return !r.matcher.Excluded(key, isSubmodule)
	})
	return r.ignoreRules
}
