// Package scan walks the writable directories of a run, once before its command and once after.
// Whatever needs to know what a run changed reads these two records.
package scan

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agent-container/agent-container/internal/changes"
)

const (
	// startBudget leaves room, within two seconds, for what is done with the record, and for a sample of the rest.
	startBudget = 1200 * time.Millisecond
	// maxEntries bounds the memory that one directory takes at the start.
	maxEntries = 250_000
)

// Root is a writable directory that the user listed. No two roots show the same file.
type Root struct {
	// Path is a real path on the host.
	Path string
	// Skip is what the agent cannot change below it: read-only and hidden paths, and the agent's home.
	Skip changes.PathSet
	// Only, if set, lists the directories whose entries matter. The others look empty.
	Only changes.PathSet
}

// Dir is a root and its records. They include any .git that the agent can write to.
type Dir struct {
	Root
	Tree *changes.Tree
	// Before is set once Wait returns. It names in Uncovered what the time did not suffice for.
	Before *changes.Record
	// After is set by Finish. Where Before is uncovered, it may leave out the files that are older than the run.
	After *changes.Record

	// since is when Before ended, by the filesystem's clock.
	since int64
	// unseen is Before.Uncovered as a set.
	unseen changes.PathSet
	// repositories are those of the latest record.
	repositories []string
}

// Scan is the directories of one run. A run on a copy has none.
type Scan struct {
	Dirs []*Dir
	// Lost are the roots that Load could not open again.
	Lost []error

	walking  sync.WaitGroup
	askClock bool
}

// Begin opens the roots, and starts to read them.
func Begin(ctx context.Context, roots []Root) (*Scan, error) { return begin(ctx, roots, true) }

// Search is Begin for a scan that is never finished, and so never writes in its roots.
func Search(ctx context.Context, roots []Root) (*Scan, error) { return begin(ctx, roots, false) }

func begin(ctx context.Context, roots []Root, askClock bool) (*Scan, error) {
	s := &Scan{askClock: askClock}
	for _, root := range roots {
		tree, err := changes.OpenTree(root.Path)
		if err != nil {
			s.Close()
			return nil, err
		}
		s.Dirs = append(s.Dirs, &Dir{Root: root, Tree: tree})
	}
	s.Restart(ctx)
	return s, nil
}

// Restart begins the Before records anew, for when the launcher itself has changed files. No walk may be under way.
func (s *Scan) Restart(ctx context.Context) {
	for _, dir := range s.Dirs {
		s.walking.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, startBudget)
			defer cancel()
			dir.setBefore(dir.walk(ctx, changes.WalkOptions{MaxEntries: maxEntries}))
			if s.askClock {
				dir.since = dir.now()
			}
		})
	}
}

// Wait returns once every Before is set. Only then may the command start.
func (s *Scan) Wait() { s.walking.Wait() }

// Narrow leaves out what the roots of a later plan no longer hold, which spares a second walk.
func (s *Scan) Narrow(roots []Root) {
	s.Wait()
	s.Dirs = slices.DeleteFunc(s.Dirs, func(dir *Dir) bool {
		i := slices.IndexFunc(roots, func(root Root) bool { return root.Path == dir.Path })
		if i < 0 {
			_ = dir.Tree.Close()
		} else {
			dir.narrow(roots[i])
		}
		return i < 0
	})
}

func (d *Dir) narrow(root Root) {
	d.Root = root
	before, parents := d.Before, changes.PathSet{}
	maps.DeleteFunc(before.Dirs, func(dir string, _ changes.Listing) bool { return d.Skip.Covers(dir) })
	before.Uncovered = slices.DeleteFunc(before.Uncovered, func(dir changes.LeftOut) bool { return d.Skip.Covers(dir.Path) })
	for path := range d.Skip {
		parent, _ := changes.Split(path)
		parents[parent] = before.Dirs[parent] != ""
	}
	for parent, isListed := range parents {
		var kept []changes.Info
		for entry := range before.Dirs[parent].All() {
			if !d.Skip[changes.Join(parent, entry.Name)] {
				kept = append(kept, changes.Info{Entry: entry})
			}
		}
		if isListed {
			before.Dirs[parent] = changes.NewListing(kept)
		}
	}
	d.setBefore(before)
}

func (d *Dir) setBefore(record *changes.Record) {
	d.Before, d.unseen = record, changes.PathSet{}
	for _, dir := range record.Uncovered {
		d.unseen[dir.Path] = true
	}
	d.findRepositories(record)
}

// Unfinished lists the directories that the start's budget did not cover, the shallowest first.
func (s *Scan) Unfinished() (dirs []string) {
	for _, dir := range s.Dirs {
		for _, left := range dir.Before.Uncovered {
			if left.Reason == changes.OutOfTime || left.Reason == changes.TooLarge {
				dirs = append(dirs, filepath.Join(dir.Path, left.Path))
			}
		}
	}
	slices.SortStableFunc(dirs, byDepth)
	return dirs
}

func byDepth(a, b string) int {
	return cmp.Or(strings.Count(a, "/")-strings.Count(b, "/"), strings.Compare(a, b))
}

// Finish sets every After. It has no time limit of its own.
func (s *Scan) Finish(ctx context.Context) {
	s.Wait()
	for _, dir := range s.Dirs {
		s.walking.Go(func() {
			dir.finish(ctx)
			dir.findRepositories(dir.After)
		})
	}
	s.Wait()
}

func (d *Dir) finish(ctx context.Context) {
	options := changes.WalkOptions{Earlier: d.Before}
	if len(d.unseen) > 0 {
		options.Keep = func(dir string, entry changes.Entry) bool {
			return !entry.Mode.IsRegular() || d.isRecent(entry.Stamp) || isMarker(entry.Name) || entry.IsLinked() || !d.unseen.Covers(dir)
		}
	}
	d.After = d.walk(ctx, options)
	for ctx.Err() == nil {
		options.Start = nil
		d.After.Uncovered = slices.DeleteFunc(d.After.Uncovered, func(dir changes.LeftOut) bool {
			unlocked := d.Unlock(dir.Path)
			if unlocked {
				options.Start = append(options.Start, dir.Path)
			}
			return unlocked
		})
		if len(options.Start) == 0 {
			return
		}
		more := d.walk(ctx, options)
		maps.Copy(d.After.Dirs, more.Dirs)
		d.After.Uncovered = append(d.After.Uncovered, more.Uncovered...)
	}
}

// Unlock gives the owner back a directory that was made unreadable during the run, since git can
// still work in one. It reports whether that changed anything.
func (d *Dir) Unlock(dir string) bool {
	const readable = 0o500
	cursor := d.Tree.Cursor()
	defer cursor.Close()
	info, err := cursor.Stat(dir)
	if err != nil || !info.Mode.IsDir() || info.Mode&readable == readable || !d.IsNew(dir, info.Stamp) || cursor.Chmod(dir, info.Mode|0o700) != nil {
		return false
	}
	info, err = cursor.Stat(dir) // not every filesystem has modes
	return err == nil && info.Mode&readable == readable
}

func (d *Dir) walk(ctx context.Context, options changes.WalkOptions) *changes.Record {
	if root := d.Root; len(root.Skip) > 0 || root.Only != nil {
		options.Skip = root.skips
	}
	return d.Tree.Walk(ctx, options)
}

func (r Root) skips(path string) bool {
	if r.Only == nil {
		return r.Skip[path]
	}
	dir, _ := changes.Split(path)
	return !r.Only[dir] || r.Skip[path]
}

// Close closes the trees.
func (s *Scan) Close() {
	for _, dir := range s.Dirs {
		_ = dir.Tree.Close() // it was only read
	}
}
