package batch

import (
	"context"
	"slices"
	"time"

	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/slurm"
)

// Status returns every task's result. It asks Slurm's queue at most once, and its accounting once about new endings.
func (b *Batch) Status(ctx context.Context) ([]Result, error) { return b.status(ctx, b.locked) }

// Live reports whether any task is waiting or running.
func Live(results []Result) bool {
	return slices.ContainsFunc(results, func(r Result) bool { return r.State == Pending || r.State == Running })
}

func (b *Batch) status(ctx context.Context, locked func(context.Context, func() error) error) ([]Result, error) {
	a, err := b.attempt()
	if err != nil {
		return nil, err
	}
	results := make([]Result, len(b.Tasks))
	for i := range results {
		results[i] = b.result(i)
	}
	live, err := b.liveTasks(ctx, a, results)
	if err != nil {
		return nil, err
	}
	var unsettled []int
	for i := range results {
		place, isLive := live[i]
		if !isLive && (results[i].State == Running || results[i].State == Pending) {
			results[i] = b.result(i) // it may have ended since it was read
		}
		switch {
		case isLive:
			results[i].showLive(a, place)
		case results[i].State == Pending:
			results[i].State = NotRun
		case results[i].isUnsettled():
			unsettled = append(unsettled, i)
		}
	}
	if len(unsettled) > 0 {
		// A batch that cannot be written to is still shown, as far as is known.
		if locked(ctx, func() error { b.settleAll(ctx, a, unsettled, results); return nil }) != nil {
			for _, i := range unsettled {
				results[i].showKilled()
			}
		}
	}
	return results, nil
}

// liveTasks returns the tasks that some process or job still answers for.
func (b *Batch) liveTasks(ctx context.Context, a attempt, results []Result) (map[int]slurm.Queued, error) {
	live := map[int]slurm.Queued{}
	switch {
	case b.ownerLives(a):
		for _, index := range a.Tasks {
			live[index] = slurm.Queued{}
		}
	case a.Slurm && slices.ContainsFunc(a.Tasks, func(index int) bool { return !results[index].State.Finished() }):
		return b.queued(ctx, a, results)
	}
	return live, nil
}

// showLive gives the state of a task that the attempt may yet run, or run again after a requeue.
func (r *Result) showLive(a attempt, place slurm.Queued) {
	interrupted := r.State == Running || r.State == Killed
	switch {
	case r.State.Finished():
	case r.Attempt != a.Number || r.State == Pending || interrupted && place.Pending:
		r.State, r.Error = Pending, ""
		if place.Pending && place.Reason != "" && place.Reason != "None" {
			r.Error = "waiting in Slurm: " + place.Reason
		}
	case interrupted && a.Slurm: // its job is still ending, and may be requeued
		r.State, r.Error = Running, ""
	}
}

func (r *Result) showKilled() {
	if r.State == Running {
		r.State, r.Error = Killed, "its launcher was killed, or its node was lost"
	}
}

// isUnsettled reports whether a task that has ended still lacks its outcome, or the reason that Slurm may have.
func (r *Result) isUnsettled() bool {
	diedOfSignal := r.ExitCode == nil || *r.ExitCode > 128
	return r.State == Running || r.Job != "" && !r.SlurmAsked && (r.State == Killed || r.State == Failed && diedOfSignal)
}

// settleAll completes and stores the results of tasks that have ended. The batch must be locked.
func (b *Batch) settleAll(ctx context.Context, a attempt, indexes []int, results []Result) {
	if latest, _ := b.attempt(); latest.Number != a.Number { // the tasks may be live again
		return
	}
	var jobs []string
	for _, i := range indexes {
		if results[i] = b.result(i); results[i].Job != "" {
			jobs = append(jobs, results[i].Job)
		}
	}
	var endings map[string]slurm.Ending
	if jobs != nil {
		endings = b.slurm().Endings(ctx, jobs, a.jobs(), b.dir)
	}
	for _, i := range indexes {
		result := &results[i]
		if result.State == Running {
			b.settle(ctx, i, result)
		}
		// A task that failed may be older than its job's ending. Only the kernel's kill for memory spares the launcher.
		if ending := endings[result.Job]; ending == slurm.OutOfMemory || ending != "" && result.State == Killed {
			result.State, result.Error = Killed, string(ending)
		}
		// Accounting can lag behind the queue.
		result.SlurmAsked = endings[result.Job] != "" || time.Since(result.Started).Seconds() > result.Seconds+time.Hour.Seconds()
		if ctx.Err() == nil {
			_ = b.storeResult(i, *result) // or the next status does the same
		}
	}
}

// settle completes the result of a task whose launcher was killed, with the work that its run had saved.
func (b *Batch) settle(ctx context.Context, index int, result *Result) {
	result.showKilled()
	if len(result.Runs) == 0 {
		return
	}
	record, err := runs.Open(b.runDir(result.Runs[len(result.Runs)-1]))
	if err != nil {
		return
	}
	if record.Owner().Liveness() != host.Alive {
		_ = launch.Recoverer(b.caller).Finish(ctx, record) // the last checkpoint stands
	}
	b.collect(index, result, record)
}
