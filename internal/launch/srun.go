package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/clipboard"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/relay"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/slurm"
	"github.com/agent-container/agent-container/internal/spec"
	"github.com/agent-container/agent-container/vendors"
)

// JobCommand is the hidden command that calls Job.
const JobCommand = "slurm-job"

// SrunCommand runs the spec in a file on a compute node. The prompt and the variables stay out of it, since the whole cluster can read it.
func SrunCommand(cfg *config.Config, task plan.Task, con console.Console, guest, specPath string) []string {
	return slurm.Srun(cfg.SlurmArgs, jobGetsTerminal(task, con), guest, JobCommand, specPath)
}

func jobGetsTerminal(task plan.Task, con console.Console) bool {
	return console.IsTerminal(con.In) && console.IsTerminal(con.Out) && !isHeadless(task)
}

// srunStreams guards the clipboard here, unless the job gets the terminal and guards it there.
func srunStreams(task plan.Task, con console.Console) console.Console {
	if !jobGetsTerminal(task, con) {
		con.Out, con.Err = clipboard.Guard(con.Out), clipboard.Guard(con.Err)
	}
	return con
}

// srunStored has srun start a stored run. It returns the command's exit code.
func srunStored(ctx context.Context, ready prepare.Ready, record *runs.Run, con console.Console) (int, error) {
	approved, store := ready.Approved, ready.Runtime.Engine.Options.Cache
	store.Lease(record.ID, ready.Runtime.Guest, ready.Spec.Assets.Image, ready.Spec.Assets.Agent) // the job may queue for long
	defer store.Release(record.ID)

	ticket, endRelay, err := openRelay(approved)
	if err != nil {
		fail(record, err)
		return 0, err
	}
	defer endRelay()
	stop := record.KeepAlive()
	client := slurm.Client{Programs: approved.Programs().With(approved.Carried()).With(ticket)}
	code, err := client.Attend(ctx, SrunCommand(approved.Config(), ready.Spec.Task, con, ready.Runtime.Guest, record.SpecPath()), srunStreams(ready.Spec.Task, con))
	stop()
	switch owner := record.Owner(); {
	case owner == host.Self(): // the job never began
		fail(record, cmp.Or(err, fmt.Errorf("srun exited with %d before the run began", code)))
	case owner != "" && owner.Liveness() != host.Alive && code != 0: // it may have been killed, and everything on its node with it
		recoverer := Recoverer{Host: approved.Host(), Programs: approved.Programs()}
		if recoverer.Finish(context.WithoutCancel(ctx), record) == nil && record.Status == runs.Killed {
			tellOnce(record, con)
		}
	}
	return code, err
}

// openRelay serves the job's connections from this process, if the settings ask for that.
func openRelay(approved *approval.Approved) (variables map[string]string, stop func(), err error) {
	if !relay.Wanted(approved.Config()) {
		return nil, func() {}, nil
	}
	p, err := approved.Plan()
	if err != nil {
		return nil, nil, err
	}
	catalog, err := vendors.Load(approved.Config().Dirs.Config)
	if err != nil {
		return nil, nil, err
	}
	return relay.Attend(approved.Host().With(approved.Carried()), catalog, p)
}

// fail ends a run that could not start.
func fail(record *runs.Run, cause error) {
	record.Error = cause.Error()
	_ = paths.RemoveTree(record.BaseDir())
	if record.End(runs.Failed, nil) == nil {
		record.Close()
	}
}

// Job is the compute node's half of --slurm.
func Job(ctx context.Context, specPath string, facts host.Facts, con console.Console) (int, error) {
	// Options such as --ntasks=2 may be meant for the allocation. They must not put two agents on the same files.
	if rank := facts.Env["SLURM_PROCID"]; rank != "" && rank != "0" {
		return 0, nil
	}
	// Without --pty, srun may still make standard output a terminal. Only the submitter knows where that leads.
	if !console.IsTerminal(con.In) {
		con.Out = clipboard.Exempt(con.Out)
	}
	described, err := spec.Load(specPath)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, fmt.Errorf("%w; put --data-dir on a filesystem that the compute nodes share", err)
	} else if err != nil {
		return 0, err
	}
	record, unstored := runs.Open(filepath.Dir(specPath))
	ready, err := prepare.Load(ctx, described, facts, con)
	switch {
	case err != nil && unstored == nil:
		fail(record, err)
		return 0, err
	case err != nil:
		return 0, err
	case unstored != nil: // a spec of format 1 has no record
		return Here(ctx, ready, con)
	}
	return attended(ctx, ready, record, con)
}
