package plan

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/wire"
	"github.com/agent-container/agent-container/vendors"
)

// maxArgument is the kernel's limit on one argument.
const maxArgument = 128<<10 - 1

// Task is what to run in the sandbox.
type Task struct {
	// Exec runs Args as a command, or a shell if there are none.
	Exec bool
	// Login signs the agent in, through a Browser callback if asked.
	Login, Browser bool
	// HomeOnly mounts no project, so it works in any directory.
	HomeOnly bool
	// Args are the words after "--".
	Args   []string
	Prompt string
	// Model is the agent's own name for one, or empty for its default.
	Model string
	// Continue goes on with the latest conversation. Resume, if set, goes on with that one, or with the user's pick if it is empty.
	Continue bool    `json:",omitempty"`
	Resume   *string `json:",omitempty"`
	// TUI gives the prompt to the TUI, and Stream asks a headless agent for JSON events.
	TUI, Stream bool
	Verbose     bool
	// AsAgent means that the launcher was called by the agent's name, which then judges its own terminal.
	AsAgent bool
}

// taskPlan is the command for a task, still without the variables of the other steps.
type taskPlan struct {
	additions
	command       command
	needsTerminal bool
}

func planCommand(request Request, home, workdir string, keyArgs []text, rules []rule, links paths.Links) (taskPlan, error) {
	agent, task := request.Agent, request.Task
	c := command{Command: wire.Command{Umask: request.Host.Umask, Locale: locale(request.Host.Env)}}
	if agent != nil {
		c.fill = []string{
			"{{HOME}}", home, "{{STATE}}", filepath.Join(home, agent.State), "{{WORKSPACE}}", workdir,
			"{{LOCAL}}", insideLocal, "{{PREFIX}}", InsideAgent,
		}
	}
	switch {
	case task.Exec && len(task.Args) == 0:
		c.argv = literals("/bin/sh", "-c", `exec "$SHELL"`)
	case task.Exec:
		c.argv = literals(task.Args...)
	case task.Login:
		args := agent.Login.Args
		if task.Browser && agent.Login.Browser != nil {
			args = agent.Login.Browser
		}
		c.argv = slices.Concat(agentProgram(agent), templates(args...), literals(task.Args...))
		c.ReportListeners = request.Config.Network != config.NetworkHost
		out := taskPlan{command: c}
		if !task.Browser && agent.Login.Browser != nil {
			out.note("if your account cannot sign in with a code, run `agent-container login %s --browser`", agent.Name)
		}
		return out, nil
	default:
		prompt, err := fullPrompt(request, rules, links)
		if err != nil {
			return taskPlan{}, err
		}
		return planAgentCommand(request, c, keyArgs, prompt)
	}
	return taskPlan{command: c}, nil
}

func agentProgram(agent *vendors.Agent) []text { return literals(InsideAgent + "/bin/" + agent.Name) }

func agentMode(agent *vendors.Agent, task Task) (name string, mode vendors.Mode) {
	switch modes := agent.Modes; {
	case task.Prompt == "":
		return "interactive", modes.Interactive
	case task.TUI:
		return "tui", modes.TUI
	case task.Stream:
		return "stream", modes.Stream
	default:
		return "headless", modes.Headless
	}
}

// planAgentCommand completes c with the agent's arguments and its prompt.
func planAgentCommand(request Request, c command, keyArgs []text, prompt string) (taskPlan, error) {
	agent, cfg, task := request.Agent, request.Config, request.Task
	name, mode := agentMode(agent, task)
	usersOwn := slices.Concat(cfg.CLIOptions, cfg.AgentArgs, task.Args)
	// The user's own arguments may select something that needs no terminal, such as --version.
	needsTerminal := mode.Terminal && (task.Prompt != "" || len(usersOwn) == 0 && !task.AsAgent)

	var flags []string
	if given := slices.Concat(usersOwn, mode.Args); config.On(cfg.Yolo) || name == "headless" || name == "stream" {
		if len(agent.Args.Yolo) != 1 || !slices.Contains(given, agent.Args.Yolo[0]) {
			flags = agent.Args.Yolo
		}
	}
	if verbose := agent.Args.Verbose; task.Verbose && verbose != "" && !slices.Contains(slices.Concat(usersOwn, mode.Args, agent.Args.Common), verbose) {
		flags = append(slices.Clip(flags), verbose)
	}
	out := taskPlan{needsTerminal: needsTerminal}
	model, modelErr := out.chooseModel(agent, cmp.Or(task.Model, cfg.Model), usersOwn)
	resume, resumeErr := resumeArgs(agent, task)
	if err := errors.Join(modelErr, resumeErr); err != nil {
		return taskPlan{}, err
	}
	c.argv = slices.Concat(
		agentProgram(agent), templates(mode.Command...), templates(agent.Args.Common...), keyArgs, templates(flags...),
		literals(cfg.CLIOptions...), templates(mode.Args...), literals(model...), literals(cfg.AgentArgs...), literals(task.Args...),
		literals(resume...), templates(mode.Last...))
	switch {
	case task.Prompt == "":
		out.command = c
		return out, nil
	case !mode.TakesPrompt():
		return taskPlan{}, fmt.Errorf("%s has no %s mode; add modes.%s with {{PROMPT}} to its agent.toml", agent.Name, name, name)
	case mode.Stdin == "" && (len(prompt) > maxArgument-100 || strings.ContainsRune(prompt, 0)):
		return taskPlan{}, fmt.Errorf("in %s mode %s takes its prompt as an argument, which must be text under 128 KiB; put it in a file in the workspace, and ask the agent to read that", name, agent.Name)
	}
	quoted, _ := json.Marshal(prompt)
	c.fill = append(c.fill, "{{PROMPT}}", prompt, "{{PROMPT_JSON}}", string(quoted))
	if !mode.Terminal {
		c.stdin = new(template(mode.Stdin))
	}
	out.command = c
	return out, nil
}

// chooseModel returns the arguments that choose a model, or sets the variable that does. The user's own flag wins.
func (t *taskPlan) chooseModel(agent *vendors.Agent, model string, usersOwn []string) ([]string, error) {
	flag := agent.Args.Model
	switch {
	case model == "" || slices.ContainsFunc(usersOwn, func(arg string) bool { return flag != "" && strings.HasPrefix(arg+"=", flag+"=") }):
	case flag == "":
		return nil, fmt.Errorf("%s has no way to be given a model; drop --model, or add args.model to its agent.toml", agent.Name)
	case strings.HasPrefix(flag, "-"):
		return []string{flag + "=" + model}, nil
	default:
		t.set(flag, literal(model))
	}
	return nil, nil
}

// resumeArgs returns the arguments that go on with a conversation, if the task asks to.
func resumeArgs(agent *vendors.Agent, task Task) (args []string, err error) {
	declared, flag, key := agent.Resume.Latest, "--continue", "latest"
	switch {
	case task.Resume == nil && !task.Continue:
		return nil, nil
	case task.Resume == nil:
	case *task.Resume != "":
		declared, flag, key = agent.Resume.Named, "--resume", "named"
	case task.Prompt != "":
		return nil, errors.New("with a prompt, there is no list to choose a conversation from; use --resume ID, or --continue for the latest")
	case agent.Resume.Pick == nil && agent.Resume.Named != nil:
		return nil, fmt.Errorf("%s cannot start with a list of conversations; use --resume ID, or --continue for the latest", agent.Name)
	default:
		declared, flag, key = agent.Resume.Pick, "--resume", "pick"
	}
	if declared == nil {
		return nil, fmt.Errorf("%s has no way to go on with a conversation; drop %s, or add resume.%s to its agent.toml", agent.Name, flag, key)
	}
	for _, arg := range declared {
		if task.Resume != nil {
			arg = strings.ReplaceAll(arg, "{{ID}}", *task.Resume)
		}
		args = append(args, arg)
	}
	return args, nil
}
