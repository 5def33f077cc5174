package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/work"
)

// Options say where tasks run, and how many. Zero values repeat the previous attempt's.
type Options struct {
	Jobs    int
	MaxCost float64
	Slurm   bool
	// SlurmArgs are added to the batch's own.
	SlurmArgs []string
	// Relay switches it on for the batch.
	Relay bool
	// Carried has the values of the batch's variables, unless they are exported.
	Carried map[string]string
}

// Start runs or submits every task that has not finished. It reports whether all that it ran succeeded.
func (b *Batch) Start(ctx context.Context, options Options, con console.Console) (ok bool, err error) {
	return b.start(ctx, options, con, choice{tasks: func(results []Result) (indexes []int) {
		for i, result := range results {
			if !result.State.Finished() {
				indexes = append(indexes, i)
			}
		}
		return indexes
	}})
}

// choice picks the tasks of an attempt, once no other can be under way.
type choice struct {
	tasks func([]Result) []int
	// reopen, if set, is called once it is known that they can start.
	reopen func([]Result) error
}

func (b *Batch) start(ctx context.Context, options Options, con console.Console, choice choice) (ok bool, err error) {
	b.caller = Caller{Host: b.caller.Host.With(options.Carried), Programs: b.caller.Programs.With(options.Carried)}
	b.Settings.Config.SlurmArgs = append(b.Settings.Config.SlurmArgs, options.SlurmArgs...)
	if options.Relay {
		b.Settings.Config.Relay = &options.Relay
	}
	var a attempt
	err = b.locked(ctx, func() (err error) {
		a, err = b.begin(ctx, options, con, choice)
		return err
	})
	if err != nil {
		return false, err
	}
	if len(a.Tasks) == 0 {
		con.Say("every task of %s has finished", b.ID)
		return true, nil
	}
	stop := cache.KeepFresh(b.attemptPath(), heartbeat)
	if a.Slurm {
		ok, err = true, b.submit(ctx, a, con)
	} else {
		ok = b.runHere(ctx, a, con)
	}
	stop()
	_, unstored := b.update(ctx, func(stored *attempt) {
		if stored.Number == a.Number {
			stored.Owner = ""
		}
	})
	return ok, errors.Join(err, unstored)
}

// begin stores a new attempt. The batch must be locked.
func (b *Batch) begin(ctx context.Context, options Options, con console.Console, choice choice) (attempt, error) {
	if _, err := b.Settings.Variables(b.caller.Host); err != nil {
		return attempt{}, err
	}
	previous, err := b.attempt()
	if err != nil {
		return attempt{}, err
	}
	results, err := b.status(ctx, func(_ context.Context, do func() error) error { return do() })
	if err != nil {
		return attempt{}, err
	}
	if Live(results) {
		return attempt{}, fmt.Errorf("%s is still running; wait for it, or end it with `agent-container batch cancel`", b.ID)
	}
	a := attempt{
		Number: previous.Number + 1, Owner: host.Self(), Slurm: options.Slurm || previous.Slurm, SpentBefore: totalCost(results),
		Jobs: cmp.Or(options.Jobs, previous.Jobs), MaxCost: cmp.Or(options.MaxCost, previous.MaxCost),
	}
	if a.Tasks = choice.tasks(results); len(a.Tasks) == 0 {
		return a, nil
	}
	if a.Program, err = b.checkStart(ctx, a, con); err != nil {
		return a, err
	}
	if choice.reopen != nil {
		if err := choice.reopen(results); err != nil {
			return a, err
		}
	}
	for _, kind := range []string{claims, costs} {
		if err := os.MkdirAll(b.attemptDir(a, kind), 0o700); err != nil {
			return a, err
		}
	}
	if err := jsonfile.Write(b.attemptPath(), a); err != nil {
		return a, err
	}
	_ = paths.RemoveTree(b.attemptDir(previous, ""))
	return a, nil
}

// checkStart finds now what would otherwise fail in every task, and returns the launcher for Slurm to run.
// A batch of format 1 was never pinned, so this pins it.
func (b *Batch) checkStart(ctx context.Context, a attempt, con console.Console) (program string, err error) {
	if a.MaxCost > 0 && a.SpentBefore >= a.MaxCost {
		return "", fmt.Errorf("%s has cost $%.2f, which is past its --max-cost of $%.2f; give a higher one", b.ID, a.SpentBefore, a.MaxCost)
	}
	ready, err := b.load(ctx, b.Tasks[0], nil, con)
	if err != nil {
		return "", err
	}
	if !work.IsPinned(b.baseDir()) {
		err = b.pin(ctx, ready, con)
	}
	return ready.Runtime.Guest, err
}

// errCancelled is why tasks end after `batch cancel`.
var errCancelled = errors.New("it was cancelled")

func (b *Batch) runHere(ctx context.Context, a attempt, con console.Console) (ok bool) {
	con.Say("batch %s: running %d task(s), %d at a time", b.ID, len(a.Tasks), max(1, a.Jobs))
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { // a file, since `batch cancel` may run on another node
		for ; ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
			if latest, err := b.attempt(); err == nil && (latest.Cancelled || latest.Number != a.Number) {
				cancel(errCancelled)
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
			result, err := b.runTask(ctx, a, index)
			con.Say("%s: %s", console.Line(result.Name), console.Line(result.summary(err)))
			if result.State != Done {
				return errors.New(string(result.State))
			}
			return err
		})
	}
	return group.Wait() == nil
}

// Cancel ends the running tasks, whose work is kept, and drops the waiting ones.
func (b *Batch) Cancel(ctx context.Context) error {
	a, err := b.update(ctx, func(a *attempt) { a.Cancelled = true })
	if a.Slurm { // also if that could not be stored
		err = errors.Join(err, b.slurm().Cancel(ctx, b.jobName(), a.jobs()))
	}
	return err
}
