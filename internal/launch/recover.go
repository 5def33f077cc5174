package launch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/engine"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/privategit"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/sandbox"
	"github.com/agent-container/agent-container/internal/scan"
	"github.com/agent-container/agent-container/internal/workcopy"
)

const recoveryFormat = 1

// recovery is what another process needs in order to end a run. It is stored as gob, which keeps any path exact.
type recovery struct {
	Format                    int
	Engine, CacheDir, Scratch string
	AgentWritten              []string
	Checks                    []byte
	Scan                      scan.Saved
	Lenders                   privategit.Lenders
	// Copy is the run's copyPlace, if it has one. While it is Unsaved, all in it but MountPoints is the agent's work.
	Copy        string
	Unsaved     bool
	MountPoints []string
}

func newRecovery(ready prepare.Ready, p *plan.Plan) recovery {
	chosen := ready.Runtime.Engine
	needed := recovery{Format: recoveryFormat, Engine: chosen.Name, CacheDir: chosen.Options.Cache.Dir, AgentWritten: []string{p.Workspace}}
	needed.Lenders = privategit.LendersOf(p.Repositories)
	for _, mount := range p.Mounts {
		if !mount.ReadOnly {
			needed.AgentWritten = append(needed.AgentWritten, mount.Source)
		}
	}
	return needed
}

// Recoverer ends the runs of launchers that were killed.
type Recoverer struct {
	Host     host.Facts
	Programs host.Programs
}

// FinishAll finishes every such run in a store, and reports whether there was one.
func (r Recoverer) FinishAll(ctx context.Context, store runs.Store, con console.Console) (finished bool) {
	for _, record := range store.Unattended() {
		if !needsFinishing(record) {
			continue
		}
		finished = true
		if err := r.Finish(ctx, record); err != nil {
			con.Say("run %s was killed, and its end could not be stored: %v", record.ID, err)
		}
	}
	return finished
}

func needsFinishing(record *runs.Run) bool {
	return !record.HasEnded() || paths.Exists(record.RecoveryPath())
}

// Finish waits until the container of a run is gone, makes its exit checks, and stores the report. The run's launcher must have ended.
func (r Recoverer) Finish(ctx context.Context, record *runs.Run) error {
	unlock, err := cache.Lock(ctx, record.Dir, func(string) {})
	if err == nil { // without it, as on a full disk, the checks are at worst made twice
		defer unlock()
	}
	if ctx.Err() != nil || !needsFinishing(record.Reload()) {
		return context.Cause(ctx)
	}
	if record.Control != nil && record.Owner().Liveness() == host.Dead {
		_ = os.Remove(string(record.Control.Socket))
	}
	report, err := r.check(ctx, record)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err != nil {
		report = append(report, fmt.Sprintf("the exit checks could not be made (%v); look over the project's hooks and git config yourself", err))
	}
	status := runs.Killed
	if record.HasEnded() {
		status = record.Status
	}
	if record.Work != nil && !record.HasEnded() {
		report = append(report, closeWork(record)...)
	}
	if err := record.End(status, report); err != nil {
		return err
	}
	record.DropRecovery()
	if !record.HasReport {
		record.Close()
	}
	return nil
}

func readRecovery(record *runs.Run) (needed recovery, err error) {
	content, err := os.ReadFile(record.RecoveryPath())
	if err = cmp.Or(err, gob.NewDecoder(bytes.NewReader(content)).Decode(&needed)); err == nil && needed.Format != recoveryFormat {
		err = errors.New("a later agent-container started the run")
	}
	return needed, err
}

func (r Recoverer) check(ctx context.Context, record *runs.Run) (report []string, err error) {
	needed, err := readRecovery(record)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil // the command never started
	} else if err != nil {
		return nil, err
	}
	programs := r.Programs.Without(needed.AgentWritten)
	// Elsewhere, the container ended with its launcher, and its scratch is left to the next run there.
	if record.Owner().Liveness() != host.Unknown {
		options := backend.Options{Cache: cache.Cache{Dir: needed.CacheDir}, Host: r.Host, Programs: programs}
		used, err := engine.Choose(ctx, config.Settings{Engine: needed.Engine}, options)
		if err == nil {
			report, err = sandbox.RemoveAbandoned(ctx, used, needed.Scratch)
		}
		if err != nil { // the engine cannot be asked, but the guest ends by itself as soon as its stream does
			time.Sleep(2 * time.Second)
		}
		report = append(report, rescueWork(needed, record)...)
	}
	walk := scan.Load(needed.Scan)
	defer walk.Close()
	checks, err := audit.Load(bytes.NewReader(needed.Checks), walk, programs)
	if err != nil {
		return report, err
	}
	defer checks.Close()
	return append(finishChecks(ctx, record, hostgit.Git{Programs: programs}, needed.Lenders, walk, checks), report...), nil
}

// rescueWork saves what the agent did in its copy since the last checkpoint, and removes the copy.
func rescueWork(needed recovery, record *runs.Run) (report []string) {
	place := copyPlace(needed.Copy)
	if place == "" || !paths.Exists(place.files()) {
		return nil
	}
	if needed.Unsaved && !record.HasEnded() {
		files, err := workcopy.OpenCopy(place.files())
		if err == nil {
			report, err = saveWork(files, place, record, needed.MountPoints)
		}
		if err != nil {
			report = append(report, fmt.Sprintf("the work is kept as of its last checkpoint: %v", err))
		}
	}
	if record.KeptCopy == "" {
		place.remove()
	}
	_ = paths.RemoveTree(record.BaseDir())
	return report
}

// TellUnseen prints the exit reports of a project's runs that nobody was there to see.
func TellUnseen(store runs.Store, project runs.Project, con console.Console) {
	for _, record := range store.Unattended() {
		if !needsFinishing(record) && project.Has(record.State) {
			tellOnce(record, con)
		}
	}
}

func tellOnce(record *runs.Run, con console.Console) {
	report, err := record.Report()
	if err != nil {
		report = []string{err.Error()}
	}
	if len(report) > 0 {
		report = append([]string{fmt.Sprintf("run %s (%s) left this report:", record.ID, record.Outcome())}, report...)
	}
	if tell(con, report) {
		record.Close()
	}
}
