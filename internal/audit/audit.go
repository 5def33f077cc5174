// Package audit finds, after a run, what the agent left that host programs would run on their own.
// It looks at known paths only, so its cost does not grow with the project.
package audit

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/textfile"
)

// Kind is how a watched path is treated.
type Kind int

const (
	// AutoRun is a file or directory that is reported if it changes.
	AutoRun Kind = iota
	// DotGit is a .git that the agent could create or replace.
	DotGit
	// GitDir is a repository that the agent may write to.
	GitDir
	// Index is the git directory of Worktree, in whose index the agent could add submodules.
	Index
)

// Watch is one path, below a writable mount that no link may lead out of.
type Watch struct {
	Kind       Kind
	Root, Name string
	Worktree   *Watch
}

// Path is the watched path on the host.
func (w Watch) Path() string { return filepath.Join(w.Root, w.Name) }

// Report is what changed.
type Report struct {
	Changed  []string // auto-run files, left in place
	SetAside []string // git metadata, by its new name
	Failed   []error  // git metadata that is still in place
}

// Audit is the state before a run.
type Audit struct {
	git     hostgit.Git
	watches []Watch
	roots   map[string]*os.Root
	before  []state
	reading sync.WaitGroup
}

type state struct {
	fingerprint string
	metadata    map[string]string
	index       []byte
}

// Begin looks at every watched path. Indexes, which grow with the project, are read while the engine starts.
func Begin(git hostgit.Git, watches []Watch) (*Audit, error) {
	a := &Audit{git: git, watches: watches, roots: map[string]*os.Root{}, before: make([]state, len(watches))}
	for i, watch := range watches {
		root, err := a.root(watch)
		if err != nil {
			return nil, err
		}
		switch watch.Kind {
		case AutoRun:
			a.before[i].fingerprint = fingerprint(root, watch.Name)
		case DotGit:
			a.before[i].fingerprint = pointer(root, watch.Name)
			a.before[i].metadata = metadata(root, watch.Name)
		case GitDir:
			a.before[i].metadata = metadata(root, watch.Name)
		case Index:
			a.reading.Go(func() { a.before[i].index = readIndex(root) })
		}
	}
	return a, nil
}

// Wait returns once Begin has seen everything. Only then may the agent run.
func (a *Audit) Wait() { a.reading.Wait() }

func (a *Audit) root(watch Watch) (root *os.Root, err error) {
	if a.roots[watch.Root] == nil {
		if root, err = os.OpenRoot(watch.Root); err != nil {
			return nil, err
		}
		a.roots[watch.Root] = root
	}
	return a.roots[watch.Root], nil
}

// End compares, and sets aside the git metadata that would run commands.
// Indexes come last, since reading one runs git in the repository.
func (a *Audit) End() (report Report) {
	a.Wait()
	for i, watch := range a.watches {
		root, before := a.roots[watch.Root], a.before[i]
		switch watch.Kind {
		case AutoRun:
			if now := fingerprint(root, watch.Name); now != before.fingerprint && now != "" {
				report.Changed = append(report.Changed, watch.Path())
			}
		case DotGit:
			a.checkDotGit(&report, root, watch.Name, before)
		case GitDir:
			a.checkGitDir(&report, root, watch.Name, before.metadata)
		case Index:
		}
	}
	for i, watch := range a.watches {
		if watch.Kind == Index {
			a.checkIndex(&report, watch, a.before[i].index)
		}
	}
	for _, root := range a.roots {
		_ = root.Close()
	}
	return report
}

// fingerprint digests a file or a directory; it is empty if there is none.
func fingerprint(root *os.Root, name string) string {
	const maxEntries = 2000
	if _, err := root.Lstat(name); errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return ""
	}
	digest, entries := sha256.New(), 0
	target, _ := root.Readlink(name)
	fmt.Fprintln(digest, target)
	_ = fs.WalkDir(root.FS(), name, func(path string, entry fs.DirEntry, err error) error {
		if entries++; entries > maxEntries {
			return fs.SkipAll
		}
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil { // such as a link that leads out
			fmt.Fprintln(digest, path, err)
			return nil
		}
		target, _ := root.Readlink(path)
		fmt.Fprintln(digest, path, info.Mode(), target)
		if info.Mode().IsRegular() {
			fmt.Fprintln(digest, info.Size(), content(root, path))
		}
		return nil
	})
	return string(digest.Sum(nil))
}

// content is the start of a file, which is all of any real config or hook.
func content(root *os.Root, name string) string {
	file, err := root.OpenFile(name, textfile.OpenFlags, 0)
	if err != nil {
		return err.Error()
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "not a file"
	}
	data, _ := io.ReadAll(io.LimitReader(file, textfile.MiB))
	return string(data)
}
