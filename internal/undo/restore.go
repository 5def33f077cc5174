package undo

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/spec"
	"github.com/agent-container/agent-container/internal/work"
)

// Restorer undoes runs.
type Restorer struct {
	// Applier writes the files. With its DryRun, they are only listed.
	work.Applier
	// Cwd is real, and is where the listed names start.
	Cwd string
}

// Undo puts back what a run changed at or below the absolute paths in only, or everywhere if there are none.
// It is stored as a run of its own, so it can be undone in turn.
func (r Restorer) Undo(ctx context.Context, run *runs.Run, only []string) error {
	if err := check(run); err != nil {
		return err
	}
	whole, err := changesOf(run)
	if err != nil {
		return err
	}
	for _, path := range only {
		if !slices.ContainsFunc(whole, func(p part) bool { return p.touches([]string{path}) }) {
			return fmt.Errorf("run %s did not change %s; `agent-container diff %[1]s --stat` lists what it did", run.ID, console.Line(path))
		}
	}
	for _, p := range whole {
		r.Programs = r.Programs.Without([]string{p.Root.Path})
	}
	u := &undoing{Restorer: r, run: run, only: only, room: limits.project}
	defer u.close()
	if err := u.prepare(ctx, whole); err != nil {
		return err
	}
	count, err := u.list()
	switch {
	case err != nil:
		return err
	case count == 0:
		r.Console.Say("there is nothing to undo of run %s", run.ID)
		return nil
	case r.DryRun:
		r.Console.Say("this would undo run %s in %d path(s); nothing was changed", run.ID, count)
		return nil
	}
	if err := u.apply(ctx, count); err != nil {
		return err
	}
	r.Console.Say("undid run %s in %d path(s); `agent-container undo %s` takes that back", run.ID, count, u.record.ID)
	return nil
}

// undoing is one undo under way.
type undoing struct {
	Restorer
	run      *runs.Run
	only     []string
	gatherer *gatherer
	roots    []*reversal
	// record and writer keep what is replaced, and are nil in a dry run. room is how much more they may.
	record *runs.Run
	writer *writer
	room   int64
	// begun is set once any of the user's files may have changed.
	begun bool
}

func (u *undoing) prepare(ctx context.Context, whole []part) (err error) {
	if u.gatherer, err = newGatherer(u.run, hostgit.Git{Programs: u.Programs}); err != nil {
		return err
	}
	if !u.DryRun {
		if err := u.openRecord(ctx); err != nil {
			return u.explainUnkept(err)
		}
	}
	for _, p := range whole {
		if !p.touches(u.only) {
			continue
		}
		reversal, err := u.reverse(ctx, p)
		if err != nil {
			return err
		}
		u.roots = append(u.roots, reversal)
	}
	for _, reversal := range u.roots {
		if err := reversal.plan(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (u *undoing) openRecord(ctx context.Context) (err error) {
	u.record, err = storeOf(u.run).Create(spec.Spec{Format: spec.Format}, runs.State{
		Status: runs.Running, Summary: "undo " + u.run.ID, Workspace: u.run.Workspace, Cwd: u.run.Cwd,
		InPlace: &runs.InPlace{Undoes: u.run.ID, Partial: len(u.only) > 0},
	})
	if err == nil {
		err = placeOf(u.record).create(string(u.run.Workspace))
	}
	if err == nil {
		u.writer, err = placeOf(u.record).openWriter(ctx, 3*time.Second)
	}
	return err
}

func (u *undoing) explainUnkept(err error) error {
	return cache.ExplainFull(fmt.Errorf("nothing was changed, since what the undo replaces cannot be kept: %w", err), u.Store.Dir, "--data-dir")
}

// list prints the steps, and says what stays.
func (u *undoing) list() (count int, err error) {
	out := bufio.NewWriter(u.Console.Out)
	var newer, lost []string
	for _, r := range u.roots {
		for _, step := range r.steps {
			verb, name := "restore", step.Path
			if step.After == nil {
				verb = "remove "
			}
			if cmp.Or(step.After, step.Before).isDir() {
				name += "/"
			}
			fmt.Fprintln(out, verb, console.Line(r.Root.nameFrom(u.Cwd, name)))
		}
		count, newer = count+len(r.steps), append(newer, r.newer...)
		lost = slices.Concat(lost, r.lost, r.leftNames(u.Cwd, func(dir string) bool { return r.overlaps(dir, u.only) }))
	}
	if err := out.Flush(); err != nil && !console.ReaderLeft(err) {
		return 0, err
	}
	if len(newer) > 0 {
		u.Console.Say("these changed after the run, and are left alone:%s", console.Listing(slices.Sorted(slices.Values(newer))))
	}
	if len(lost) > 0 {
		u.Console.Say("these cannot be put back as they were:%s", console.Listing(lost))
	}
	return count, nil
}

// apply first stores what it replaces.
func (u *undoing) apply(ctx context.Context, count int) error {
	u.record.InPlace.Changed = count
	err := u.writer.commit()
	if err == nil {
		err = placeOf(u.record).writeJournal(func(yield func(part) bool) {
			for _, r := range u.roots {
				for steps := range slices.Chunk(r.steps, partLength) {
					if !yield(part{Root: r.Root, Changes: steps}) {
						return
					}
				}
			}
		}, func() (part, error) { return part{Summary: *u.record.InPlace}, nil })
	}
	if err = cmp.Or(err, u.record.Save()); err != nil {
		return u.explainUnkept(err)
	}
	u.writer.close()
	u.writer = nil
	for _, r := range u.roots {
		if err := r.apply(ctx); err != nil && u.begun {
			u.record.InPlace.Partial = true
			return fmt.Errorf("%w\nrun %s is undone only in part; `agent-container undo %[2]s` goes on, and `agent-container undo %s` takes it back", err, u.run.ID, u.record.ID)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (u *undoing) close() {
	for _, r := range u.roots {
		r.close()
	}
	if u.gatherer != nil {
		u.gatherer.close()
	}
	u.writer.close()
	switch {
	case u.record == nil:
	case !u.begun:
		_ = os.Remove(placeOf(u.record).own(changesSuffix))
		_ = u.record.Remove()
	default:
		u.record.ExitCode = new(0)
		if err := u.record.End(runs.Exited, nil); err != nil {
			u.Console.Say("the end of this undo could not be stored: %v", err)
		}
		u.record.Close()
		prune(storeOf(u.record), placeOf(u.record))
	}
}

// inUndoWords adapts the advice in an error of merge.
func inUndoWords(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(strings.ReplaceAll(err.Error(), "apply again", "undo again"))
}
