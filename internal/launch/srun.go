package launch

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/slurm"
)

// JobCommand is the hidden command that calls RunJob.
const JobCommand = "slurm-job"

// jobsDir is beside the batches, which no mount may hold.
func (l *Launcher) jobsDir() string { return filepath.Join(l.Config.DataDir, "batches", ".jobs") }

func (l *Launcher) srunCommand(sandbox *Sandbox, jobFile string) []string {
	task := sandbox.Request.Task
	terminal := console.IsTerminal(l.Console.In) && console.IsTerminal(l.Console.Out) && (task.Prompt == "" || task.TUI)
	return slurm.Srun(l.Config.SlurmArgs, terminal, l.SharedSelf(), JobCommand, jobFile)
}

// runThroughSlurm hands the approved and prepared run to srun. The prompt and the
// variables stay out of its arguments, which the whole cluster can read.
func (l *Launcher) runThroughSlurm(ctx context.Context, sandbox *Sandbox, assets Assets, inv Invocation) (int, error) {
	j := job{Frozen: l.Freeze(sandbox), Task: inv.Task, Output: inv.Output, Assets: assets}
	if inv.Agent != nil {
		j.Agent = inv.Agent.Name
	}
	id := rand.Text()
	path := filepath.Join(l.jobsDir(), id+".json")
	content, err := json.Marshal(j)
	if err = errors.Join(err, os.MkdirAll(l.jobsDir(), 0o700), os.WriteFile(path, content, 0o600)); err != nil {
		return 0, l.ExplainData(err)
	}
	defer os.Remove(path)
	l.Cache.Lease(id, l.SharedSelf(), assets.Image, assets.Agent) // the job may queue for long
	defer l.Cache.Release(id)
	return slurm.Attend(ctx, l.srunCommand(sandbox, path), l.Console)
}
