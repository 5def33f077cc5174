package undo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/patch"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/scan"
	"github.com/agent-container/agent-container/internal/work"
)

// Viewer shows what runs in place changed.
type Viewer struct {
	work.DiffOptions
	Git     hostgit.Git
	Console console.Console
}

// Diff prints the changes of a run that has ended.
func (v Viewer) Diff(ctx context.Context, run *runs.Run) error {
	whole, err := changesOf(run)
	if err != nil {
		return err
	}
	return v.show(ctx, run, whole)
}

// DiffLive prints what has changed so far. dirs have both records.
func (v Viewer) DiffLive(ctx context.Context, run *runs.Run, dirs []*scan.Dir) error {
	header, err := placeOf(run).loadBase()
	if errors.Is(err, fs.ErrNotExist) {
		return v.Diff(ctx, run.Reload()) // it has just ended, or keeps nothing
	} else if err != nil {
		return err
	}
	var whole []part
	for _, c := range comparisons(header, dirs, nil) {
		next := part{Root: c.Root}
		for f := range c.covered() {
			if !f.unsure || f.Before.Source.isAvailable() {
				next.Changes = append(next.Changes, f.change)
			}
		}
		next.Left = c.leftOut()
		whole = append(whole, next)
	}
	return v.show(ctx, run, whole)
}

func (v Viewer) show(ctx context.Context, run *runs.Run, whole []part) error {
	g, err := newGatherer(run, v.Git)
	if err != nil {
		return err
	}
	defer g.close()
	var list []changes.Change
	var left []string
	for _, p := range whole {
		more, err := g.addBoth(ctx, p, string(run.Workspace))
		if err != nil {
			return err
		}
		list, left = append(list, more...), append(left, p.leftNames(string(run.Workspace), nil)...)
	}
	slices.SortFunc(list, func(a, b changes.Change) int { return strings.Compare(a.Path, b.Path) })
	set, err := g.setOf(list)
	if err != nil {
		return err
	}
	err = work.Show(set, run.ID, v.DiffOptions, v.Console)
	if incomplete, is := errors.AsType[*patch.IncompleteError](err); is {
		v.Console.Say("these are only named, since their content was not kept:%s", console.Listing(incomplete.Paths))
	} else if err != nil {
		return err
	}
	if len(left) > 0 {
		v.Console.Say("changes in these directories are not shown:%s", console.Listing(left))
	} else if len(list) == 0 {
		v.Console.Say("run %s has changed no file", run.ID)
	}
	return nil
}

// addBoth gathers both sides of each change to a file, and names the paths from dir.
func (g *gatherer) addBoth(ctx context.Context, p part, dir string) (list []changes.Change, err error) {
	var cursor *changes.Cursor
	if tree, err := openRoot(p.Root); err == nil {
		defer tree.Close()
		cursor = tree.Cursor()
		defer cursor.Close()
	}
	for _, c := range p.Changes {
		for i, side := range []*state{c.Before, c.After} {
			if !side.isFile() {
				continue
			}
			if _, err := g.add(ctx, p.Root, cursor, c.Path, side); err != nil {
				return nil, err
			}
			if !side.hasHash() {
				side.Hash[0] = byte(1 + i) // two unknown contents must not pass for equal
			}
		}
		if before, after := c.Before.version(), c.After.version(); (before != nil || after != nil) && (!c.sameContent() || before.Mode != after.Mode) {
			list = append(list, changes.Change{Path: p.Root.relativeTo(dir, c.Path), Before: before, After: after, Ignored: c.Ignored})
		}
	}
	return list, nil
}

// leftNames names the directories that are not covered, with the reason. wanted may be nil.
func (p part) leftNames(from string, wanted func(path string) bool) (names []string) {
	for _, dir := range p.Left {
		if wanted == nil || wanted(dir.Path) {
			names = append(names, p.Root.nameFrom(from, dir.Path+"/")+": "+dir.Reason)
		}
	}
	return names
}

func openRoot(r root) (*changes.Tree, error) {
	if work.IsGone(r.Path) {
		return nil, fmt.Errorf("%s is gone, or is not on this node; put it back or go there, then try again", console.Line(r.Path))
	}
	return changes.OpenTree(r.Path)
}
