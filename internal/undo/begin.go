package undo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/scan"
)

const (
	// startBudget counts from the start of the walk. With leastBudget, a slow engine does not cost the undo.
	startBudget = 1800 * time.Millisecond
	leastBudget = 300 * time.Millisecond
	// entriesPerSecond leaves most of the budget for keeping files, however large the records are.
	entriesPerSecond = 700_000
	// heartbeat is how often a live run marks its base, so that a late End can tell when it died.
	heartbeat = 2 * time.Second
)

// Project is what a run is about to work on.
type Project struct {
	Run *runs.Run
	// Dirs have their Before records.
	Dirs   []*scan.Dir
	Git    hostgit.Git
	Hidden plan.Hidden
	// Mounted has the source of each mount, and whether the agent can write to it.
	Mounted map[string]bool

	// entries is how many more entries of the records there is time for.
	entries int
}

// reliesOn reports whether a git directory will outlast the run. One that is only a folder of the project goes with `rm -rf`.
func (p *Project) reliesOn(gitDir string) (relied, writable bool) {
	if writable, mounted := p.Mounted[gitDir]; mounted {
		return true, writable
	}
	for dir := gitDir; dir != "/" && !writable; dir = filepath.Dir(dir) {
		writable = p.Mounted[dir]
	}
	return !writable || slices.ContainsFunc(p.Dirs, func(dir *scan.Dir) bool {
		return paths.Within(gitDir, dir.Path) && dir.Skip.Covers(paths.Rel(gitDir, dir.Path))
	}), false
}

func (p *Project) hides(path string) bool { return paths.WithinAny(path, p.Hidden.Covered) }

func (p *Project) gitIn() hostgit.Git { return gitIn(storeOf(p.Run), p.Git) }

// gitIn gives git a private place for its empty repositories.
func gitIn(store runs.Store, git hostgit.Git) hostgit.Git {
	git.CacheDir = Dir(store)
	return git
}

// wouldHide returns a test for the paths that came to match `hide` during the run. The walk leaves out those that did from the start.
func wouldHide(hidden plan.Hidden) func(path string) bool {
	absent, globs := changes.PathSet{}, map[string][]string{}
	for _, path := range hidden.Absent {
		absent[path] = true
	}
	for _, glob := range hidden.Globs {
		globs[glob.Dir] = append(globs[glob.Dir], glob.Name)
	}
	return func(path string) bool {
		for ; len(absent)+len(globs) > 0 && path != "/"; path = filepath.Dir(path) {
			if absent[path] || slices.ContainsFunc(globs[filepath.Dir(path)], func(glob string) bool { return doublestar.MatchUnvalidated(glob, filepath.Base(path)) }) {
				return true
			}
		}
		return false
	}
}

// Begin keeps what git cannot give back. It never stops a run: note is one line about what undo will not cover,
// or is empty. stop must be called when the command has ended.
func Begin(ctx context.Context, project Project) (note string, stop func()) {
	place := placeOf(project.Run)
	note, err := begin(ctx, &project, place)
	if err != nil {
		return "this run cannot be undone: " + explain(err, project.Run), func() {}
	}
	return note, cache.KeepFresh(place.own(beforeSuffix), heartbeat)
}

// explain keeps to one line.
func explain(err error, run *runs.Run) string {
	if cache.IsFull(err) {
		return console.Line(filepath.Dir(storeOf(run).Dir)) + " is out of space or quota; free some, or move it with --data-dir"
	}
	return console.Line(err.Error())
}

func begin(ctx context.Context, project *Project, place place) (note string, err error) {
	started := project.Dirs[0].Before.Started
	budget := max(time.Until(started.Add(startBudget)), leastBudget)
	deadline := time.Now().Add(budget)
	project.entries = int(budget.Seconds() * entriesPerSecond)
	if err := place.create(string(project.Run.Workspace)); err != nil {
		return "", err
	}
	surveys, err := surveyAll(ctx, project, place, budget)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, max(time.Until(deadline), leastBudget/3))
	defer cancel()
	k := &keeper{place: place, surveys: surveys, patience: budget / 3}
	defer func() { k.writer.close() }()
	unkept := k.keepAll(ctx)

	header := baseHeader{Hidden: plan.Hidden{Absent: slices.Clone(project.Hidden.Absent), Globs: project.Hidden.Globs}}
	var records []*changes.Record
	for _, s := range surveys {
		header.Bases, records = append(header.Bases, s.base), append(records, s.dir.Before)
		header.Hidden.Absent = append(header.Hidden.Absent, s.hiddenLinks...)
	}
	if err := place.writeBase(header, records); err != nil {
		return "", cmp.Or(unkept, err)
	}
	return notCovered(project.Run, surveys, unkept), nil
}

// surveyAll leaves time for keeping files, and does not wait for a filesystem that hangs.
func surveyAll(ctx context.Context, project *Project, place place, budget time.Duration) ([]*survey, error) {
	done := make(chan []*survey, 1)
	go func() {
		ctx, cancel := context.WithTimeout(ctx, budget/2)
		defer cancel()
		var surveys []*survey
		for _, dir := range project.Dirs {
			surveys = append(surveys, newSurvey(ctx, project, dir))
		}
		_, _ = readBase(place.shared(lastName), func(earlier *base, dir baseDir) { // without it, files are read again
			for _, s := range surveys {
				if s.Root.Path == earlier.Root.Path {
					s.recall(earlier, dir)
				}
			}
		})
		for _, s := range surveys {
			s.markFiltered()
			s.markHiddenLinks(ctx)
		}
		done <- surveys
	}()
	select {
	case surveys := <-done:
		return surveys, nil
	case <-time.After(budget + time.Second):
		return nil, errors.New("git's rules and index could not be read in time")
	}
}

// notCovered names the files that should have been kept and were not. One that is too large is named only if the run changes it.
func notCovered(run *runs.Run, surveys []*survey, unkept error) string {
	var missed tally
	why := "there was no time to read them"
	for _, s := range surveys {
		for f := range s.files(func(s slot) bool { return s.source() == unread || s.source() == hashed || s.source() == noRoom }) {
			if missed.count == 0 && f.slot.source() == noRoom {
				why = fmt.Sprintf("it keeps at most %s, half of the free space, or %d files", console.Size(limits.project), limits.files)
			}
			missed.addIn(run, s.Root, f.path())
		}
		for _, dir := range s.beyond {
			missed.addIn(run, s.Root, dir+"/")
		}
	}
	if missed.count == 0 {
		return ""
	}
	if unkept != nil {
		why = explain(unkept, run)
	}
	return fmt.Sprintf("undo does not cover %s: %s", missed, why)
}
