package workcopy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
)

// Summary describes a captured set.
type Summary struct {
	// Changes counts the changed files, and Ignored those of them that git ignores.
	Changes, Ignored int
	LeftOut          []changes.LeftOut
	// Incomplete means that the copy has work that the set lacks, so the copy should be kept.
	// A .git or a special file in LeftOut does not count.
	Incomplete bool
	// Purged means that something outside has removed files from the copy. The set has no
	// deletion from then on, but the agent may have missed those files.
	Purged bool
}

// checkpoint is what a copy remembers of its last capture.
type checkpoint struct {
	setDir  string
	exclude changes.PathSet
	record  *changes.Record
	summary Summary
}

// capture is one Capture under way.
type capture struct {
	*Copy
	final   bool
	exclude changes.PathSet
	// upper is nil without overlays, and project if it cannot be opened.
	tree, upper, project *view
	// started is the filesystem's time.
	started int64
	// In doubt, a missing file need not be the agent's doing.
	doubtAll, doubtBackdated bool

	list []changes.Change
	// liveBefores has the stamp that the project's file must have to be that Before.
	liveBefores map[*changes.Version]changes.Stamp
	// unknown has the paths for which the last set's answer stands, and doubted the deletions that are not believed.
	unknown changes.PathSet
	doubted []string
	summary Summary
	unnamed int
}

// view is an open tree with a cursor.
type view struct {
	*changes.Tree
	cursor *changes.Cursor
}

func openView(root string, unlock bool) (*view, error) {
	tree, err := changes.OpenTree(root)
	if err != nil {
		return nil, err
	}
	tree.Unlock = unlock
	return &view{tree, tree.Cursor()}, nil
}

func (v *view) close() {
	if v != nil {
		v.cursor.Close()
		_ = v.Close() // it was only read
	}
}

// Capture stores all that differs from the base as the set in setDir, apart from the paths in exclude.
//
// A checkpoint disturbs nothing. The final capture may chmod what the agent left unreadable, and
// trusts no earlier hash. If ctx ends while contents are stored, those so far are still committed.
// After an error the last set is untouched.
func (c *Copy) Capture(ctx context.Context, setDir string, final bool, exclude []string) (*Summary, error) {
	defer saveMemory()()
	k := &capture{
		Copy: c, final: final, exclude: pathSet(exclude),
		liveBefores: map[*changes.Version]changes.Stamp{}, unknown: changes.PathSet{},
	}
	maps.Copy(k.exclude, c.state.Origin.Exclude)
	defer k.close()
	if err := k.run(ctx, setDir); err != nil {
		return nil, fmt.Errorf("cannot save the agent's changes: %w", err)
	}
	summary := c.last.summary
	return &summary, nil
}

func (k *capture) open() (err error) {
	if err := k.checkPresent(); err != nil {
		return err
	}
	if info, err := os.Stat(k.Dir); k.final && err == nil && info.Mode()&0o500 != 0o500 {
		_ = os.Chmod(k.Dir, 0o700) // if this fails, the walk says so
	}
	// On a full scratch this is zero, and no hash is remembered.
	k.started, _ = k.now()
	k.project, _ = openView(k.state.Origin.Root, false)
	if k.tree, err = openView(k.Dir, k.final); err == nil && len(k.state.Overlays) > 0 {
		k.upper, err = openView(filepath.Join(k.scratch, upperName), k.final)
	}
	return err
}

func (k *capture) close() {
	k.tree.close()
	k.upper.close()
	k.project.close()
}

func (k *capture) run(ctx context.Context, setDir string) error {
	if err := k.open(); err != nil {
		return err
	}
	now := k.walk(ctx)
	if k.sameAsLast(setDir, now) {
		return nil
	}
	// A purge or an `rm -rf` may be under way, and not have reached a canary yet.
	if lostEntries(cmp.Or(k.last.record, k.state.files), now) {
		time.Sleep(k.state.Origin.Limits.Pause)
		earlier := now
		now = k.walk(ctx)
		k.doubtAll = lostEntries(earlier, now)
	}
	k.doubtBackdated, k.summary.Purged = k.purged()
	k.doubtAll = k.doubtAll || k.summary.Purged
	k.findChanges(ctx, now)
	if err := errors.Join(k.checkPresent(), ctx.Err()); err != nil {
		return err
	}
	if k.final {
		// No checkpoint follows, and storing needs the memory.
		now, k.last.record, k.hashed = nil, nil, map[fileID]*changes.Version{}
	}
	k.markIgnored()
	if err := k.store(ctx, setDir); err != nil {
		return err
	}
	k.last = checkpoint{setDir, k.exclude, now, k.summary}
	_ = os.WriteFile(filepath.Join(k.scratch, savedName), []byte(setDir), 0o600) // only a process that takes over reads it
	return nil
}

// walk records Dir, with each overlay's upper directory in its place.
func (k *capture) walk(ctx context.Context) *changes.Record {
	k.summary, k.unnamed = Summary{}, 0
	options := changes.WalkOptions{
		Skip: func(path string) bool { return k.exclude[path] || k.isOverlay(path) },
		Filter: func(dir string, entries []changes.Info) []changes.Info {
			return slices.DeleteFunc(entries, func(entry changes.Info) bool {
				if isGit(entry.Name) {
					k.name(changes.Join(dir, entry.Name), "a repository's own data is not kept, only the files of its work tree")
				}
				return isGit(entry.Name)
			})
		},
	}
	now := k.tree.Walk(ctx, options)
	for path := range k.state.Overlays {
		// A mount point cannot be replaced, but a directory above it can be renamed.
		if mountPointReplaced(k.tree.cursor, path) {
			k.leaveOut(path, "this ignored directory was moved away and replaced, so changes in it are not kept")
		} else {
			options.Start = append(options.Start, path)
		}
	}
	if len(options.Start) > 0 {
		upper := k.upper.Walk(ctx, options)
		maps.Copy(now.Dirs, upper.Dirs)
		now.Uncovered = append(now.Uncovered, upper.Uncovered...)
	}
	return now
}

func (k *capture) sameAsLast(setDir string, now *changes.Record) bool {
	last := k.last
	if k.final || last.record == nil || last.summary.Incomplete || len(now.Uncovered) > 0 ||
		last.setDir != setDir || !maps.Equal(last.exclude, k.exclude) || !paths.IsDir(setDir) {
		return false
	}
	for range changes.Compare(last.record, now) {
		return false
	}
	return true
}

// namedLimit keeps a set's list of what it lacks small enough to fit a full quota.
const namedLimit = 1000

// name lists a path in LeftOut.
func (k *capture) name(path, reason string) {
	if len(k.summary.LeftOut) == namedLimit {
		k.unnamed++
		return
	}
	k.summary.LeftOut = append(k.summary.LeftOut, changes.LeftOut{Path: path, Reason: reason})
}

// leaveOut names work that only the copy has.
func (k *capture) leaveOut(path, reason string) {
	k.summary.Incomplete = true
	k.name(path, reason)
}

// viewOf returns the tree that holds the agent's version of a path.
func (k *capture) viewOf(path string) *view {
	if k.overlayOf(path) != "" {
		return k.upper
	}
	return k.tree
}
