package batch

import (
	"cmp"
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/spec"
	"github.com/agent-container/agent-container/internal/work"
)

// Request completes base for a task.
func Request(base plan.Request, task Task) (request plan.Request, err error) {
	request, request.Config = base, base.Config.ForAgent(task.Agent)
	if request.Agent, err = base.Catalog.Get(task.Agent); err != nil {
		return request, err
	}
	request.Task = plan.Task{Prompt: task.Prompt, Model: task.Model, Stream: request.Agent.Modes.Stream.TakesPrompt()}
	request.Copy = plan.UnmadeCopy
	return request, nil
}

// SlurmCommand is, for a dry run, the command that would submit tasks.
func SlurmCommand(ctx context.Context, cfg *config.Config, programs host.Programs, tasks []Task, jobs int) []string {
	b := &Batch{ID: "ID", Tasks: tasks, Settings: approval.Stored{Config: cfg}, dir: filepath.Join(Root(cfg.DataDir), "ID"), caller: Caller{Programs: programs}}
	all, _ := b.Select(nil)
	return b.array(attempt{Jobs: jobs}, 0, len(tasks), b.timeLimit(ctx, all)).Command()
}

// Samples picks the task with the longest prompt for each agent. If those can be planned, all can.
func Samples(tasks []Task) (samples []Task) {
	for _, agent := range Agents(tasks) {
		longest := Task{Agent: agent}
		for _, task := range tasks {
			if task.Agent == agent && len(task.Prompt) > len(longest.Prompt) {
				longest = task
			}
		}
		samples = append(samples, longest)
	}
	return samples
}

// Create stores a batch, given the settings that its agents share and its prepared Samples. It pins the workspace. Nothing runs yet.
func Create(ctx context.Context, tasks []Task, settings approval.Stored, samples []prepare.Ready, con console.Console) (*Batch, error) {
	first := samples[0]
	id := strings.Replace(time.Now().Format("20060102-150405.000"), ".", "-", 1) + strings.ToLower(rand.Text()[:2])
	b := &Batch{
		Format: format, ID: id, Tasks: tasks, Settings: settings, Assets: map[string]spec.Assets{}, Workspace: first.Approved.Workspace(),
		dir: filepath.Join(Root(first.Approved.Config().DataDir), id), caller: Caller{Host: first.Approved.Host(), Programs: first.Approved.Programs()},
	}
	for _, sample := range samples {
		p, err := sample.Approved.Plan()
		if err != nil {
			return nil, err
		}
		agent := sample.Spec.Agent
		b.Assets[agent] = sample.Spec.Assets
		b.Settings.Escapes = append(b.Settings.Escapes, sample.Spec.Settings.Escapes...)
		if several := len(slices.DeleteFunc(slices.Clone(tasks), func(t Task) bool { return t.Agent != agent })) > 1; several && p.UsesLogin {
			con.Say("%s will use its login. Parallel tasks can sign it out, since a refresh token works once; an API key or a long-lived token is safer", sample.Approved.Agent().Name)
		}
	}
	err := b.pin(ctx, first, con)
	if err == nil {
		err = cmp.Or(os.Mkdir(filepath.Join(b.dir, "results"), 0o700), jsonfile.Write(b.attemptPath(), attempt{}), jsonfile.Write(filepath.Join(b.dir, "batch.json"), b))
		err = first.Runtime.ExplainData(err)
	}
	if err != nil {
		_ = paths.RemoveTree(b.dir)
	}
	return b, err
}

func (b *Batch) pin(ctx context.Context, ready prepare.Ready, con console.Console) error {
	p, err := ready.Approved.InCopy(plan.UnmadeCopy).Plan()
	if err != nil {
		return err
	}
	return work.Pin(ctx, b.baseDir(), p, con)
}
