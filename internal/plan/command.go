package plan

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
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
	// TUI gives the prompt to the TUI, and Stream asks a headless agent for JSON events.
	TUI, Stream bool
	Verbose     bool
	// AsAgent means that the launcher was called by the agent's name, which then judges its own terminal.
	AsAgent bool
}

// text is an argument or a variable's value. Only a vendor's own text is a template,
// and it is filled in one pass, so a user's "{{PROMPT}}" stays as written.
type text struct {
	value      string
	isTemplate bool
	// {{KEY}} is key. {{URL}} is url or, if that is empty, the address of a listener and path.
	key, url, path string
	listener       int
}

func literal(value string) text  { return text{value: value} }
func template(value string) text { return text{value: value, isTemplate: true} }

func (t text) of(value string) text {
	t.value = value
	return t
}

func literals(values ...string) (texts []text) {
	for _, value := range values {
		texts = append(texts, literal(value))
	}
	return texts
}

func templates(values ...string) (texts []text) {
	for _, value := range values {
		texts = append(texts, template(value))
	}
	return texts
}

// command is a wire.Command that still waits for the ports of its listeners.
type command struct {
	wire.Command
	argv  []text
	env   map[string]text
	stdin *text
	// fill holds the placeholders that every template has, and their values.
	fill []string
}

func (c *command) set(name string, value text) { c.env[name] = value }

func (c *command) setBothCases(name string, value text) {
	c.env[name], c.env[strings.ToLower(name)] = value, value
}

func (c *command) prepend(name, dir string) {
	c.Prepend[name] = strings.TrimSuffix(dir+":"+c.Prepend[name], ":")
}

// Command returns what the guest runs, given the port of each listener, and its
// standard input if the plan supplies that.
func (p *Plan) Command(ports []uint16) (command wire.Command, stdin *string) {
	c := p.command
	fill := func(t text) string {
		if !t.isTemplate || !strings.Contains(t.value, "{{") {
			return t.value
		}
		if t.url == "" && t.listener < len(ports) {
			t.url = fmt.Sprintf("http://127.0.0.1:%d%s", ports[t.listener], t.path)
		}
		return strings.NewReplacer(slices.Concat(c.fill, []string{"{{KEY}}", t.key, "{{URL}}", t.url})...).Replace(t.value)
	}
	command, command.Dir = c.Command, p.Workdir
	for _, arg := range c.argv {
		command.Argv = append(command.Argv, fill(arg))
	}
	for _, name := range slices.Sorted(maps.Keys(c.env)) {
		command.Env = append(command.Env, name+"="+fill(c.env[name]))
	}
	if c.stdin != nil {
		stdin = new(fill(*c.stdin))
	}
	return command, stdin
}

// ShownCommand is the argv, with placeholders for the prompt and for addresses.
func (p *Plan) ShownCommand() []string {
	shown := make([]string, len(p.command.argv))
	for i, arg := range p.command.argv {
		shown[i] = arg.value
	}
	return shown
}

// VariableNames lists the variables that are set inside.
func (p *Plan) VariableNames() []string {
	names := slices.Collect(maps.Keys(p.command.env))
	for _, variable := range p.command.Locale {
		name, _, _ := strings.Cut(variable, "=")
		names = append(names, name)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

func (p *planner) planCommand() error {
	agent, task := p.Agent, p.Task
	if agent != nil {
		p.command.fill = []string{
			"{{HOME}}", p.Home, "{{STATE}}", filepath.Join(p.Home, agent.State), "{{WORKSPACE}}", p.Workdir,
			"{{LOCAL}}", insideLocal, "{{PREFIX}}", InsideAgent,
		}
	}
	switch {
	case task.Exec && len(task.Args) == 0:
		p.command.argv = literals("/bin/sh", "-c", `exec "$SHELL"`)
	case task.Exec:
		p.command.argv = literals(task.Args...)
	case task.Login:
		args := agent.Login.Args
		if task.Browser && agent.Login.Browser != nil {
			args = agent.Login.Browser
		}
		p.command.argv = slices.Concat(p.agentProgram(), templates(args...), literals(task.Args...))
		p.command.ReportListeners = p.Network != "host"
	default:
		return p.planAgentCommand()
	}
	return nil
}

func (p *planner) agentProgram() []text { return literals(InsideAgent + "/bin/" + p.Agent.Name) }

func (p *planner) mode() (name string, mode vendors.Mode) {
	switch modes := p.Agent.Modes; {
	case p.Task.Prompt == "":
		return "interactive", modes.Interactive
	case p.Task.TUI:
		return "tui", modes.TUI
	case p.Task.Stream:
		return "stream", modes.Stream
	default:
		return "headless", modes.Headless
	}
}

func (p *planner) planAgentCommand() error {
	agent, cfg, task := p.Agent, p.Config, p.Task
	name, mode := p.mode()
	usersOwn := slices.Concat(cfg.CLIOptions, cfg.AgentArgs, task.Args)
	// The user's own arguments may select something that needs no terminal, such as --version.
	p.NeedsTerminal = mode.Terminal && (task.Prompt != "" || len(usersOwn) == 0 && !task.AsAgent)

	var flags []string
	if given := slices.Concat(usersOwn, mode.Args); config.On(cfg.Yolo) || name == "headless" || name == "stream" {
		if len(agent.Args.Yolo) != 1 || !slices.Contains(given, agent.Args.Yolo[0]) {
			flags = agent.Args.Yolo
		}
	}
	if verbose := agent.Args.Verbose; task.Verbose && verbose != "" && !slices.Contains(slices.Concat(usersOwn, mode.Args, agent.Args.Common), verbose) {
		flags = append(slices.Clip(flags), verbose)
	}
	p.command.argv = slices.Concat(
		p.agentProgram(), templates(mode.Command...), templates(agent.Args.Common...), p.keyArgs, templates(flags...),
		literals(cfg.CLIOptions...), templates(mode.Args...), literals(cfg.AgentArgs...), literals(task.Args...), templates(mode.Last...))
	if task.Prompt == "" {
		return nil
	}
	if !mode.TakesPrompt() {
		return fmt.Errorf("%s has no %s mode; add modes.%s with {{PROMPT}} to its agent.toml", agent.Name, name, name)
	}
	prompt, err := p.fullPrompt()
	if mode.Stdin == "" && (len(prompt) > maxArgument-100 || strings.ContainsRune(prompt, 0)) {
		return fmt.Errorf("in %s mode %s takes its prompt as an argument, which must be text under 128 KiB; put it in a file in the workspace, and ask the agent to read that", name, agent.Name)
	}
	quoted, _ := json.Marshal(prompt)
	p.command.fill = append(p.command.fill, "{{PROMPT}}", prompt, "{{PROMPT_JSON}}", string(quoted))
	p.command.stdin = new(template(mode.Stdin))
	if mode.Terminal {
		p.command.stdin = nil
	}
	return err
}

// AsRoot reports whether the plan builds an image.
func (p *Plan) AsRoot() bool { return p.command.FakeOwners }

// ForwardsCallbacks reports whether the plan is a login, whose ports the browser must reach.
func (p *Plan) ForwardsCallbacks() bool { return p.command.ReportListeners }
