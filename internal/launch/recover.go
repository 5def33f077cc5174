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
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/sandbox"
)

const recoveryFormat = 1

// recovery is what another process needs in order to end a run. It is stored as gob, which keeps any path exact.
type recovery struct {
	Format                    int
	Engine, CacheDir, Scratch string
	AgentWritten              []string
	Checks                    []byte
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
	if err := record.End(status, report); err != nil {
		return err
	}
	_ = os.Remove(record.RecoveryPath())
	if !record.HasReport {
		record.Close()
	}
	return nil
}

func (r Recoverer) check(ctx context.Context, record *runs.Run) (report []string, err error) {
	content, err := os.ReadFile(record.RecoveryPath())
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(content) == 0 {
		return nil, nil // the command never started
	}
	var needed recovery
	if err = cmp.Or(err, gob.NewDecoder(bytes.NewReader(content)).Decode(&needed)); err != nil {
		return nil, err
	}
	if needed.Format != recoveryFormat {
		return nil, errors.New("a later agent-container started the run")
	}
	programs := r.Programs.Without(needed.AgentWritten)
	// Elsewhere, the container ended with its launcher, and its scratch is left to the next run there.
	if record.Owner().Liveness() != host.Unknown {
		options := backend.Options{Cache: cache.Cache{Dir: needed.CacheDir}, Host: r.Host, Programs: programs}
		used, err := engine.Choose(ctx, config.Settings{Engine: needed.Engine}, options)
		if err == nil {
			err = sandbox.RemoveAbandoned(ctx, used, needed.Scratch)
		}
		if err != nil { // the engine cannot be asked, but the guest ends by itself as soon as its stream does
			time.Sleep(2 * time.Second)
		}
	}
	checks, err := audit.Load(bytes.NewReader(needed.Checks), hostgit.Git{Programs: programs})
	if err != nil {
		return nil, err
	}
	return exitReport(sandbox.Outcome{Checks: checks.End()}), nil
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
