package workcopy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
)

// Checkout makes a copy in scratch, which must hold no other. from is nil, or the work of an
// earlier attempt on this base to go on from.
func (b *Base) Checkout(ctx context.Context, scratch string, from *changes.Set) (*Copy, error) {
	defer saveMemory()()
	base := &baseState{files: &changes.Record{}}
	if err := readBase(b.dir, base, base.files); err != nil {
		return nil, err
	}
	c := newCopy(scratch, copyState{
		Origin: base.Origin, BaseDir: b.dir, Continues: from != nil,
		files: &changes.Record{Dirs: map[string]changes.Listing{}},
	})
	if err := c.checkOut(ctx, base, from); err != nil {
		return nil, fmt.Errorf("cannot copy the project to %s: %w", scratch, err)
	}
	return c, nil
}

func (c *Copy) checkOut(ctx context.Context, b *baseState, from *changes.Set) error {
	var stat unix.Stat_t
	if err := errors.Join(os.MkdirAll(c.scratch, 0o700), c.makeTree(), unix.Lstat(c.Dir, &stat)); err != nil {
		return err
	}
	c.state.Inode = stat.Ino
	p, err := c.newPlacer()
	if err != nil {
		return err
	}
	defer p.close()
	if p.contents, err = changes.OpenSet(c.state.BaseDir); err != nil {
		return err
	}
	defer p.contents.Close()

	c.chooseOverlays(p.project, b.LiveDirs, from)
	live := b.livePaths()
	maps.DeleteFunc(live, func(path string, _ bool) bool { return c.isOverlay(path) })
	c.state.sources = p.findSources(ctx, live)
	c.noteChanges(b)
	// An overlay shows the project's own times, and make must be able to compare ours with them.
	if len(c.state.Overlays) == 0 {
		now, err := c.now()
		if err != nil {
			return err
		}
		p.shift = newTimeShift(now, mtimes(b.files, c.state.sources))
	}
	if err := p.placeAll(ctx, b.files, false); err != nil {
		return err
	}
	if err := p.placeAll(ctx, c.state.sources, true); err != nil {
		return err
	}
	if err := errors.Join(c.makeMountPoints(p.target), p.dateDirs(b.files), p.dateDirs(c.state.sources)); err != nil {
		return err
	}
	if err := c.recordPlaced(ctx, p, b.files, nil); err != nil {
		return err
	}
	if from != nil {
		if err := c.continueFrom(ctx, p.target, from, live); err != nil {
			return fmt.Errorf("the earlier attempt's work does not fit the project any more; start afresh: %w", err)
		}
	}
	return c.save()
}

// CopyInstead copies the overlays' directories into Dir, for when they could not be mounted. There are no overlays afterwards.
func (c *Copy) CopyInstead(ctx context.Context) error {
	if len(c.state.Overlays) == 0 {
		return nil
	}
	defer saveMemory()()
	if err := c.copyInstead(ctx); err != nil {
		return fmt.Errorf("cannot copy the project's ignored directories to %s: %w", c.scratch, err)
	}
	return nil
}

func (c *Copy) copyInstead(ctx context.Context) error {
	p, err := c.newPlacer()
	if err != nil {
		return err
	}
	defer p.close()
	dirs := slices.Collect(maps.Keys(c.state.Overlays))
	sources := p.findSources(ctx, pathSet(dirs))
	if err := p.placeAll(ctx, sources, true); err != nil {
		return err
	}
	if err := p.dateDirs(sources); err != nil {
		return err
	}
	// The parents' listings may already name other live files.
	for dir, listing := range sources.Dirs {
		if _, listed := c.state.sources.Dirs[dir]; !listed {
			c.state.sources.Dirs[dir] = listing
		}
	}
	c.state.Overlays = nil
	if err := c.recordPlaced(ctx, p, &changes.Record{}, dirs); err != nil {
		return err
	}
	return c.save()
}

func (c *Copy) newPlacer() (*placer, error) {
	project, err := changes.OpenTree(c.state.Origin.Root)
	if err != nil {
		return nil, err
	}
	target, err := changes.OpenTree(c.Dir)
	if err != nil {
		return nil, errors.Join(err, project.Close())
	}
	return &placer{target: target, project: project}, nil
}

func (p *placer) close() { _, _ = p.target.Close(), p.project.Close() }

func (b *baseState) livePaths() changes.PathSet {
	live := changes.PathSet{}
	for _, dir := range b.LiveDirs {
		live[dir.Path] = true
	}
	for path, entry := range b.files.All() {
		if entry.IsFile() && entry.Hash == (changes.Hash{}) {
			live[path] = true
		}
	}
	return live
}

// findSources records the live paths as the project has them now.
func (p *placer) findSources(ctx context.Context, live changes.PathSet) *changes.Record {
	parents := changes.PathSet{}
	for path := range live {
		parent, _ := changes.Split(path)
		parents[parent] = true
	}
	sources := p.project.Walk(ctx, changes.WalkOptions{
		Start: slices.Collect(maps.Keys(parents)),
		Skip:  func(path string) bool { return !live.Covers(path) || endsInGit(path) },
	})
	p.missing = append(p.missing, stillThere(sources.Uncovered)...)
	sources.Uncovered = nil
	return sources
}

// noteChanges names the first few live files that are not as they were at submission.
func (c *Copy) noteChanges(b *baseState) {
	find := c.state.sources.Finder()
	for path, then := range b.files.All() {
		if !then.IsFile() || then.Hash != (changes.Hash{}) || len(c.Notes) == 10 {
			continue
		}
		if now, _ := find(path); now.Mode != then.Mode || now.Size != then.Size || now.Mtime != then.Mtime {
			c.Notes = append(c.Notes, console.Line(path+" was too large to pin, and has changed or gone since submission; the copy follows the project"))
		}
	}
}

// recordPlaced adds the given directories, or all of Dir, to the record that captures compare with.
func (c *Copy) recordPlaced(ctx context.Context, p *placer, pinned *changes.Record, dirs []string) error {
	findPinned, findSource := pinned.Finder(), c.state.sources.Finder()
	cursor := p.target.Cursor()
	defer cursor.Close()
	placed := p.target.Walk(ctx, changes.WalkOptions{Start: dirs, Skip: c.isOverlay, Filter: func(dir string, entries []changes.Info) []changes.Info {
		for i := range entries {
			path := changes.Join(dir, entries[i].Name)
			if source, live := findSource(path); !live {
				entry, _ := findPinned(path)
				entries[i].Hash = entry.Hash
			} else if source.IsFile() && c.state.sources.Racy(source.Stamp) {
				// The project's file could change again and keep its stamp, so only a hash can vouch for it.
				entries[i].Hash, _ = hashPath(ctx, cursor, path)
			}
		}
		return entries
	}})
	if len(placed.Uncovered) > 0 {
		return errors.Join(ctx.Err(), fmt.Errorf("%s: %s", placed.Uncovered[0].Path, placed.Uncovered[0].Reason))
	}
	maps.Copy(c.state.files.Dirs, placed.Dirs)
	c.Notes = append(c.Notes, notesFor(p.missing)...)
	if err := c.settle(); err != nil {
		return err
	}
	return c.ageCanaries()
}
