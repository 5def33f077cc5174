package undo

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/merge"
	"github.com/agent-container/agent-container/internal/paths"
)

// reversal is the undo of one root.
type reversal struct {
	part
	undoing *undoing
	tree    *changes.Tree
	cursor  *changes.Cursor
	// steps lead from what is there now to what was there before the run.
	steps []change
	// newer and lost name what stays as it is.
	newer, lost []string
	// dirModes has the mode that each directory is to end with, if the run or the undo changes it.
	dirModes map[string]fs.FileMode
	unlocked []change

	merged  *merge.Plan
	dismiss func()
}

// overlaps reports whether a path is in, or above, one of the absolute paths in only. None means all.
func (p part) overlaps(path string, only []string) bool {
	path = filepath.Join(p.Root.Path, path)
	return len(only) == 0 || slices.ContainsFunc(only, func(named string) bool { return paths.Within(path, named) || paths.Within(named, path) })
}

func (p part) isWithin(path string, only []string) bool {
	return len(only) == 0 || paths.WithinAny(filepath.Join(p.Root.Path, path), only)
}

func (p part) touches(only []string) bool {
	return slices.ContainsFunc(p.Changes, func(c change) bool { return p.isWithin(c.Path, only) }) ||
		slices.ContainsFunc(p.Left, func(dir changes.LeftOut) bool { return p.overlaps(dir.Path, only) })
}

// reverse decides on each change, and keeps the files that it will replace.
func (u *undoing) reverse(ctx context.Context, p part) (*reversal, error) {
	tree, err := openRoot(p.Root)
	if err != nil {
		return nil, err
	}
	r := &reversal{part: p, undoing: u, tree: tree, cursor: tree.Cursor(), dirModes: map[string]fs.FileMode{}, dismiss: func() {}}
	// Small files first, so that one large file cannot take the room of many.
	sizeOf := func(c change) int64 { return cmp.Or(c.After, &state{}).Size / limits.file }
	slices.SortStableFunc(r.Changes, func(a, b change) int { return cmp.Compare(sizeOf(a), sizeOf(b)) })
	for _, c := range r.Changes {
		isParent := c.Before.isDir() && !c.After.isDir() && p.overlaps(c.Path, u.only)
		if !p.isWithin(c.Path, u.only) && !isParent {
			continue
		}
		if err := cmp.Or(r.add(ctx, c), context.Cause(ctx)); err != nil {
			r.close()
			return nil, err
		}
	}
	slices.SortFunc(r.steps, func(a, b change) int { return strings.Compare(a.Path, b.Path) })
	slices.Sort(r.lost)
	return r, nil
}

func (r *reversal) leave(path string) {
	r.newer = append(r.newer, r.Root.nameFrom(r.undoing.Cwd, path))
}

func (r *reversal) lose(path, reason string) {
	r.lost = append(r.lost, r.Root.nameFrom(r.undoing.Cwd, path)+": "+reason)
}

// add makes a step of a change, or names it, or finds that it is undone already.
func (r *reversal) add(ctx context.Context, c change) error {
	info, err := r.cursor.Stat(c.Path)
	if err != nil && !changes.Gone(err) {
		r.lose(c.Path, err.Error())
		return nil
	}
	var now *state
	if err == nil {
		now = &state{Stamp: info.Stamp}
	}
	if c.Before.isFile() {
		if found, err := r.undoing.gatherer.add(ctx, r.Root, r.cursor, c.Path, c.Before); err != nil {
			return err
		} else if !found {
			r.lose(c.Path, c.Before.Source.reason())
			return nil
		}
	}
	switch {
	case r.is(c.Path, now, c.Before), now.isDir() && c.Before.isDir() && !c.After.isDir():
		return nil
	case !r.is(c.Path, now, c.After) && (now != nil || !c.After.isDir() || c.Before.isDir()), now != nil && c.After.Source == later:
		if !now.isDir() || c.Before != nil || !c.After.isDir() { // a new directory whose mode has changed just stays
			r.leave(c.Path)
		}
		return nil
	case now != nil && c.After.Source == moved:
		r.lose(c.Path, "it may be a file that was not kept, under a new name, so it stays")
		return nil
	}
	if now.isFile() {
		if reason, err := r.keep(c.Path, now); err != nil || reason != "" {
			r.lose(c.Path, reason)
			return err
		}
	}
	if c.Before != nil {
		c.Before.Stamp, c.Before.Source = changes.Stamp{Mode: c.Before.Mode, Size: c.Before.Size}, unread // what the new file's will be is not known
	}
	r.steps = append(r.steps, change{Path: c.Path, Before: now, After: c.Before, Ignored: c.Ignored})
	return nil
}

// is reports whether what is at path now is in a given state. It reads the file if it has to.
func (r *reversal) is(path string, now, want *state) bool {
	switch {
	case now == nil || want == nil:
		return now == want
	case now.isDir() && want.Source == unlocked:
		return now.Mode == want.Mode|ownerAccess
	case now.Mode != want.Mode:
		return false
	case now.isDir(), !want.hasHash():
		return now.isDir() || now.Stamp == want.Stamp
	case now.Size != want.Size:
		return false
	}
	if !now.hasHash() {
		if version, _ := r.read(path, now, changes.VersionOf); version != nil {
			now.Hash = version.Hash
		}
	}
	return now.Hash == want.Hash
}

// keep stores a file that is about to be replaced, or says why it must stay.
func (r *reversal) keep(path string, now *state) (reason string, err error) {
	u := r.undoing
	now.Source = kept
	if u.writer != nil && u.writer.Has(now.Hash) {
		return "", nil
	}
	if now.Size > u.room {
		return "undo keeps what it replaces, but no more than " + console.Size(limits.project), nil
	}
	if now.Mode&0o400 == 0 && !r.unlockFile(path, now) {
		return "", nil
	}
	take := changes.VersionOf
	if u.writer != nil {
		take = u.writer.Store
	}
	version, err := r.read(path, now, take)
	switch {
	case err != nil:
		return "", u.explainUnkept(err)
	case version == nil, now.hasHash() && now.Hash != version.Hash:
		return "it cannot be read, or is being written", nil
	}
	now.Hash, u.room = version.Hash, u.room-now.Size
	return "", nil
}

// read returns nil unless the file can be opened, and still has its stamp.
func (r *reversal) read(path string, now *state, take func(fs.FileMode, io.Reader) (*changes.Version, error)) (*changes.Version, error) {
	file, err := r.cursor.Open(path)
	if err != nil {
		return nil, nil // the caller names the file
	}
	defer file.Close()
	if file.Info.Stamp != now.Stamp {
		return nil, nil
	}
	return take(now.Mode, file)
}

// plan has merge work out the files' steps, and drops those that something newer stands in the way of.
func (r *reversal) plan(ctx context.Context) error {
	options, dismiss := r.undoing.MergeOptions(r.Root.Path)
	options.DirMode, r.dismiss = r.modeOfNew, dismiss
	options.Detach = true // the run may have linked two files together
	r.unlockDirs()
	for {
		var list []changes.Change
		for _, step := range r.steps {
			if step.Before.isFile() || step.After.isFile() {
				list = append(list, changes.Change{Path: step.Path, Before: step.Before.version(), After: step.After.version()})
			}
		}
		set, err := r.undoing.gatherer.setOf(list)
		if err != nil {
			return err
		}
		r.merged, err = merge.Prepare(ctx, options, []merge.Source{{Name: "an undo", Set: set}})
		conflicts, found := errors.AsType[*merge.ConflictError](err)
		if !found || !r.drop(conflicts.Conflicts) {
			r.planDirs(ctx)
			if r.undoing.DryRun && len(r.unlocked) > 0 { // it has left them locked
				return nil
			}
			return inUndoWords(err)
		}
	}
}

// drop reports whether there was anything to drop.
func (r *reversal) drop(conflicts []merge.Conflict) bool {
	blocked, count := changes.PathSet{}, len(r.steps)
	for _, conflict := range conflicts {
		blocked[conflict.Path] = true
		r.lose(conflict.Path, conflict.Reason)
	}
	r.steps = slices.DeleteFunc(r.steps, func(step change) bool { return blocked[step.Path] })
	return len(r.steps) < count
}

func (r *reversal) apply(ctx context.Context) error {
	err := r.merged.Apply(ctx)
	if err != nil && !errors.Is(err, merge.ErrUnfinished) {
		return inUndoWords(err)
	}
	r.undoing.begun = true
	return errors.Join(inUndoWords(err), r.applyDirs())
}

func (r *reversal) close() {
	if r.merged != nil {
		r.merged.Close()
	}
	r.dismiss()
	r.relock()
	r.cursor.Close()
	_ = r.tree.Close() // nothing was written through it that is still buffered
}
