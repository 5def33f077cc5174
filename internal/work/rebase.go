package work

import (
	"errors"
	"maps"
	"slices"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/spec"
)

// appliedAncestor returns the latest run that run went on from, and whose work is in the workspace already. There may be none.
func appliedAncestor(run *runs.Run) (*runs.Run, error) {
	for {
		described, err := spec.Load(run.SpecPath())
		if err != nil || described.Copy == nil || described.Copy.From == "" {
			return nil, err
		}
		if run, err = runs.Open(described.Copy.From); err != nil {
			return nil, err
		}
		if run.Work != nil && run.Work.Applied {
			return run, nil
		}
	}
}

// rebase stores in dir what later changes beyond the applied run's work. Both start at one base, so
// later would otherwise conflict with its own first draft.
func rebase(later *changes.Set, applied *runs.Run, dir string) (_ *changes.Set, err error) {
	earlier, err := changes.OpenSet(applied.ChangesDir())
	if err != nil {
		return nil, err
	}
	defer earlier.Close()
	writer, err := changes.NewSetWriter(dir)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, writer.Close()) }()

	byPath := map[string]changes.Change{}
	for _, change := range later.Changes {
		byPath[change.Path] = change
	}
	for _, done := range earlier.Changes {
		if done.Ignored && !applied.Work.IgnoredApplied {
			continue
		}
		change, again := byPath[done.Path]
		if !again { // the later run put it back
			change = changes.Change{Path: done.Path, After: done.Before, Ignored: done.Ignored}
		}
		change.Before = done.After
		byPath[done.Path] = change
	}
	var list []changes.Change
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		change := byPath[path]
		if changes.Same(change.Before, change.After) {
			continue
		}
		if err := errors.Join(copyContent(writer, change.Before, later, earlier), copyContent(writer, change.After, later, earlier)); err != nil {
			return nil, err
		}
		list = append(list, change)
	}
	if err := writer.Commit(list, nil); err != nil {
		return nil, err
	}
	return changes.OpenSet(dir)
}

// copyContent stores a version from the first set that has it. A Before may be in none.
func copyContent(writer *changes.SetWriter, version *changes.Version, sets ...*changes.Set) error {
	if version == nil {
		return nil
	}
	for _, set := range sets {
		content, err := set.Open(version)
		if errors.Is(err, changes.ErrUnavailable) {
			continue
		} else if err != nil {
			return err
		}
		_, err = writer.Store(version.Mode, content)
		return errors.Join(err, content.Close())
	}
	return nil
}
