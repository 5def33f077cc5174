package batch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/slurm"
)

// Options say where tasks run, and how many at once. Zero values repeat the previous attempt's.
type Options struct {
	Jobs  int
	Slurm bool
	// SlurmArgs are added to the batch's own.
	SlurmArgs []string
}

// Start runs or submits every task that has not finished. It reports whether all that it ran succeeded.
func (b *Batch) Start(ctx context.Context, options Options, con console.Console) (ok bool, err error) {
	if _, err := launch.Thaw(b.Frozen, con); err != nil {
		return false, err
	}
	b.Frozen.Config.SlurmArgs = append(b.Frozen.Config.SlurmArgs, options.SlurmArgs...)
	a, err := b.claim(ctx, options)
	if err != nil {
		return false, err
	}
	if len(a.Tasks) == 0 {
		con.Say("every task of %s has finished", b.ID)
		return true, nil
	}
	if a.Slurm {
		ok, err = true, b.submit(ctx, &a, con)
	} else {
		ok = b.runHere(ctx, a, con)
	}
	latest, _ := b.attempt()
	a.Owner, a.Cancelled = "", latest.Cancelled
	return ok, errors.Join(err, writeJSON(b.attemptPath(), a))
}

// claim starts a new attempt, unless one is under way.
func (b *Batch) claim(ctx context.Context, options Options) (attempt, error) {
	unlock, err := cache.Lock(ctx, b.dir, func(string) {})
	if err != nil {
		return attempt{}, err
	}
	defer unlock()
	previous, previousErr := b.attempt()
	results, err := b.Status(ctx)
	if err = errors.Join(previousErr, err); err != nil {
		return attempt{}, err
	}
	a := attempt{Jobs: options.Jobs, Slurm: options.Slurm || previous.Slurm, Owner: string(host.Self())}
	if a.Jobs == 0 {
		a.Jobs = previous.Jobs
	}
	if Live(results) {
		return a, fmt.Errorf("%s is still running; wait for it, or end it with `agent-container batch cancel`", b.ID)
	}
	for i, result := range results {
		if result.State.Finished() {
			continue
		}
		if a.Tasks = append(a.Tasks, i); len(previous.Tasks) > 0 {
			_, _ = os.Remove(b.File(i, "json")), os.Remove(b.File(i, "patch"))
		}
	}
	if len(a.Tasks) == 0 {
		return a, nil
	}
	return a, errors.Join(os.RemoveAll(b.refusalsDir("")), writeJSON(b.attemptPath(), a))
}

func (b *Batch) runHere(ctx context.Context, a attempt, con console.Console) (ok bool) {
	con.Say("batch %s: running %d task(s), %d at a time", b.ID, len(a.Tasks), max(1, a.Jobs))
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() { // a file, since `batch cancel` may run on another node
		for ; ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
			if latest, _ := b.attempt(); latest.Cancelled {
				cancel()
			}
		}
	}()
	var group errgroup.Group
	group.SetLimit(max(1, a.Jobs))
	for _, index := range a.Tasks {
		group.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			result, err := b.runTask(ctx, index)
			con.Say("%s: %s", console.Line(result.Name), console.Line(result.summary(err)))
			if result.State != Done {
				return errors.New(string(result.State))
			}
			return err
		})
	}
	return group.Wait() == nil
}

func (b *Batch) jobName() string { return "agent-container-" + b.ID }

func (b *Batch) array(offset, size, parallel int) slurm.Array {
	return slurm.Array{
		Name: b.jobName(), Size: size, Parallel: parallel, LogDir: b.dir, UserArgs: b.Frozen.Config.SlurmArgs,
		Program: []string{b.Program, "batch", "element", b.dir, strconv.Itoa(offset)},
	}
}

// submit sends one array, or as few as the site's size limit allows.
func (b *Batch) submit(ctx context.Context, a *attempt, con console.Console) error {
	limit, err := slurm.MaxArraySize(ctx)
	if err != nil {
		return err
	}
	for part := range slices.Chunk(a.Tasks, limit) {
		offset := len(a.Arrays) * limit
		job := b.array(offset, len(part), a.Jobs)
		if a.Jobs > 0 && offset > 0 { // each array has its own count of running tasks
			job.After = a.Arrays[len(a.Arrays)-1].ID
		}
		submitted, err := job.Submit(ctx)
		if err != nil {
			return fmt.Errorf("%w\n%d of %d tasks were submitted; `agent-container batch resume` submits the rest", err, offset, len(a.Tasks))
		}
		a.Arrays = append(a.Arrays, array{Job: submitted, Offset: offset, Size: len(part)})
		con.Say("batch %s: submitted %d task(s) as Slurm job %s", b.ID, len(part), submitted.ID)
	}
	con.Say("you can log out; `agent-container batch status` shows progress")
	return nil
}

// RunElement is what one element of a job array runs. It reports whether the task succeeded.
func RunElement(ctx context.Context, dir string, position int) (ok bool, err error) {
	b, err := Open(dir)
	if err != nil {
		return false, err
	}
	a, err := b.attempt()
	if err != nil {
		return false, err
	}
	if position < 0 || position >= len(a.Tasks) {
		return false, fmt.Errorf("%s has no element %d", filepath.Base(dir), position)
	}
	result, err := b.runTask(ctx, a.Tasks[position])
	return result.State == Done, err
}

// Cancel ends the running tasks and drops the waiting ones.
func (b *Batch) Cancel(ctx context.Context) error {
	a, err := b.attempt()
	if err != nil {
		return err
	}
	if a.Slurm {
		err = slurm.Cancel(ctx, b.jobName(), a.jobs())
	}
	a.Cancelled = true
	return errors.Join(err, writeJSON(b.attemptPath(), a))
}
