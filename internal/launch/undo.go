package launch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/scan"
	"github.com/agent-container/agent-container/internal/undo"
)

// beginUndo keeps what undo needs, if it is on and the run is stored.
func (e *execution) beginUndo(ctx context.Context, p *plan.Plan, walk *scan.Scan) (stop func()) {
	if len(walk.Dirs) == 0 && e.copy == nil {
		e.record.InPlace = &runs.InPlace{}
	}
	on := e.ready.Approved.Config().Undo // nil in a job that an earlier release queued
	if len(walk.Dirs) == 0 || on != nil && !*on || filepath.Base(filepath.Dir(e.record.Dir)) == unstoredDir {
		return func() {}
	}
	mounted := map[string]bool{}
	for _, mount := range p.Mounts {
		mounted[mount.Source] = mounted[mount.Source] || !mount.ReadOnly
	}
	note, stop := undo.Begin(ctx, undo.Project{Run: e.record, Dirs: walk.Dirs, Git: p.Git, Hidden: p.Hidden, Mounted: mounted})
	if note != "" {
		e.console.Say("%s", note)
	}
	return stop
}

// setAsideSuffix is what the exit checks add to a name.
var setAsideSuffix = regexp.MustCompile(`\.set-aside-[\w-]+$`)

func endUndo(record *runs.Run, git hostgit.Git, walk *scan.Scan, found audit.Report) (report []string) {
	var setAside []string
	for _, moved := range slices.Concat(found.SetAside, found.Shadows) {
		setAside = append(setAside, moved, setAsideSuffix.ReplaceAllString(moved, ""))
	}
	if line := undo.End(undo.Ending{Run: record, Dirs: walk.Dirs, Git: git, SetAside: setAside}); line != "" {
		report = append(report, line)
	}
	return report
}

// ScanLive walks the directories of a run that is under way. The caller closes the scan.
func ScanLive(ctx context.Context, record *runs.Run) (*scan.Scan, error) {
	needed, err := readRecovery(record)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the command of run %s has not started, or has just ended; try again", record.ID)
	} else if err != nil {
		return nil, err
	}
	walk := scan.Load(needed.Scan)
	walk.Finish(ctx)
	if err := errors.Join(append(walk.Lost, context.Cause(ctx))...); err != nil {
		walk.Close()
		return nil, err
	}
	return walk, nil
}
