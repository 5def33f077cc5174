package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prompt"
	"github.com/agent-container/agent-container/vendors"
)

var outputForms = []string{"pretty", "text", "json"}

type runCmd struct {
	Words []string `arg:"" optional:"" name:"agent-workspace-prompt" sep:"none" help:"[AGENT] [WORKSPACE [PROMPT...]]"`
}

func (c *runCmd) Run(a *app) error {
	if id := a.Resume.value; id != nil && a.catalog.Find(*id) != nil { // as in "--resume claude"
		c.Words, *id = slices.Insert(c.Words, 0, *id), ""
	}
	words, err := a.takeAgentAndWorkspace(c.Words)
	if err != nil {
		return err
	}
	request, err := a.agentRequest(plan.Task{TUI: a.TUI, Verbose: a.Verbose, Continue: a.Continue, Resume: a.Resume.value})
	if err != nil {
		return err
	}
	request.Task.HomeOnly = needsNoProject(request.Config, a.rest)
	source := prompt.Source{Words: words, Flag: a.Prompt, File: a.PromptFile}
	// With arguments of its own, the agent may want the input for itself.
	source.Piped = !a.TUI && !a.DryRun && !a.PrintConfig && len(a.rest)+len(request.Config.AgentArgs) == 0
	if request.Task.Prompt, err = source.Read(a.console); err != nil {
		return err
	}
	output := strings.ToLower(a.Output)
	if output != "" && !slices.Contains(outputForms, output) {
		return fmt.Errorf("--output: %q is not pretty, text or json", a.Output)
	}
	if output == "" && console.IsTerminal(a.console.Out) && request.Agent.Modes.Stream.TakesPrompt() {
		output = "pretty"
	}
	request.Task.Stream = request.Task.Prompt != "" && !a.TUI && cmp.Or(output, "text") != "text"
	return a.invoke(invocation{request: request, output: output, savesFirstRun: true})
}

// takeAgentAndWorkspace turns the leading words into settings, and returns the rest.
func (a *app) takeAgentAndWorkspace(words []string) ([]string, error) {
	if len(words) > 0 && a.catalog.Find(words[0]) != nil {
		if a.Agent != "" && a.catalog.Find(a.Agent) != a.catalog.Find(words[0]) {
			return nil, fmt.Errorf("both %s and --agent %s are named; keep one, or write ./%[1]s for a directory", words[0], a.Agent)
		}
		a.Agent, words = cmp.Or(a.Agent, words[0]), words[1:]
	}
	if len(words) == 0 {
		return nil, nil
	}
	if !paths.IsDir(words[0]) {
		hint := ""
		if closest := console.Closest(words[0], append(a.catalog.Names(), commandNames()...)); closest != "" {
			hint = "did you mean " + closest + "? Otherwise "
		}
		return nil, errors.New(console.Line(fmt.Sprintf("the workspace %.200q is not a directory; %sif it is a prompt, give it with -p", words[0], hint)))
	}
	a.WorkspaceRoot = words[0]
	return words[1:], nil
}

// needsNoProject reports whether the agent is only asked for its version or help, from the user's home or above it.
// Editors and installers ask there, and that directory can never be mounted.
func needsNoProject(cfg *config.Config, args []string) bool {
	asksAboutAgent := len(args) == 1 && slices.Contains([]string{"--version", "-v", "-V", "version", "help"}, args[0]) ||
		len(args) > 0 && slices.Contains([]string{"--help", "-h"}, args[len(args)-1])
	return asksAboutAgent && !cfg.ListsDirectories() && paths.Within(paths.Real(cfg.Dirs.Home), paths.Real(cfg.Dirs.Cwd))
}

// runAsAgent serves a link named after an agent: every argument is the agent's, and nothing is saved.
func (a *app) runAsAgent(vendor *vendors.Vendor, args []string) error {
	cfg, err := a.loadConfig()
	if err != nil {
		return err
	}
	if a.catalog.Find(cfg.Agent) != vendor { // else the config's pinned version applies
		a.Agent = vendor.Name
	}
	request, err := a.agentRequest(plan.Task{AsAgent: true, HomeOnly: needsNoProject(cfg, args)})
	if err != nil {
		return err
	}
	a.rest = args
	return a.invoke(invocation{request: request})
}
