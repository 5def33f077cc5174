package undo

import (
	"errors"
	"fmt"
	"slices"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/runs"
)

// Latest picks, from runs, newest first, the one that `undo` means when it is given none: the project's latest
// that changed anything, or any of the absolute paths in only. It never reaches past a run that may have.
func Latest(stored []*runs.Run, project runs.Project, only []string) (*runs.Run, error) {
	own := slices.DeleteFunc(slices.Clone(stored), func(r *runs.Run) bool { return !project.Has(r.State) })
	for i, run := range own {
		if !mayHaveChanged(run, only) {
			continue
		}
		err := check(run)
		if err == nil {
			return run, nil
		}
		if earlier := slices.IndexFunc(own[i+1:], func(r *runs.Run) bool { return check(r) == nil && mayHaveChanged(r, only) }); earlier >= 0 {
			err = fmt.Errorf("%w\nfor the run before it, use `agent-container undo %s`", err, own[i+1+earlier].ID)
		}
		return nil, err
	}
	if len(own) > 0 && own[0].Work != nil {
		return nil, check(own[0])
	}
	if len(only) > 0 {
		return nil, fmt.Errorf("no stored run of this project changed %s; `agent-container ps` lists the runs, and `agent-container diff RUN --stat` what each changed", console.Quote(only...))
	}
	return nil, errors.New("no stored run of this project changed anything that can be undone; `agent-container ps` lists the runs")
}

func mayHaveChanged(run *runs.Run, only []string) bool {
	done := run.InPlace
	switch {
	case run.Work != nil: // someone who means to discard it must not lose an earlier run's work instead
		return run.Work.Applied || run.Batch == "" && (run.IsLive() || run.HasUnapplied())
	case done == nil:
		return run.IsLive() || run.Status != runs.Failed || run.ExitCode != nil
	case done.Changed == 0, done.Undoes != "" && run.Current().Status == runs.Killed: // that one was rolled back
		return false
	case done.Partial: // after some paths, the next undo means more of the same run
		return false
	case len(only) == 0:
		return true
	}
	whole, err := changesOf(run)
	return err != nil || slices.ContainsFunc(whole, func(p part) bool { return p.touches(only) })
}

// check says why a run cannot be undone now.
func check(run *runs.Run) error {
	switch {
	case run.Work != nil && run.Work.Applied:
		return fmt.Errorf("run %s worked on a copy, and undo is for runs in place; to take back its apply, pipe `agent-container diff %[1]s` to `git apply --reverse`", run.ID)
	case run.Work != nil:
		return fmt.Errorf("run %s worked on a copy, so it changed none of your files and there is nothing to undo", run.ID)
	case run.IsLive():
		return fmt.Errorf("run %s is still under way; undo it when it has ended", run.ID)
	case run.InPlace == nil:
		return errNotRecorded(run)
	}
	return nil
}
