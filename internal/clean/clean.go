// Package clean shows what agent-container keeps on disk, and removes what it is told to.
package clean

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/internal/batch"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/paths"
)

// Options widen a clean, which by default removes only outdated versions and leftovers.
type Options struct {
	Cache, Homes, Batches bool
}

// Item is one thing on disk, and what happens to it.
type Item struct {
	Kind   string `json:"kind"`
	Path   string `json:"path"`
	Bytes  int64  `json:"bytes"`
	Remove bool   `json:"remove"`
	Reason string `json:"reason"`

	remove func() error
}

// Survey decides about every item. It removes nothing.
func Survey(ctx context.Context, l *launch.Launcher, options Options) (items []Item) {
	add := func(kind, path string, inUse, remove bool, keptBecause string, how func() error) {
		item := Item{Kind: kind, Path: path, Bytes: size(path), Remove: remove && !inUse, remove: how}
		if inUse {
			item.Reason = "in use"
		} else if !remove {
			item.Reason = keptBecause
		}
		items = append(items, item)
	}
	used := l.Cache.Leased()
	for _, dir := range batch.Dirs(l.Config) {
		live, pinned := inspect(ctx, dir)
		if add("batch", dir, live, options.Batches, "--batches removes it", func() error { return paths.RemoveTree(dir) }); !items[len(items)-1].Remove {
			used = append(used, pinned...)
		}
	}
	for _, version := range l.Cache.Versions(used) {
		// Each build of the launcher has a guest of its own.
		otherGuest := paths.Within(version.Path, filepath.Join(l.Cache.Dir, "guest")) && !paths.Within(paths.Real(l.SharedSelf()), version.Path)
		add("cache", version.Path, version.InUse, options.Cache || !version.Current || otherGuest, "--cache removes it", version.Remove)
	}
	workspaces := filepath.Join(paths.Real(l.Config.DataDir), "homes")
	homes, _ := fs.Glob(os.DirFS(workspaces), "*/*")
	for _, name := range homes {
		home := filepath.Join(workspaces, name)
		inUse := slices.ContainsFunc(used, func(path string) bool { return paths.Within(path, home) })
		add("home", home, inUse, options.Homes && filepath.Dir(name) == l.Config.WorkspaceName,
			"--homes --workspace-name "+filepath.Dir(name)+" removes it", func() error { return paths.RemoveTree(home) })
	}
	return items
}

// inspect returns what a batch needs in order to run on or be resumed. One that cannot be read counts as live.
func inspect(ctx context.Context, dir string) (live bool, pinned []string) {
	b, err := batch.Open(dir)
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

func size(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}

// Run surveys, shows the result, and removes unless this is a dry run.
func Run(ctx context.Context, l *launch.Launcher, options Options, asJSON bool) (err error) {
	items := Survey(ctx, l, options)
	verb := "removed"
	if l.DryRun {
		verb = "would remove"
	}
	var rows [][]string
	var freed, kept int64
	for _, item := range items {
		if !item.Remove {
			rows, kept = append(rows, []string{console.Size(item.Bytes), item.Path, "kept: " + item.Reason}), kept+item.Bytes
			continue
		}
		if !l.DryRun {
			err = errors.Join(err, item.remove())
		}
		rows, freed = append(rows, []string{console.Size(item.Bytes), item.Path, verb}), freed+item.Bytes
	}
	if asJSON {
		return errors.Join(err, console.JSON(l.Console.Out, append([]Item{}, items...)))
	}
	err = errors.Join(err, console.Table(l.Console.Out, rows))
	l.Console.Say("%s %s, kept %s", verb, console.Size(freed), console.Size(kept))
	return err
}
