package batch

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/slurm"
)

const (
	heartbeat = 10 * time.Second
	// silenceLimit is how long an owner on another node may go without a heartbeat.
	silenceLimit = 2 * time.Minute
)

// attempt is one run, resume or retry of some of the tasks.
type attempt struct {
	// Number counts the attempts, so that a job of an earlier one does nothing. Format 1 has none.
	Number int   `json:"number,omitempty"`
	Tasks  []int `json:"tasks"`
	Jobs   int   `json:"jobs"`
	Slurm  bool  `json:"slurm"`
	// Program is the launcher that Slurm runs.
	Program string `json:"program,omitempty"`
	// No task starts once the batch has cost MaxCost. SpentBefore is what earlier attempts cost.
	MaxCost     float64 `json:"max_cost,omitempty"`
	SpentBefore float64 `json:"spent_before,omitempty"`
	// Owner is the process that runs the tasks or submits them, until it is done.
	Owner     host.Process `json:"owner,omitempty"`
	Arrays    []array      `json:"arrays,omitempty"`
	Cancelled bool         `json:"cancelled,omitempty"`
}

// array is a Slurm job whose elements start with the attempt's tasks from Offset on.
type array struct {
	slurm.Job
	Offset int `json:"offset"`
	Size   int `json:"size"`
}

func (a attempt) jobs() (jobs []slurm.Job) {
	for _, submitted := range a.Arrays {
		jobs = append(jobs, submitted.Job)
	}
	return jobs
}

// submitted counts the tasks that have an element of their own. Those elements take the rest in turn.
func (a attempt) submitted() (count int) {
	for _, job := range a.Arrays {
		count += job.Size
	}
	return count
}

// elementAt names the element that starts with the task at a position, or is empty.
func (a attempt) elementAt(position int) string {
	for _, job := range a.Arrays {
		if position >= job.Offset && position < job.Offset+job.Size {
			return job.Element(position - job.Offset)
		}
	}
	return ""
}

func (b *Batch) attemptPath() string { return filepath.Join(b.dir, "attempt.json") }

// attemptDir holds an attempt's claims, costs and refusals. Each is a name of its own, so nodes need no lock to add one.
func (b *Batch) attemptDir(a attempt, kind string) string {
	return filepath.Join(b.dir, "attempt-"+strconv.Itoa(a.Number), kind)
}

func (b *Batch) attempt() (a attempt, err error) {
	err = jsonfile.Read(b.attemptPath(), &a)
	return a, err
}

// ownerLives judges an owner on another node by its heartbeat. Format 1 has none, so that one lives until some time after a cancel.
func (b *Batch) ownerLives(a attempt) bool {
	if liveness := a.Owner.Liveness(); liveness != host.Unknown {
		return liveness == host.Alive
	}
	info, err := os.Stat(b.attemptPath())
	return a.Number == 0 && !a.Cancelled || err == nil && time.Since(info.ModTime()) < silenceLimit
}

// locked runs do while no other process changes the attempt, or a result that no live task owns.
func (b *Batch) locked(ctx context.Context, do func() error) error {
	unlock, err := cache.Lock(ctx, b.dir, func(string) {})
	if err != nil {
		return err
	}
	defer unlock()
	return do()
}

// update changes the stored attempt, and returns it. A signal does not stop it, since it may be recording a job.
func (b *Batch) update(ctx context.Context, change func(*attempt)) (a attempt, err error) {
	err = b.locked(context.WithoutCancel(ctx), func() error {
		if a, err = b.attempt(); err != nil {
			return err
		}
		change(&a)
		return jsonfile.Write(b.attemptPath(), a)
	})
	return a, err
}
