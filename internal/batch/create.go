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

	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
)

// request plans a task for the launcher's settings.
func request(l *launch.Launcher, task Task) (plan.Request, error) {
	agent, err := l.Catalog.Get(task.Agent)
	if err != nil {
		return plan.Request{}, err
	}
	r := l.Request(agent, plan.Task{Prompt: task.Prompt, Stream: agent.Modes.Stream.TakesPrompt()})
	r.Config = l.Config.ForAgent(task.Agent)
	return r, nil
}

// Preview shows, for a dry run, the sandbox of the first task and the command that would submit them all.
func Preview(ctx context.Context, l *launch.Launcher, tasks []Task, jobs int, useSlurm, asJSON bool) error {
	r, err := request(l, tasks[0])
	if err != nil {
		return err
	}
	r.Copy, r.Elsewhere = "/COPY", useSlurm
	inv := launch.Invocation{Agent: r.Agent, JSON: asJSON}
	if useSlurm {
		b := &Batch{ID: "ID", dir: filepath.Join(Root(l.Config), "ID"), Frozen: launch.Frozen{Config: l.Config}}
		inv.SlurmCommand = b.array(0, len(tasks), jobs).Command()
	}
	l.Console.Say("%d task(s) for %s; each runs in a sandbox like this, with a copy of the workspace", len(tasks), strings.Join(Agents(tasks), ", "))
	return l.Inspect(ctx, r, inv)
}

// Create gets approvals, prepares every agent, and stores the batch. Nothing runs yet.
func Create(ctx context.Context, l *launch.Launcher, tasks []Task, elsewhere bool) (*Batch, error) {
	id := time.Now().Format("20060102-150405.000") + strings.ToLower(rand.Text()[:2])
	b := &Batch{Format: format, ID: strings.Replace(id, ".", "-", 1), Tasks: tasks, Assets: map[string]launch.Assets{}}
	var sandboxes []*launch.Sandbox
	for _, agent := range Agents(tasks) {
		longest := Task{Agent: agent} // so that a prompt too long for this agent stops the batch now
		for _, task := range tasks {
			if task.Agent == agent && len(task.Prompt) > len(longest.Prompt) {
				longest = task
			}
		}
		sandbox, err := b.admit(ctx, l, longest, elsewhere)
		if err != nil {
			return nil, err
		}
		sandboxes = append(sandboxes, sandbox)
	}
	b.Workspace = sandboxes[0].Workspace
	for _, watch := range sandboxes[0].Watches {
		if watch.Kind == audit.AutoRun && paths.Within(watch.Path(), b.Workspace) {
			b.AutoRun = append(b.AutoRun, paths.Rel(watch.Path(), b.Workspace))
		}
	}
	if _, err := l.HelperRun(ctx, l.Engine.Start, b.Assets[tasks[0].Agent].Image, plan.HelperRun{HostImage: l.UsesHostImage(), Offline: true, Script: "git --version"}); err != nil {
		return nil, fmt.Errorf("patches are made by git inside the sandbox, which failed: %s\nadd it with --package git", err.Error())
	}
	b.Frozen, b.Program, b.dir = l.Freeze(sandboxes...), l.SharedSelf(), filepath.Join(Root(l.Config), b.ID)
	err := errors.Join(os.MkdirAll(filepath.Join(b.dir, "results"), 0o700), writeJSON(b.attemptPath(), attempt{}), writeJSON(filepath.Join(b.dir, "batch.json"), b))
	if err != nil {
		_ = os.RemoveAll(b.dir)
	}
	return b, l.ExplainData(err)
}

func (b *Batch) admit(ctx context.Context, l *launch.Launcher, task Task, elsewhere bool) (*launch.Sandbox, error) {
	r, err := request(l, task)
	if err != nil {
		return nil, err
	}
	r.Elsewhere = elsewhere
	sandbox, err := l.Admit(ctx, r)
	if err == nil {
		err = l.ChooseEngine(ctx)
	}
	if err != nil {
		return nil, err
	}
	for _, note := range l.Notes(sandbox) {
		l.Console.Say("%s", note)
	}
	several := len(slices.DeleteFunc(slices.Clone(b.Tasks), func(t Task) bool { return t.Agent != task.Agent })) > 1
	if several && sandbox.UsesLogin {
		l.Console.Say("%s will use its login. Parallel tasks can sign it out, since a refresh token works once; an API key or a long-lived token is safer", r.Agent.Name)
	}
	if b.Assets[task.Agent], err = l.Prepare(ctx, r.Agent, false); err == nil {
		l.SetUp(ctx, sandbox, b.Assets[task.Agent])
	}
	return sandbox, err
}
