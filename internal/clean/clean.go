// Package clean shows what agent-container keeps on disk, and removes what it is told to.
package clean

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/internal/batch"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/homes"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/runs"
)

// Options widen a clean, which by default removes only outdated versions and leftovers.
type Options struct {
	Cache, Homes, Batches, Runs bool
}

// Places say where to look.
type Places struct {
	DataDir, WorkspaceName string
	Cache                  cache.Cache
	// Guest is this build's.
	Guest string
	// Programs asks Slurm which batches are live.
	Programs host.Programs
}

// Item is one thing on disk, and what happens to it.
type Item struct {
	Kind   string `json:"kind"`
	Path   string `json:"path"`
	Bytes  int64  `json:"bytes"`
	Remove bool   `json:"remove"`
	Reason string `json:"reason"`
	// Project is set for a project's own home.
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
	used := places.Cache.Leased()
	for _, dir := range batch.Dirs(places.DataDir) {
		live, pinned := inspect(ctx, dir, places.Programs)
		if add("batch", dir, live, options.Batches, "--batches removes it", func() error { return paths.RemoveTree(dir) }); !items[len(items)-1].Remove {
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
	return append(items, storedRuns(runs.In(places.DataDir), options.Runs)...)
}

// storedRuns gives one item for the records that go, and one for those that stay, since there may be thousands.
func storedRuns(store runs.Store, all bool) (items []Item) {
	records, damaged := store.List()
	unwanted := runs.Outdated(records)
	if all {
		unwanted = slices.DeleteFunc(slices.Clone(records), (*runs.Run).IsNeeded)
		for _, record := range damaged {
			unwanted = append(unwanted, &runs.Run{Dir: record.Dir})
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
		kept := Item{Kind: "runs", Path: store.Dir, Bytes: paths.Size(store.Dir) - removed.Bytes, Reason: "--runs removes those that have ended"}
		if all {
			kept.Reason = "in use"
		}
		items = append(items, kept)
	}
	return items
}

// inspect returns what a batch needs in order to run on or be resumed. One that cannot be read counts as live.
func inspect(ctx context.Context, dir string, programs host.Programs) (live bool, pinned []string) {
	b, err := batch.Open(dir, programs)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist), nil
	}
	results, err := b.Status(ctx)
	if err == nil && !slices.ContainsFunc(results, func(r batch.Result) bool { return !r.State.Finished() }) {
		return false, nil
	}
	pinned = []string{b.Program}
	for _, assets := range b.Assets {
		pinned = append(pinned, assets.Image, assets.Agent)
	}
	return err != nil || batch.Live(results), pinned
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
