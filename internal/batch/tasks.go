// Package batch runs many tasks, each in its own copy of the workspace, on this host or as a Slurm job array.
package batch

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/prompt"
	"github.com/agent-container/agent-container/internal/textfile"
	"github.com/agent-container/agent-container/vendors"
)

const (
	maxTasks = 10000
	// maxTasksSize bounds the file, and the prompts together.
	maxTasksSize = 32 * textfile.MiB
	maxProblems  = 30
)

// Task is one prompt for one agent.
type Task struct {
	Name string `json:"name"`
	// Group is the name in the file, which tasks that compare agents share.
	Group   string        `json:"group"`
	Agent   string        `json:"agent"`
	Prompt  string        `json:"prompt"`
	Model   string        `json:"model,omitempty"`
	Check   string        `json:"check,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
}

type taskTable struct {
	Name       string `toml:"name"`
	Prompt     string `toml:"prompt"`
	PromptFile string `toml:"prompt_file"`
	Agent      any    `toml:"agent"`
	Model      string `toml:"model"`
	Timeout    any    `toml:"timeout"`
	Check      string `toml:"check"`
}

// ReadTasks reads a tasks file, and reports all its problems at once.
func ReadTasks(path string, catalog vendors.Catalog, defaultAgent string) ([]Task, error) {
	text, err := textfile.Read(path, maxTasksSize)
	if err != nil {
		return nil, err
	}
	var file struct {
		Task []taskTable `toml:"task"`
	}
	if err := textfile.DecodeTOML(text, &file); err != nil {
		return nil, fmt.Errorf("%s: %w\na [[task]] has name, prompt or prompt_file, agent, model, timeout and check", path, err)
	}
	if len(file.Task) == 0 {
		return nil, fmt.Errorf("%s has no tasks; add a [[task]] table with a name and a prompt", path)
	}
	var tasks []Task
	var problems []error
	names, size := map[string]bool{}, 0
	for i, table := range file.Task {
		expanded, err := table.expand(filepath.Dir(path), catalog, defaultAgent)
		for _, task := range expanded {
			if names[task.Name] {
				err = errors.Join(err, errors.New("an earlier task has this name; make it unique"))
			}
			names[task.Name], size = true, size+len(task.Prompt)
		}
		if tasks = append(tasks, expanded...); len(tasks) > maxTasks || size > maxTasksSize {
			return nil, fmt.Errorf("%s passes the limit of %d tasks or 32 MiB of prompts; split it", path, maxTasks)
		}
		if err != nil && len(problems) < maxProblems {
			problems = append(problems, fmt.Errorf("%s: task %d (%.60q): %s", path, i+1, table.Name, strings.ReplaceAll(err.Error(), "\n", "; ")))
		}
	}
	return tasks, errors.Join(problems...)
}

func (t taskTable) expand(dir string, catalog vendors.Catalog, defaultAgent string) (tasks []Task, err error) {
	task := Task{Name: strings.TrimSpace(t.Name), Group: strings.TrimSpace(t.Name), Model: strings.TrimSpace(t.Model), Check: t.Check}
	var nameErr, promptErr, timeoutErr error
	if task.Name == "" {
		nameErr = errors.New("give it a name")
	}
	task.Prompt, promptErr = t.readPrompt(dir)
	if t.Timeout != nil && t.Timeout != "" {
		if task.Timeout, err = time.ParseDuration(strings.ToLower(strings.ReplaceAll(fmt.Sprint(t.Timeout), " ", ""))); err != nil || task.Timeout <= 0 {
			timeoutErr = fmt.Errorf(`timeout %v is not a length of time with its unit; write "90s", "30m" or "2h"`, t.Timeout)
		}
	}
	agents, isList := t.Agent.([]any)
	if !isList || len(agents) == 0 {
		agents = []any{defaultAgent}
		if !isList && t.Agent != nil && t.Agent != "" {
			agents = []any{t.Agent}
		}
	}
	problems := []error{nameErr, promptErr, timeoutErr}
	if task.Model != "" && len(agents) > 1 {
		problems = append(problems, errors.New("a model belongs to one agent; write a [[task]] for each"))
	}
	for _, name := range agents {
		agent, err := catalog.Get(strings.ToLower(strings.TrimSpace(fmt.Sprint(name))))
		if problems = append(problems, err); err != nil {
			continue
		}
		if task.Model != "" && agent.Args.Model == "" {
			problems = append(problems, fmt.Errorf("%s has no flag for a model; drop model, or add args.model to its agent.toml", agent.Name))
		}
		if task.Agent = agent.String(); len(agents) > 1 {
			task.Name = task.Group + "." + task.Agent
		}
		tasks = append(tasks, task)
	}
	return tasks, errors.Join(problems...)
}

func (t taskTable) readPrompt(dir string) (string, error) {
	if (strings.TrimSpace(t.Prompt) == "") == (t.PromptFile == "") {
		return "", errors.New("give it either prompt or prompt_file")
	}
	if t.PromptFile == "" {
		return t.Prompt, nil
	}
	// The tasks file may come from a clone, so it cannot put just any host file into a prompt.
	text, err := textfile.ReadIn(dir, t.PromptFile, prompt.Limit)
	if err != nil {
		return "", fmt.Errorf("prompt_file: %w; give a relative path, in or below the tasks file's directory", err)
	}
	return prompt.FromFile(t.PromptFile, strings.NewReader(text))
}

// Agents lists the agents that tasks use.
func Agents(tasks []Task) (agents []string) {
	for _, task := range tasks {
		if !slices.Contains(agents, task.Agent) {
			agents = append(agents, task.Agent)
		}
	}
	slices.SortFunc(agents, cmp.Compare)
	return agents
}
