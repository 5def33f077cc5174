// Package clean shows what agent-container keeps on disk, and removes what it is told to.
package clean

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/agent-container/agent-container/internal/batch"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/homes"
	"github.com/agent-container/agent-container/internal/jobs"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/undo"
)

// Options widen a clean, which by default removes only outdated versions and leftovers.
type Options struct {
	Cache, Homes, Batches, Runs, Unapplied, Undo bool
}

// Places say where to look.
type Places struct {
	DataDir, WorkspaceName string
	Cache                  cache.Cache
	// Guest is this build's.
	Guest string
	// Caller asks which batches are live.
	Caller batch.Caller
}

// Item is one thing on disk, and what happens to it.
type Item struct {
	Kind   string `json:"kind"`
	Path   string `json:"path"`
	Bytes  int64  `json:"bytes"`
	Remove bool   `json:"remove"`
	Reason string `json:"reason"`
	// Project is set for a project's own home, and for what undo keeps of it.
	Project string `json:"project,omitempty"`

	remove func() error
}

// Decide lists every item. It removes nothing.
func Decide(ctx context.Context, places Places, options Options) (items []Item) {
	add := func(kind, path string, inUse, remove bool, keptBecause string, how func() error) {
		item := Item{Kind: kind, Path: path, Bytes: paths.Size(path), Remove: remove && !inUse, remove: how}
		if inUse {
			item.Reason = "in use"
		} else if !remove {
			item.Reason = keptBecause
		}
		items = append(items, item)
	}
	used := append(places.Cache.Leased(), jobs.InUse(runs.In(places.DataDir))...)
	for _, dir := range batch.Dirs(places.DataDir) {
		live, pinned, remove := inspect(ctx, dir, places.Caller)
		add("batch", dir, live, options.Batches, "--batches removes it", remove)
		if !items[len(items)-1].Remove {
			used = append(used, pinned...)
		}
	}
	for _, version := range places.Cache.Versions(used) {
		// Each build of the launcher has a guest of its own.
		otherGuest := paths.Within(version.Path, filepath.Join(places.Cache.Dir, "guest")) && !paths.Within(paths.Real(places.Guest), version.Path)
		add("cache", version.Path, version.InUse, options.Cache || !version.Current || otherGuest, "--cache removes it", version.Remove)
	}
	for _, home := range homes.In(paths.Real(places.DataDir)).List() {
		kind := "home"
		if home.IsLogin {
			kind = "login"
		}
		inUse := slices.ContainsFunc(used, func(path string) bool { return paths.Within(path, home.Path) })
		add(kind, home.Path, inUse, options.Homes && home.Workspace == places.WorkspaceName,
			"--homes --workspace-name "+home.Workspace+" removes it", func() error { return paths.RemoveTree(home.Path) })
		items[len(items)-1].Project = home.Project
	}
	store := runs.In(places.DataDir)
	kept := undo.List(store)
	outdated := undo.Outdated(kept)
	for _, k := range kept {
		add("undo", k.Dir, k.InUse, options.Undo || options.Runs || options.Unapplied || slices.Contains(outdated, k), "--undo removes it", k.Remove)
		items[len(items)-1].Project = k.Project
	}
	return append(items, storedRuns(store, options)...)
}

// storedRuns gives one item for the records that go, and one for those that stay, since there may be thousands.
func storedRuns(store runs.Store, options Options) (items []Item) {
	records, damaged := store.List()
	unwanted := runs.Outdated(records)
	if options.Runs || options.Unapplied {
		unwanted = slices.DeleteFunc(slices.Clone(records), func(r *runs.Run) bool {
			return r.IsNeeded() && (!options.Unapplied || r.IsOpen() || r.Batch != "")
		})
		for _, record := range damaged {
			if run := (&runs.Run{Dir: record.Dir}); options.Unapplied || !paths.Exists(run.ChangesDir()) {
				unwanted = append(unwanted, run)
			}
		}
	}
	removed := Item{Kind: "runs", Path: store.Dir, Remove: true, remove: func() (err error) {
		for _, record := range unwanted {
			err = errors.Join(err, record.Remove())
		}
		return err
	}}
	for _, record := range unwanted {
		removed.Bytes += paths.Size(record.Dir)
	}
	if len(unwanted) > 0 {
		items = append(items, removed)
	}
	if len(unwanted) < len(records)+len(damaged) {
		kept := Item{Kind: "runs", Path: store.Dir, Bytes: paths.Size(store.Dir) - paths.Size(undo.Dir(store)) - removed.Bytes, Reason: "--runs removes those that have ended"}
		if options.Runs || options.Unapplied {
			kept.Reason = "in use, or with work that is not applied or is a batch's"
		}
		items = append(items, kept)
	}
	return items
}

// inspect returns what a batch needs in order to run on or be resumed. One that cannot be read counts as live.
func inspect(ctx context.Context, dir string, caller batch.Caller) (live bool, pinned []string, remove func() error) {
	b, err := batch.Open(dir, caller)
	if err != nil { // with no batch.json yet, it is being pinned, or that was killed
		info, _ := os.Stat(dir)
		return !errors.Is(err, fs.ErrNotExist) || info != nil && time.Since(info.ModTime()) < time.Hour, nil, func() error { return paths.RemoveTree(dir) }
	}
	results, err := b.Status(ctx)
	if err == nil && !slices.ContainsFunc(results, func(r batch.Result) bool { return !r.State.Finished() }) {
		return false, nil, b.Remove
	}
	return err != nil || batch.Live(results), b.Needs(), b.Remove
}

// Apply shows the items, and removes those that go unless this is a dry run.
func Apply(items []Item, dryRun, asJSON bool, con console.Console) (err error) {
	verb := "removed"
	if dryRun {
		verb = "would remove"
	}
	var rows [][]string
	var freed, kept int64
	for _, item := range items {
		name := item.Path
		if item.Project != "" {
			name += " (of " + item.Project + ")"
		}
		if !item.Remove {
			rows, kept = append(rows, []string{console.Size(item.Bytes), name, "kept: " + item.Reason}), kept+item.Bytes
			continue
		}
		if !dryRun {
			err = errors.Join(err, item.remove())
		}
		rows, freed = append(rows, []string{console.Size(item.Bytes), name, verb}), freed+item.Bytes
	}
	if asJSON {
		return errors.Join(err, console.JSON(con.Out, append([]Item{}, items...)))
	}
	err = errors.Join(err, console.Table(con.Out, rows))
	con.Say("%s %s, kept %s", verb, console.Size(freed), console.Size(kept))
	return err
}
