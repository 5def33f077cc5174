package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/relay"
	"github.com/agent-container/agent-container/internal/slurm"
)

const (
	// claims has a link for each task that an element has taken, by its position in the attempt, to that element.
	claims = "claims"
	// overhead is allowed beside a task's timeouts, for making its copy and saving its work.
	overhead = 10 * time.Minute
)

func (b *Batch) slurm() slurm.Client { return slurm.Client{Programs: b.caller.Programs} }

func (b *Batch) jobName() string { return "agent-container-" + b.ID }

// timeNeeded is 0 for a task with no timeout.
func (t Task) timeNeeded() time.Duration {
	switch {
	case t.Timeout == 0:
		return 0
	case t.Check != "":
		return 2*t.Timeout + overhead
	}
	return t.Timeout + overhead
}

// timeLimit is the one to ask Slurm for, or 0. Any element may come to run any task.
func (b *Batch) timeLimit(ctx context.Context, indexes []int) time.Duration {
	var longest time.Duration
	someUnbounded := false
	for _, index := range indexes {
		needed := b.Tasks[index].timeNeeded()
		longest, someUnbounded = max(longest, needed), someUnbounded || needed == 0
	}
	return b.slurm().TimeFor(ctx, longest, someUnbounded, b.Settings.Config.SlurmArgs)
}

func (b *Batch) array(a attempt, offset, size int, limit time.Duration) slurm.Array {
	job := slurm.Array{
		Name: b.jobName(), Size: size, Parallel: a.Jobs, Time: limit, LogDir: b.dir, UserArgs: b.Settings.Config.SlurmArgs,
		Program: []string{a.Program, "batch", "element", b.dir, strconv.Itoa(a.Number), strconv.Itoa(offset)},
	}
	if a.Jobs > 0 && len(a.Arrays) > 0 { // each array has its own count of running tasks
		job.After = a.Arrays[len(a.Arrays)-1].ID
	}
	return job
}

// submit sends one array, or as few as the site's size limit allows. Where the site limits the user's
// jobs in the queue, it sends as many elements as fit, and those take the other tasks in turn.
func (b *Batch) submit(ctx context.Context, a attempt, con console.Console) error {
	size, err := b.slurm().MaxArraySize(ctx)
	if err != nil {
		return err
	}
	if relay.Wanted(b.Settings.Config) {
		if err := b.startRelay(ctx, a, con); err != nil {
			return err
		}
	}
	limit := b.timeLimit(ctx, a.Tasks)
	for offset := 0; offset < len(a.Tasks) && size > 0 && ctx.Err() == nil; offset = a.submitted() {
		size = min(size, len(a.Tasks)-offset)
		job, err := b.slurm().Submit(context.WithoutCancel(ctx), b.array(a, offset, size, limit))
		if errors.Is(err, slurm.ErrTooManyJobs) && (size > 1 || offset > 0) {
			size /= 2
			continue
		}
		if err != nil && offset == 0 {
			return fmt.Errorf("%w\nno task was submitted; `agent-container batch resume` tries again", err)
		} else if err != nil {
			con.Say("%v", err)
			break
		}
		if a, err = b.update(ctx, func(a *attempt) { a.Arrays = append(a.Arrays, array{Job: job, Offset: offset, Size: size}) }); err != nil {
			return err
		}
		if a.Cancelled { // perhaps before Slurm had this one
			return errors.Join(fmt.Errorf("%s was cancelled", b.ID), b.slurm().Cancel(ctx, b.jobName(), a.jobs()))
		}
		con.Say("batch %s: submitted %d task(s) as Slurm job %s", b.ID, size, job.ID)
	}
	if a.submitted() == 0 {
		return context.Cause(ctx)
	}
	if rest := len(a.Tasks) - a.submitted(); rest > 0 {
		con.Say("no more jobs could be queued, so these will also run the other %d task(s)", rest)
	}
	con.Say("you can log out; `agent-container batch status` shows progress")
	return nil
}

// RunElement is what one element of a job array runs: its own task, and then those that have no element.
// It reports whether they all succeeded.
func (b *Batch) RunElement(ctx context.Context, number, position int) (ok bool, err error) {
	env := b.caller.Host.Env
	e := element{Batch: b, name: env["SLURM_ARRAY_JOB_ID"] + "_" + env["SLURM_ARRAY_TASK_ID"], ok: true}
	if e.attempt, err = b.attempt(); err != nil || e.attempt.Number != number {
		return true, err // someone has requeued a job of an earlier attempt
	}
	if position < 0 || position >= len(e.attempt.Tasks) {
		return false, fmt.Errorf("%s has no element %d", b.ID, position)
	}
	if goOn, err := e.take(ctx, position); !goOn {
		return e.ok, err
	}
	for e.attempt.submitted() < len(e.attempt.Tasks) && b.ownerLives(e.attempt) && e.reload(ctx) { // more may still be submitted
		time.Sleep(200 * time.Millisecond)
	}
	for position := e.attempt.submitted(); position < len(e.attempt.Tasks); position++ {
		if goOn, err := e.take(ctx, position); !goOn {
			return e.ok, err
		}
	}
	return e.ok, nil
}

// element is one turn of an element. If Slurm requeues it, it has another under the same name.
type element struct {
	*Batch
	name    string
	attempt attempt
	hasRun  bool
	ok      bool
}

// reload reads the attempt again, and reports whether it is to go on.
func (e *element) reload(ctx context.Context) bool {
	latest, err := e.Batch.attempt()
	if err != nil || latest.Number != e.attempt.Number {
		return false
	}
	e.attempt = latest
	return !latest.Cancelled && ctx.Err() == nil
}

// take runs the task at a position, unless another element has it, or an earlier turn saw it to its end.
func (e *element) take(ctx context.Context, position int) (goOn bool, err error) {
	index, claim := e.attempt.Tasks[position], e.claimPath(e.attempt, position)
	holder, _ := os.Readlink(claim)
	if holder != "" && holder != e.name {
		return true, nil
	}
	if last := e.result(index); last.Attempt == e.attempt.Number && last.State != Running && last.State != Killed {
		return true, nil
	}
	if !e.reload(ctx) {
		return false, nil
	}
	if e.hasRun && !e.slurm().HasTimeFor(ctx, e.name, e.Tasks[index].timeNeeded()) && e.slurm().Requeue(ctx, e.name) == nil {
		return false, nil
	}
	if holder == "" {
		if err := os.Symlink(e.name, claim); errors.Is(err, fs.ErrExist) {
			return true, nil
		} else if err != nil {
			return false, err
		}
	}
	result, err := e.runTask(ctx, e.attempt, index)
	e.hasRun, e.ok = true, e.ok && result.State == Done
	return err == nil, err
}

func (b *Batch) claimPath(a attempt, position int) string {
	return filepath.Join(b.attemptDir(a, claims), strconv.Itoa(position))
}

// queued returns, for each task that an element still answers for, that element's place in Slurm's queue.
func (b *Batch) queued(ctx context.Context, a attempt, results []Result) (map[int]slurm.Queued, error) {
	queue, err := b.slurm().Queue(ctx, b.jobName(), a.jobs())
	byTask := map[int]slurm.Queued{}
	for position, index := range a.Tasks {
		if len(queue) == 0 || results[index].State.Finished() {
			continue
		}
		holder, _ := os.Readlink(b.claimPath(a, position))
		if holder = cmp.Or(holder, a.elementAt(position)); holder == "" && a.Number > 0 {
			byTask[index] = slurm.Queued{Pending: true} // any element will take it
		} else if place, found := queue[holder]; found {
			byTask[index] = place
		}
	}
	return byTask, err
}
