package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/work"
)

// item returns a task's work, if it has any: its run's changes or, failing those, its patch.
func (b *Batch) item(index int, result Result) (item work.Item, found bool) {
	if record, err := runs.Open(b.runDir(result.Run)); err == nil {
		if item, err = work.Of(record); err == nil {
			item.Name = result.Name
			return item, true
		}
	}
	item = work.Item{
		Name: result.Name, Patch: b.File(index, "patch"), Applied: result.Applied, Summary: fmt.Sprintf("%.200s", b.Tasks[index].Prompt),
		Origin: work.Origin{Workspace: jsonfile.Path(b.Workspace), AutoRun: b.AutoRun},
	}
	return item, paths.Exists(item.Patch)
}

// Apply brings in the work of the named tasks, in any state: all of it, or none.
// With no names, it takes every task that is done, unless one that answers the same task was applied.
func (b *Batch) Apply(ctx context.Context, names []string, applier work.Applier) error {
	if work.IsGone(b.Workspace) {
		return fmt.Errorf("the batch's workspace, %s, is gone; where it is now, run `agent-container batch diff %s TASK | git apply`", b.Workspace, b.ID)
	}
	results, err := b.Status(ctx)
	if err != nil {
		return err
	}
	indexes, items, err := b.applicable(results, names, applier.ApplyOptions)
	if err != nil {
		return err
	}
	if len(items) == 0 && len(names) > 0 {
		applier.Console.Say("those tasks have nothing left to apply; to put back what you have since undone, pipe `batch diff` to `git apply`")
		return nil
	} else if len(items) == 0 {
		return errors.New("there is no patch left to apply; `agent-container batch status` shows the tasks, and any ignored files")
	}
	if err := b.findRepository(items); err != nil {
		return err
	}
	applied, err := applier.Apply(ctx, items)
	if !applied {
		return err
	}
	return errors.Join(err, b.locked(context.WithoutCancel(ctx), func() (err error) {
		for _, i := range indexes {
			if result := b.result(i); result.Run == results[i].Run {
				result.Applied = true
				err = errors.Join(err, b.storeResult(i, result))
			}
		}
		return err
	}))
}

func (b *Batch) applicable(results []Result, names []string, options work.ApplyOptions) (indexes []int, items []work.Item, err error) {
	selected, err := b.Select(names)
	if err != nil {
		return nil, nil, err
	}
	appliedInGroup, chosenInGroup := map[string]string{}, map[string]string{}
	for i, result := range results {
		if result.Applied {
			appliedInGroup[b.Tasks[i].Group] = result.Name
		}
	}
	for _, i := range selected {
		task, result := b.Tasks[i], results[i]
		answered := appliedInGroup[task.Group] != "" && !result.Applied && !options.Branch
		if len(names) == 0 && (result.State != Done || answered) {
			continue
		}
		item, found := b.item(i, result)
		switch rival := chosenInGroup[task.Group]; {
		case !found || Live(results[i:i+1]):
			return nil, nil, fmt.Errorf("%q is %s and has no patch; leave it out", task.Name, result.State)
		case item.Run == nil && result.FilesChanged == 0 || !options.Wants(item):
		case rival != "" && !options.Branch:
			return nil, nil, fmt.Errorf("%q and %q answer the same task; name the tasks to apply, or use --branch", rival, task.Name)
		default:
			chosenInGroup[task.Group], indexes, items = task.Name, append(indexes, i), append(items, item)
		}
	}
	return indexes, items, nil
}

// findRepository completes the items that have only a patch. Format 1 did not record the repository, so it is taken as it is now.
func (b *Batch) findRepository(items []work.Item) error {
	if !slices.ContainsFunc(items, func(item work.Item) bool { return item.Run == nil }) {
		return nil
	}
	// The values of variables and the assets may be gone, and make no difference to where the repository is.
	settings := b.Settings
	settings.Carried = nil
	approved, err := settings.Restore(b.caller.Host, "", plan.Task{Exec: true})
	if err != nil {
		return nil //nolint:nilerr // without it, a patch must fit the files as they are
	}
	p, err := approved.InCopy(plan.UnmadeCopy).Plan()
	if err != nil {
		return nil //nolint:nilerr // likewise
	}
	origin, err := work.OriginOf(p)
	for i := range items {
		if items[i].Run == nil {
			items[i].Origin.GitDir, items[i].Origin.GitTop, items[i].Origin.Commit = origin.GitDir, origin.GitTop, origin.Commit
		}
	}
	return err
}
