package batch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/spec"
)

// Request completes base for a task.
func Request(base plan.Request, task Task) (request plan.Request, err error) {
	request, request.Config = base, base.Config.ForAgent(task.Agent)
	if request.Agent, err = base.Catalog.Get(task.Agent); err != nil {
		return request, err
	}
	request.Task = plan.Task{Prompt: task.Prompt, Stream: request.Agent.Modes.Stream.TakesPrompt()}
	return request, nil
}

// SlurmCommand is, for a dry run, the command that would submit tasks.
func SlurmCommand(cfg *config.Config, tasks []Task, jobs int) []string {
	b := &Batch{ID: "ID", dir: filepath.Join(Root(cfg.DataDir), "ID"), Settings: approval.Stored{Config: cfg}}
	return b.array(0, len(tasks), jobs).Command()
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

// Create stores a batch, given the settings that its agents share and its prepared Samples. Nothing runs yet.
func Create(ctx context.Context, tasks []Task, settings approval.Stored, samples []prepare.Ready, con console.Console) (*Batch, error) {
	first := samples[0]
	id := strings.Replace(time.Now().Format("20060102-150405.000"), ".", "-", 1) + strings.ToLower(rand.Text()[:2])
	b := &Batch{
		Format: format, ID: id, Tasks: tasks, Settings: settings, Assets: map[string]spec.Assets{}, Program: first.Runtime.Guest,
		dir: filepath.Join(Root(first.Approved.Config().DataDir), id), programs: first.Approved.Programs(),
	}
	for _, sample := range samples {
		p, err := sample.Approved.Plan()
		if err != nil {
			return nil, err
		}
		agent := sample.Spec.Agent
		b.Assets[agent], b.Workspace = sample.Spec.Assets, p.Workspace
		b.Settings.Escapes = append(b.Settings.Escapes, sample.Spec.Settings.Escapes...)
		if several := len(slices.DeleteFunc(slices.Clone(tasks), func(t Task) bool { return t.Agent != agent })) > 1; several && p.UsesLogin {
			con.Say("%s will use its login. Parallel tasks can sign it out, since a refresh token works once; an API key or a long-lived token is safer", sample.Approved.Agent().Name)
		}
		for _, watch := range p.Watches {
			if watch.Kind == audit.AutoRun && paths.Within(watch.Path(), b.Workspace) {
				b.AutoRun = append(b.AutoRun, paths.Rel(watch.Path(), b.Workspace))
			}
		}
	}
	b.AutoRun = slices.Compact(slices.Sorted(slices.Values(b.AutoRun)))
	if _, err := first.Runtime.RunHelper(ctx, first.Spec.Assets.Image, gitHelper(first, "git --version")); err != nil {
		return nil, fmt.Errorf("patches are made by git inside the sandbox, which failed: %s\nadd it with --package git", err.Error())
	}
	err := errors.Join(os.MkdirAll(filepath.Join(b.dir, "results"), 0o700), jsonfile.Write(b.attemptPath(), attempt{}), jsonfile.Write(filepath.Join(b.dir, "batch.json"), b))
	if err != nil {
		_ = os.RemoveAll(b.dir)
	}
	return b, first.Runtime.ExplainData(err)
}
