// Package runs keeps the record of every run, in a directory that no sandbox can see:
//
//	ID/spec.json    what was approved and prepared
//	ID/state.json   how far it got
//	ID/output       what a headless or detached command printed
//	ID/messages     what a detached run's launcher said
//	ID/activity.json  its ports, blocked hosts and cost so far, for other nodes
//	ID/report       what the exit checks found
//	ID/changes/     what a run on a copy changed; origin.json says where that goes
//	ID/recovery     what another process needs to make those checks, until they are made
//	open/ID         a link that names the run's launcher, until the run has ended and its report was seen
//
// Every command looks at open, which stays small however many runs are stored.
package runs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
)

const (
	// format is the version of state.json.
	format    = 1
	heartbeat = 30 * time.Second
	// silenceLimit is how long a launcher on another node may go without a heartbeat. It allows for NFS caching and for clocks that differ.
	silenceLimit = 5 * time.Minute
)

// Status is how far a run got.
type Status string

// A run has ended unless it is Queued or Running.
const (
	Queued  Status = "queued"
	Running Status = "running"
	Exited  Status = "exited" // the command did, with ExitCode
	Failed  Status = "failed" // the launcher or the engine did, with Error
	Killed  Status = "killed" // the launcher was
)

// State is what ps shows. docs/runs.md documents its JSON.
type State struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	// Name is the user's, or that of a task in Batch.
	Name  string `json:"name,omitempty"`
	Batch string `json:"batch,omitempty"`
	Agent string `json:"agent,omitempty"`
	// SubmittedBy is set for a job that was submitted from inside. It names the run whose caps the job draws on.
	SubmittedBy string `json:"submitted_by,omitempty"`
	// Summary is the start of the prompt or the command.
	Summary   string        `json:"summary,omitempty"`
	Workspace jsonfile.Path `json:"workspace"`
	Cwd       jsonfile.Path `json:"cwd"`

	Status   Status    `json:"state"`
	Node     string    `json:"node,omitempty"`
	Job      string    `json:"slurm_job,omitempty"`
	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended,omitzero"`
	ExitCode *int      `json:"exit_code"`
	Error    string    `json:"error,omitempty"`

	// Detached is set if the run has no terminal of the user's. Control is set while it is Running.
	Detached bool     `json:"detached,omitempty"`
	Control  *Control `json:"control,omitempty"`

	// CheckExitCode is set if a task's check ran.
	CheckExitCode  *int `json:"check_exit_code,omitempty"`
	APIUnreachable bool `json:"api_unreachable,omitempty"`

	// Work is nil for a run in place. KeptCopy is the copy itself, on Node, if that holds more than could be saved.
	Work     *Work         `json:"work,omitempty"`
	KeptCopy jsonfile.Path `json:"kept_copy,omitempty"`

	// InPlace is set once the changes of a run in place are on record.
	InPlace *InPlace `json:"in_place,omitempty"`

	Usage
	HasReport bool `json:"has_report"`
	// Bytes is the size of the record once the run has ended.
	Bytes int64 `json:"bytes,omitempty"`
}

// HasEnded reports whether the run's end is on record.
func (s State) HasEnded() bool { return s.Status != Queued && s.Status != Running }

// Project is the real directories that a command is about: the current one, and the workspace if one is named.
type Project []string

// Has reports whether a run was started from the project, or worked on it.
func (p Project) Has(s State) bool {
	return slices.ContainsFunc(p, func(dir string) bool { return dir == string(s.Cwd) || paths.Within(dir, string(s.Workspace)) })
}

// Run is one record.
type Run struct {
	State
	Dir string
}

// Open reads the record in dir.
func Open(dir string) (*Run, error) {
	r := &Run{Dir: dir}
	if err := jsonfile.Read(r.statePath(), &r.State); err != nil {
		return nil, err
	}
	if r.Format > format {
		return nil, fmt.Errorf("%s was written by a later agent-container", r.statePath())
	}
	if r.ID != filepath.Base(dir) || r.Status == "" {
		return nil, fmt.Errorf("%s is not the state of that run", r.statePath())
	}
	return r, nil
}

// Reload reads the state again, if it can, and returns r.
func (r *Run) Reload() *Run {
	if latest, err := Open(r.Dir); err == nil {
		r.State = latest.State
	}
	return r
}

func (r *Run) statePath() string  { return filepath.Join(r.Dir, "state.json") }
func (r *Run) reportPath() string { return filepath.Join(r.Dir, "report") }
func (r *Run) markerPath() string { return markerPath(r.Dir) }

func markerPath(dir string) string {
	return filepath.Join(filepath.Dir(dir), openDir, filepath.Base(dir))
}

// SpecPath is the file that spec.Load reads.
func (r *Run) SpecPath() string { return filepath.Join(r.Dir, "spec.json") }

// OutputPath is missing unless the run was headless or detached.
func (r *Run) OutputPath() string { return filepath.Join(r.Dir, "output") }

// RecoveryPath exists from just before the command starts until the exit checks are made.
func (r *Run) RecoveryPath() string { return filepath.Join(r.Dir, "recovery") }

// LinksDir is shared by the runs of a store. It holds what they know of their directories' hard links.
func (r *Run) LinksDir() string { return filepath.Join(r.Dir, "..", "..", "links") }

// ScanPath is the record of the writable directories before the command. It goes with the recovery file.
func (r *Run) ScanPath() string { return filepath.Join(r.Dir, "scan") }

// DropRecovery removes what only the exit checks needed.
func (r *Run) DropRecovery() {
	_ = os.Remove(r.RecoveryPath())
	_ = os.Remove(r.ScanPath())
}

// Save writes the state.
func (r *Run) Save() error { return jsonfile.WriteUnsynced(r.statePath(), r.State) }

// Own makes this process the one that answers for the run.
func (r *Run) Own() error {
	if owner, _ := os.Readlink(r.markerPath()); owner == string(host.Self()) {
		return nil
	}
	return renameio.Symlink(string(host.Self()), r.markerPath())
}

// KeepAlive shows other nodes that the owner lives, until it is stopped.
func (r *Run) KeepAlive() (stop func()) { return cache.KeepFresh(r.markerPath(), heartbeat) }

// Owner is the process that answers for the run, or "" if none does.
func (r *Run) Owner() host.Process {
	owner, _ := os.Readlink(r.markerPath())
	return host.Process(owner)
}

// IsLive reports whether the run is waiting or under way.
func (r *Run) IsLive() bool { return !r.HasEnded() && ownerLives(r.Dir) }

func ownerLives(dir string) bool {
	owner, _ := os.Readlink(markerPath(dir))
	if owner == slurmOwner {
		return true
	}
	if liveness := host.Process(owner).Liveness(); liveness != host.Unknown {
		return liveness == host.Alive
	}
	info, err := os.Lstat(markerPath(dir))
	return err == nil && time.Since(info.ModTime()) < silenceLimit
}

// End records the end of the run, with the messages of its exit report. The run stays open until Close.
func (r *Run) End(status Status, report []string) error {
	r.Status, r.Ended, r.Control = status, time.Now().UTC(), nil
	var err error
	if len(report) > 0 {
		r.HasReport = true
		earlier, _ := r.Report()
		err = jsonfile.Write(r.reportPath(), append(earlier, report...))
	}
	r.Bytes = paths.Size(r.Dir) - paths.Size(r.ScanPath()) // which is about to go
	return errors.Join(err, r.Save())
}

// Report returns the messages of the exit report.
func (r *Run) Report() (messages []string, err error) {
	if err := jsonfile.Read(r.reportPath(), &messages); !errors.Is(err, fs.ErrNotExist) {
		return messages, err
	}
	return nil, nil
}

// Close says that the user has seen the report of a run that has ended, or that there is none.
// A run whose checks are still due stays open.
func (r *Run) Close() {
	if !paths.Exists(r.RecoveryPath()) {
		_ = os.Remove(r.markerPath())
	}
}

// Remove deletes the record.
func (r *Run) Remove() error {
	defer r.Close()
	return paths.RemoveTree(r.Dir)
}
