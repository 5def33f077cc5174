package jobs

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/runs"
)

// ledgerLife is how long a run's jobs are remembered after the last was submitted, unless one is still queued.
const ledgerLife = 30 * 24 * time.Hour

// Ledger is the directory of all that one run has submitted, with what its jobs have submitted in turn:
//
//	runs/jobs/PROJECT/RUN/ledger.json   the jobs, and what they cost
//	runs/jobs/PROJECT/RUN/spec.json     the run that each of them is
//	runs/jobs/PROJECT/RUN/slurm-ID.out  what Slurm said to one
type Ledger string

// LedgerOf is the ledger of a run, which need not exist.
func LedgerOf(store runs.Store, workspace, run string) Ledger {
	return Ledger(filepath.Join(store.Dir, "jobs", paths.Digest(workspace), run))
}

// Run is the id of the run whose caps the jobs draw on.
func (l Ledger) Run() string { return filepath.Base(string(l)) }

// Store is the one that holds the jobs' records.
func (l Ledger) Store() runs.Store { return runs.Store{Dir: filepath.Join(string(l), "../../..")} }

// SpecPath is the file that spec.Load reads.
func (l Ledger) SpecPath() string { return filepath.Join(string(l), "spec.json") }

func (l Ledger) path() string { return filepath.Join(string(l), "ledger.json") }

// book is the content of a ledger.
type book struct {
	Spent   Cost    `json:"spent"`
	Entries []Entry `json:"entries"`
	// Uses are the files in the cache that a queued job needs.
	Uses []string `json:"uses"`
	// State is what each job's record starts from.
	State runs.State `json:"state"`
}

// Entry is one submission.
type Entry struct {
	// Record is the id of its stored run. ID is Slurm's, or 0 until Slurm has taken it.
	Record    string    `json:"record"`
	ID        int       `json:"id"`
	Submitted time.Time `json:"submitted"`
	Labels    Labels    `json:"labels"`
	// Name is the one that Slurm knows.
	Name    string `json:"name"`
	Cluster string `json:"cluster,omitempty"`
	IsArray bool   `json:"array,omitempty"`
	Held    bool   `json:"held,omitempty"`
	// Each is the cost of one element.
	Each Cost `json:"each"`

	ledger Ledger
}

func (l Ledger) read() (b book, err error) {
	if err = jsonfile.Read(l.path(), &b); errors.Is(err, fs.ErrNotExist) {
		return b, nil
	}
	for i := range b.Entries {
		b.Entries[i].ledger = l
	}
	return b, err
}

func (l Ledger) write(b book) error { return jsonfile.WriteUnsynced(l.path(), b) }

// locked calls do with the ledger's content, while no process on any node changes it.
func (l Ledger) locked(ctx context.Context, do func(book) error) error {
	if err := os.MkdirAll(string(l), 0o700); err != nil {
		return err
	}
	unlock, err := cache.Lock(ctx, string(l), func(string) {})
	if err != nil {
		return err
	}
	defer unlock()
	b, err := l.read()
	if err != nil {
		return err
	}
	return do(b)
}

func ledgersIn(project string) (all []Ledger) {
	names, _ := os.ReadDir(project)
	for _, name := range names {
		all = append(all, Ledger(filepath.Join(project, name.Name())))
	}
	return all
}

// projectEntries returns what every run of the ledger's project has submitted, by id.
func (l Ledger) projectEntries() map[int]Entry {
	entries := map[int]Entry{}
	for _, other := range ledgersIn(filepath.Dir(string(l))) {
		b, _ := other.read() // a damaged one only hides its jobs
		for _, entry := range b.Entries {
			if entry.ID != 0 && entry.Submitted.After(entries[entry.ID].Submitted) {
				entries[entry.ID] = entry
			}
		}
	}
	return entries
}

// activeRuns are the ids of the runs that are open, or have a job that is.
func activeRuns(store runs.Store) (ids []string) {
	for _, record := range store.Opened() {
		ids = append(ids, record.ID, record.SubmittedBy)
	}
	return ids
}

func allLedgers(store runs.Store) (all []Ledger) {
	for _, project := range ledgersIn(filepath.Join(store.Dir, "jobs")) {
		all = append(all, ledgersIn(string(project))...)
	}
	return all
}

// InUse lists the files in the cache that queued jobs need.
func InUse(store runs.Store) (files []string) {
	active := activeRuns(store)
	for _, l := range allLedgers(store) {
		if slices.Contains(active, l.Run()) {
			b, _ := l.read()
			files = append(files, b.Uses...)
		}
	}
	return files
}

func pruneLedgers(store runs.Store) {
	active := activeRuns(store)
	for _, l := range allLedgers(store) {
		if info, err := os.Stat(string(l)); err == nil && time.Since(info.ModTime()) > ledgerLife && !slices.Contains(active, l.Run()) {
			_ = paths.RemoveTree(string(l))
			_ = os.Remove(filepath.Dir(string(l))) // if that was the project's last
		}
	}
}
