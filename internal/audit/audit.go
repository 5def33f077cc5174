// Package audit finds what the agent left that host programs would run on their own, and makes git's part
// of it harmless. It reads the records of a scan, so it holds at any depth.
package audit

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/scan"
)

// Kind is how a watched path is treated.
type Kind int

const (
	// AutoRun is a file or directory that is reported if it changes.
	AutoRun Kind = iota
	// GitDir is a repository that the agent may write to.
	GitDir
	// ClosedGitDir is a repository under a mount, which holds for as long as the host does not replace it.
	ClosedGitDir
	// Included is a file that a git config names, and that does not exist.
	Included
)

// Watch is a path that a scan leaves out, or that only the plan knows the meaning of.
// It lies below a writable mount, which no link may lead out of.
type Watch struct {
	Kind       Kind
	Root, Name string
}

// Path is the watched path on the host.
func (w Watch) Path() string { return filepath.Join(w.Root, w.Name) }

// Rules say what to check.
type Rules struct {
	// AutoRun are names as in package autorun.
	AutoRun []string
	// Hooks are the paths that git runs from any work tree, relative to it.
	Hooks   []string
	Watches []Watch
	// Unchecked are the directories that the agent can write to, and that no scan covers, such as its home.
	Unchecked []string
	// Repositories are the git directories of the plan, also those outside the scan.
	Repositories []string
	// Approvals is where a project file that changes is put on record. It may be empty.
	Approvals string
	// OnNetwork is set if a scanned directory is on a file server.
	OnNetwork bool
}

// Audit is the state before a run.
type Audit struct {
	snapshot
	walk     *scan.Scan
	programs host.Programs
	// trees are those of the watches' roots.
	trees map[string]*changes.Tree
	// lost is why some could not be opened again.
	lost []error
}

// snapshot is what Save writes. No exported field below it may hold a secret.
type snapshot struct {
	Rules
	// Fingerprints are those of the AutoRun watches, by path.
	Fingerprints map[string]string
	// GitDirs has the inode of each git directory, and Metadata its files, by path.
	GitDirs  map[string]uint64
	Metadata map[string]metadataFile
	// Indexes has the stamp of the index in each.
	Indexes map[string]int64
	// DotGitLinks has the target of each scanned directory's .git, if that is a link, which no mount can protect.
	DotGitLinks map[string]string
	// Suffix marks the names that this audit sets aside, so that a second End finds the work of the first.
	Suffix string
}

// Begin looks at every watched path, and at the repositories that the scan has found. Only then may the agent run.
func Begin(rules Rules, walk *scan.Scan, programs host.Programs) (*Audit, error) {
	a := &Audit{walk: walk, programs: programs, snapshot: snapshot{
		Rules: rules, Fingerprints: map[string]string{}, GitDirs: map[string]uint64{}, Metadata: map[string]metadataFile{},
		Indexes: map[string]int64{}, Suffix: setAsideMark + strings.ToLower(rand.Text()[:6]),
	}}
	if err := errors.Join(a.openTrees()...); err != nil {
		a.Close()
		return nil, err
	}
	gitDirs := walk.Repositories()
	for _, watch := range rules.Watches {
		switch watch.Kind {
		case AutoRun:
			a.Fingerprints[watch.Path()] = fingerprint(watch)
		case GitDir, ClosedGitDir:
			gitDirs = append(gitDirs, watch.Path())
		case Included:
		}
	}
	a.recordGitDirs(gitDirs)
	a.recordDotGitLinks()
	return a, nil
}

func (a *Audit) openTrees() (problems []error) {
	a.trees = map[string]*changes.Tree{}
	opened := map[string]bool{}
	for _, dir := range a.walk.Dirs {
		opened[dir.Path] = true
	}
	for _, watch := range a.Watches {
		if opened[watch.Root] || !paths.IsDir(watch.Root) && watch.Kind == AutoRun { // an agent's folder may not exist yet
			continue
		}
		opened[watch.Root] = true
		if tree, err := scan.Reopen(watch.Root); err != nil {
			problems = append(problems, err)
		} else {
			a.trees[watch.Root] = tree
		}
	}
	return problems
}

// Close releases the directories that the audit has opened.
func (a *Audit) Close() {
	for _, tree := range a.trees {
		_ = tree.Close()
	}
}

// End compares, once the scan is finished, and sets aside what would run unasked. A second call
// finishes what the first left, and names again what that set aside.
func (a *Audit) End() Report {
	c := a.newCheck()
	defer c.close()
	for _, err := range slices.Concat(a.walk.Lost, a.lost) {
		if missing, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrNotExist) {
			c.Missing = append(c.Missing, missing.Path)
		} else {
			c.Failed = append(c.Failed, err)
		}
	}
	c.checkGit(a.walk.Repositories())
	c.restoreDotGitLinks()
	if len(c.Failed) == 0 { // else a config may still be in place
		c.checkIndexes()
	}
	for _, dir := range a.walk.Dirs {
		c.checkFiles(dir)
		c.checkEnvironments(dir)
	}
	for _, watch := range a.Watches {
		if cursor, _ := c.locate(watch.Root); watch.Kind == AutoRun && cursor != nil {
			if now := fingerprint(watch); now != "" && now != a.Fingerprints[watch.Path()] {
				c.Changed = append(c.Changed, watch.Path())
			}
		}
	}
	c.noteProjectFiles()
	return c.sorted()
}
