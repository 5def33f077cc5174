// Package audit finds, after a run, what the agent left that host programs would run on their own.
// It looks at known paths only, so its cost does not grow with the project.
package audit

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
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
	Failed   []error  // git metadata that is still in place, or that could not be checked
	Missing  []string // roots that no longer exist, or not on this node
}

// Audit is the state before a run.
type Audit struct {
	snapshot
	git     hostgit.Git
	roots   map[string]*os.Root
	reading sync.WaitGroup
}

// snapshot is what Save writes. No exported field below it may hold a secret.
type snapshot struct {
	Watches []Watch
	Before  []state
	// RealRoots is where each root led.
	RealRoots map[string]string
	// Suffix ends the names that this audit sets aside, so that a second End finds the work of the first.
	Suffix string
}

type state struct {
	Fingerprint string
	Metadata    map[string]metadataFile
	Index       indexState
}

// Begin looks at every watched path. Indexes, which grow with the project, are read while the engine starts.
func Begin(git hostgit.Git, watches []Watch) (*Audit, error) {
	a := &Audit{git: git, roots: map[string]*os.Root{}, snapshot: snapshot{
		Watches: watches, Before: make([]state, len(watches)), RealRoots: map[string]string{}, Suffix: setAsideMark + strings.ToLower(rand.Text()[:6]),
	}}
	links := paths.Links{}
	for _, watch := range watches {
		a.RealRoots[watch.Root] = links.Real(watch.Root)
		if watch.Worktree != nil {
			a.RealRoots[watch.Worktree.Root] = links.Real(watch.Worktree.Root)
		}
	}
	for dir := range a.RealRoots {
		root, err := os.OpenRoot(dir)
		if err != nil {
			a.closeRoots()
			return nil, err
		}
		a.roots[dir] = root
	}
	for i, watch := range watches {
		root, before := a.roots[watch.Root], &a.Before[i]
		switch watch.Kind {
		case AutoRun:
			before.Fingerprint = fingerprint(root, watch.Name)
		case DotGit:
			before.Fingerprint = paths.Digest(pointer(root, watch.Name))
			before.Metadata = a.recordMetadata(root, watch.Name)
		case GitDir:
			before.Metadata = a.recordMetadata(root, watch.Name)
		case Index:
			a.reading.Go(func() { before.Index = a.recordIndex(root, watch) })
		}
	}
	return a, nil
}

// Wait returns once Begin has seen everything. Only then may the agent run.
func (a *Audit) Wait() { a.reading.Wait() }

// End compares, and sets aside the git metadata that would run commands. A second call finishes
// what the first left, and names again what that set aside.
// Indexes come last, since reading one runs git in the repository.
func (a *Audit) End() (report Report) {
	a.Wait()
	a.reopenRoots(&report)
	defer a.closeRoots()
	for i, watch := range a.Watches {
		root, before := a.roots[watch.Root], a.Before[i]
		if root == nil {
			continue
		}
		switch watch.Kind {
		case AutoRun:
			if now := fingerprint(root, watch.Name); now != before.Fingerprint && now != "" {
				report.Changed = append(report.Changed, watch.Path())
			}
		case DotGit:
			a.checkDotGit(&report, root, watch.Name, before)
		case GitDir:
			a.checkGitDir(&report, root, watch.Name, before.Metadata)
		case Index:
		}
	}
	for i, watch := range a.Watches {
		if watch.Kind == Index && a.roots[watch.Root] != nil && a.roots[watch.Worktree.Root] != nil {
			a.checkIndex(&report, watch, a.Before[i].Index)
		}
	}
	slices.Sort(report.SetAside)
	report.SetAside = slices.Compact(report.SetAside)
	return report
}

// reopenRoots opens the roots that Begin has not left open. Those follow a rename, and a path cannot.
func (a *Audit) reopenRoots(report *Report) {
	for _, dir := range slices.Sorted(maps.Keys(a.RealRoots)) {
		if a.roots[dir] != nil {
			continue
		}
		err := a.checkRoot(dir)
		if err == nil {
			a.roots[dir], err = os.OpenRoot(dir)
		}
		if errors.Is(err, fs.ErrNotExist) {
			report.Missing = append(report.Missing, dir)
		} else if err != nil {
			report.Failed = append(report.Failed, err)
		}
	}
}

// checkRoot refuses a root that leads elsewhere by now, since the files there are not the run's.
func (a *Audit) checkRoot(dir string) error {
	if now := paths.Real(dir); now != a.RealRoots[dir] {
		return fmt.Errorf("%q now leads to %q, so it was not checked", dir, now)
	}
	return nil
}

func (a *Audit) closeRoots() {
	for _, root := range a.roots {
		if root != nil {
			_ = root.Close()
		}
	}
	clear(a.roots)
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
