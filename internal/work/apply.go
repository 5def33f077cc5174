package work

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/agent-container/agent-container/internal/autorun"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/merge"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/runs"
)

// FinishCommand is the hidden command that calls Recover.
const FinishCommand = "finish-apply"

// ApplyOptions say what to bring in, and where.
type ApplyOptions struct {
	Branch  bool `help:"Make a branch for each, and leave the work tree alone."`
	Ignored bool `help:"Also bring in the files that git ignores."`
	Yes     bool `help:"Accept changes to files that run on the host unasked."`
}

// Applier brings work into its workspace.
type Applier struct {
	ApplyOptions
	DryRun bool
	// AutoRun lists what tools run on their own, in any directory.
	AutoRun  []string
	Store    runs.Store
	Host     host.Facts
	Programs host.Programs
	Console  console.Console
}

func journalDir(store runs.Store) string { return filepath.Join(store.Dir, "applying") }

// Wants reports whether an item has changes that these options would bring in. A branch can be made at any time.
func (o ApplyOptions) Wants(item Item) bool {
	if item.Run == nil {
		return o.Branch || !item.Applied
	}
	saved := item.Run.Work
	return saved.Files > 0 && (o.Branch || !item.Applied) || o.Ignored && saved.Ignored > 0 && !saved.IgnoredApplied
}

// Apply merges the items, which are of one workspace: all of them, or none. It reports whether they are now in the workspace.
func (a Applier) Apply(ctx context.Context, items []Item) (applied bool, err error) {
	workspace := string(items[0].Origin.Workspace)
	a.Programs = a.Programs.Without([]string{workspace})
	switch {
	case a.Branch && a.Ignored:
		return false, errors.New("a branch cannot hold ignored files; use --branch and --ignored one after the other")
	case slices.ContainsFunc(items, func(i Item) bool { return string(i.Origin.Workspace) != workspace }):
		return false, errors.New("these runs are of different workspaces; apply them one workspace at a time")
	case IsGone(workspace):
		return false, fmt.Errorf("the workspace, %s, is gone; where it is now, pipe `agent-container diff %s` to `git apply`", workspace, items[0].Name)
	}
	scratch, err := os.MkdirTemp("", "agent-container-apply-")
	if err != nil {
		return false, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	sources := make([]merge.Source, len(items))
	for i, item := range items {
		set, err := a.open(ctx, item, filepath.Join(scratch, strconv.Itoa(i)))
		if err != nil {
			return false, fmt.Errorf("%w\nnothing was changed", err)
		}
		defer set.Close()
		sources[i] = merge.Source{Name: item.Name, Set: set}
	}
	if a.Branch {
		return false, a.branch(ctx, items, sources)
	}
	return a.merge(ctx, items, sources)
}

// IsGone reports whether a workspace was moved or removed, even if a link has taken its place.
func IsGone(workspace string) bool {
	return !paths.IsDir(workspace) || paths.Real(workspace) != workspace
}

// open returns those of an item's changes that are not in the workspace yet.
func (a Applier) open(ctx context.Context, item Item, scratch string) (*changes.Set, error) {
	set, err := item.open(ctx, scratch, a.Host, a.Programs)
	if err != nil || item.Run == nil || a.Branch {
		return set, err
	}
	ancestor, err := appliedAncestor(item.Run)
	if err != nil || ancestor != nil {
		defer set.Close()
	}
	if err != nil {
		return nil, err
	}
	remaining := set
	if ancestor != nil {
		if remaining, err = rebase(set, ancestor, scratch); err != nil {
			return nil, err
		}
	}
	if item.Applied {
		remaining.Changes = slices.DeleteFunc(remaining.Changes, func(c changes.Change) bool { return !c.Ignored })
	}
	return remaining, nil
}

// MergeOptions are those of a merge that is recovered if this process is killed. dismiss must be called once it is over.
func (a Applier) MergeOptions(workspace string) (options merge.Options, dismiss func()) {
	stop := func() {}
	return merge.Options{
		Workspace: workspace, Ignored: a.Ignored, Programs: a.Programs, JournalDir: journalDir(a.Store), Waiting: waitingFor(a.Console),
		OnJournal: func() { // without a watchdog, the next command recovers
			if watching, err := a.Programs.Watch(a.Host.Executable, FinishCommand, a.Store.Dir); err == nil {
				stop = watching
			}
		},
	}, func() { stop() }
}

func (a Applier) merge(ctx context.Context, items []Item, sources []merge.Source) (applied bool, err error) {
	workspace := string(items[0].Origin.Workspace)
	options, dismiss := a.MergeOptions(workspace)
	defer dismiss()
	options.Closed = changes.PathSet{}
	for _, item := range items {
		for _, path := range slices.Concat(item.Origin.Excluded, item.Origin.AutoRun) {
			options.Closed[path] = true
		}
	}
	merged, err := merge.Prepare(ctx, options, sources)
	if err != nil {
		return false, err
	}
	defer merged.Close()
	touched := merged.Paths()
	if err := a.confirmAutoRun(ctx, items, touched, nil); err != nil {
		return false, err
	}
	if a.DryRun {
		a.Console.Say("%d patch(es) would apply cleanly to %d file(s)", len(items), len(touched))
		return false, nil
	}
	finishChecks, err := a.beginChecks(ctx, workspace, touched)
	if err != nil {
		return false, err
	}
	defer finishChecks()
	if err = merged.Apply(ctx); err != nil && !errors.Is(err, merge.ErrUnfinished) {
		return false, err
	}
	a.Console.Say("applied %d patch(es) to %d file(s) in %s", len(items), len(touched), console.Line(workspace))
	for _, item := range items {
		if item.Run == nil {
			continue
		}
		err = errors.Join(err, markApplied(item.Run, a.Ignored))
		if saved := item.Run.Work; saved.Ignored > 0 && !saved.IgnoredApplied {
			a.Console.Say("%s also has ignored files, which --ignored brings in: %s", console.Line(item.Name), saved.IgnoredList())
		}
	}
	return true, err
}

func markApplied(run *runs.Run, withIgnored bool) error {
	run.Work.Applied, run.Work.IgnoredApplied = true, run.Work.IgnoredApplied || withIgnored
	_ = paths.RemoveTree(run.BaseDir()) // left if its node was lost
	return run.Save()
}

func waitingFor(con console.Console) func(owner string) {
	return func(owner string) { con.Say("waiting for %s, which is applying changes", owner) }
}

// confirmAutoRun asks about the files that are, hold or lie in something that runs unasked, at any depth, and about others.
func (a Applier) confirmAutoRun(ctx context.Context, items []Item, touched, others []string) error {
	known := slices.Clone(a.AutoRun)
	for _, item := range items {
		known = append(known, item.Origin.AutoRun...)
	}
	names := autorun.NewMatcher(slices.Compact(slices.Sorted(slices.Values(known))))
	risky := slices.DeleteFunc(slices.Clone(touched), func(name string) bool {
		found, below := names.Match(name)
		return found == "" && len(below) == 0
	})
	risky = slices.Compact(slices.Sorted(slices.Values(append(risky, others...))))
	if len(risky) == 0 {
		return nil
	}
	a.Console.Say("the patches change files that run on the host unasked:%s", console.Listing(risky))
	if a.Yes || a.DryRun || a.Console.CanAsk() && a.Console.Confirm(ctx, "Apply them?") {
		return nil
	}
	return errors.New("nothing was changed; read them with `diff`, then apply with --yes")
}

// Recover rolls back or finishes each apply whose process was killed, and reports whether there was one.
func Recover(ctx context.Context, store runs.Store, programs host.Programs, con console.Console) bool {
	all, err := merge.Recover(ctx, journalDir(store), waitingFor(con))
	if err != nil {
		con.Say("%v", err)
	}
	for _, recovered := range all {
		con.Say("%s", recovered)
		if !recovered.Finished {
			continue
		}
		stored, _ := store.List()
		for _, name := range recovered.Sources {
			if run, err := runs.Find(stored, runs.Project{recovered.Workspace}, name); err == nil && run.Work != nil {
				_ = markApplied(run, false) // otherwise, applying it again finds the changes there
			}
		}
	}
	recoverChecks(ctx, store, programs, con)
	return len(all) > 0
}
