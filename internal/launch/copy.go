package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/work"
	"github.com/agent-container/agent-container/internal/workcopy"
)

// The time between checkpoints doubles from the first to the last.
const (
	firstCheckpoint = 5 * time.Second
	lastCheckpoint  = 2 * time.Minute
)

// runCopy is the copy of the workspace that one run works on.
type runCopy struct {
	*workcopy.Copy
	place   copyPlace
	record  *runs.Run
	origin  work.Origin
	baseDir string
	// gitFrom holds the commits that the next sandbox starts with, if any, and changesFrom the changes that it has so far.
	gitFrom, changesFrom string
	// mountPoints are the launcher's, and so no part of the work.
	mountPoints []string
}

// checkOut makes a run's copy.
func checkOut(ctx context.Context, ready prepare.Ready, record *runs.Run) (*runCopy, error) {
	baseDir := cmp.Or(ready.Spec.Copy.Base, record.BaseDir())
	origin, err := work.ReadOrigin(baseDir)
	if err = cmp.Or(err, origin.Write(record.Dir)); err != nil {
		return nil, ready.Runtime.ExplainData(err)
	}
	base, err := work.OpenBase(baseDir)
	if err != nil {
		return nil, err
	}
	var from *changes.Set
	if earlier := ready.Spec.Copy.From; earlier != "" {
		if from, err = changes.OpenSet((&runs.Run{Dir: earlier}).ChangesDir()); err != nil {
			return nil, fmt.Errorf("cannot go on from the earlier work: %w", err)
		}
		defer from.Close()
	}
	c := &runCopy{record: record, origin: origin, baseDir: baseDir}
	if earlier := ready.Spec.Copy.From; earlier != "" {
		c.goOnFrom(&runs.Run{Dir: earlier})
	}
	c.place, err = newCopyPlace(ready, record)
	if err == nil {
		c.Copy, err = base.Checkout(ctx, c.place.files(), from)
	}
	if err != nil {
		c.place.remove()
		return nil, c.place.explain(ready, err)
	}
	for _, note := range c.Notes {
		ready.Runtime.Engine.Options.Console.Say("%s", note)
	}
	return c, nil
}

// goOnFrom gives the next sandbox a run's work with git.
func (c *runCopy) goOnFrom(run *runs.Run) { c.gitFrom, c.changesFrom = run.GitDir(), run.ChangesDir() }

// forPlan describes the copy as it is now, and returns the overlays that it needs.
func (c *runCopy) forPlan() (made plan.Copy, overlays []backend.Overlay) {
	changed := map[string]bool{}
	if set, err := changes.OpenSet(c.changesFrom); c.changesFrom != "" && err == nil {
		defer set.Close()
		for _, change := range set.Changes {
			changed[change.Path] = true
		}
	}
	made = plan.Copy{Dir: c.Dir, Pinned: c.origin.Pinned(c.baseDir, c.Dir, changed)}
	for _, overlay := range c.Overlays() {
		made.Overlays = append(made.Overlays, overlay.Path)
		overlays = append(overlays, backend.Overlay{Dir: filepath.Join(c.Dir, overlay.Path), Lower: overlay.Lower, Upper: overlay.Upper, Work: overlay.Work})
	}
	return made, overlays
}

func (c *runCopy) noteMountPoints(p *plan.Plan) {
	c.mountPoints = nil
	for _, point := range p.MountPoints {
		if paths.Within(point.Root, c.Dir) {
			c.mountPoints = append(c.mountPoints, filepath.Join(paths.Rel(point.Root, c.Dir), point.Name))
		}
	}
}

// saveOften saves the work so far until it is stopped, so that a lost node costs only the last few minutes.
func (c *runCopy) saveOften(con console.Console) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for pause, warned := firstCheckpoint, false; ; pause = min(2*pause, lastCheckpoint) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			if _, err := c.Capture(ctx, c.record.ChangesDir(), false, c.mountPoints); err != nil && ctx.Err() == nil && !warned {
				warned = true
				con.Say("%v; it will be tried again", err)
			}
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// saveWork stores all that the agent changed, and returns what the report should say of it.
// If the record cannot hold it all, the copy is marked to be kept.
func saveWork(files *workcopy.Copy, place copyPlace, record *runs.Run, mountPoints []string) (report []string, err error) {
	summary, err := files.Capture(context.Background(), record.ChangesDir(), true, mountPoints)
	switch {
	case errors.Is(err, workcopy.ErrRemoved):
		err = fmt.Errorf("%w; its work is kept as of the last checkpoint", err)
	case err != nil || summary.Incomplete:
		place.keep(record)
		report = append(report, fmt.Sprintf("not all of the work could be saved, so its copy stays on %s, in %s; take what you need from there", host.Node(), console.Line(string(record.KeptCopy))))
	}
	if err == nil && summary.Purged {
		report = append(report, "something else removed files from the copy during the run, as a purge of scratch does; that does not count as the agent's work")
	}
	return report, err
}

// closeWork sums up the work in the record, and returns what the report should say of it.
func closeWork(record *runs.Run) (report []string) {
	saved, err := work.Summarize(record)
	if record.Work = saved; err != nil {
		return []string{fmt.Sprintf("the run's changes cannot be read: %v", err)}
	}
	if len(saved.LeftOut) > 0 {
		report = append(report, "these are not among the run's changes:"+console.Listing(saved.LeftOut))
	}
	if record.Batch == "" && saved.Commits {
		report = append(report, fmt.Sprintf("the run made commits; `agent-container apply --branch %s` keeps those of its HEAD, and `git fetch` takes any other from a repository in %s",
			record.ID, console.Line(record.GitDir())))
	}
	if record.Batch == "" && saved.Files+saved.Ignored > 0 {
		report = append(report, fmt.Sprintf("the run changed %d file(s) in its copy, and %d that git ignores; `agent-container diff %s` shows them, and `agent-container apply %[3]s` brings them in",
			saved.Files, saved.Ignored, record.ID))
	}
	return report
}
