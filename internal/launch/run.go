package launch

import (
	"context"
	"fmt"
	"io"
	"runtime/debug"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/stream"
	"github.com/agent-container/agent-container/vendors"
)

// Invocation is one use of the run, exec or login command.
type Invocation struct {
	Agent *vendors.Agent
	Task  plan.Task
	// Output is pretty or json if Task.Stream is set.
	Output string
	// JSON is the form of a dry run.
	JSON bool
	// WriteConfig saves the flags; SaveFirstRun saves some of them if there is no project file.
	WriteConfig, SaveFirstRun bool
	Slurm                     bool
	// SlurmCommand, if set, is what a dry run shows instead of srun.
	SlurmCommand []string
}

// Run carries an invocation through, and returns the exit code of its command.
func (l *Launcher) Run(ctx context.Context, inv Invocation) (int, error) {
	request := l.Request(inv.Agent, inv.Task)
	request.Elsewhere = inv.Slurm
	if l.DryRun || inv.WriteConfig {
		if err := l.Inspect(ctx, request, inv); err != nil || l.DryRun {
			return 0, err
		}
	}
	sandbox, err := l.Admit(ctx, request)
	if err == nil {
		err = l.ChooseEngine(ctx)
	}
	if err != nil {
		return 0, err
	}
	if sandbox.NeedsTerminal && (!console.IsTerminal(l.Console.In) || !console.IsTerminal(l.Console.Out)) {
		return 0, fmt.Errorf("%s's TUI needs a terminal; run it in one, or give a prompt with -p to run it headless", inv.Agent.Name)
	}
	for _, note := range l.Notes(sandbox) {
		l.Console.Say("%s", note)
	}
	assets, err := l.Prepare(ctx, inv.Agent, false)
	if err != nil {
		return 0, err
	}
	// A new project file has to be protected, and setup may have changed the agent's instructions.
	if saved := inv.SaveFirstRun && l.saveFirstRun(ctx, sandbox); l.SetUp(ctx, sandbox, assets) || saved {
		if sandbox, err = l.Plan(request); err != nil {
			return 0, err
		}
	}
	if inv.Slurm {
		return l.runThroughSlurm(ctx, sandbox, assets, inv)
	}
	return l.Show(ctx, sandbox, assets, inv.Output)
}

// Inspect does what --write-config and --dry-run ask for, neither of which needs approval.
func (l *Launcher) Inspect(ctx context.Context, request plan.Request, inv Invocation) error {
	sandbox, pending, err := l.Review(request)
	if err == nil {
		err = l.ChooseEngine(ctx)
	}
	if err == nil && inv.WriteConfig {
		if err = l.WriteConfig(sandbox); err == nil {
			sandbox, pending, err = l.Review(request)
		}
	}
	if err != nil || !l.DryRun {
		return err
	}
	return l.describe(sandbox, pending, inv).write(l.Console.Out, inv.JSON)
}

// Notes are what the user should know before the run.
func (l *Launcher) Notes(sandbox *Sandbox) []string {
	notes := append(plan.RawArgWarnings(l.Engine.rawArgs(l.Config)), sandbox.Notes...)
	if !sandbox.Writable && l.Config.Role == "coder" && !sandbox.Request.Task.HomeOnly {
		notes = append(notes, "nothing listed is writable; add --rw-dir . to let the agent change this directory")
	}
	return notes
}

// Show runs a sandbox on the launcher's own streams, rendering the agent's events if it was asked for them.
func (l *Launcher) Show(ctx context.Context, sandbox *Sandbox, assets Assets, output string) (code int, err error) {
	debug.SetMemoryLimit(56 << 20) // soft: under many connections, collect sooner rather than grow
	defer func() {                 // only after a failure, since some agents and providers need neither
		if code != 0 && sandbox.SignInHint != "" && sandbox.Request.Task.Prompt != "" && !sandbox.Request.Task.TUI {
			l.Console.Say("%s", sandbox.SignInHint)
		}
	}()
	if !sandbox.Request.Task.Stream {
		return l.Execute(ctx, sandbox, assets, l.Console, true)
	}
	render := map[string]func(io.Writer) func(stream.Event){"pretty": stream.Pretty, "json": stream.JSON}[output]
	decoder := stream.NewDecoder(sandbox.Request.Agent.Events, render(l.Console.Out))
	code, err = l.Execute(ctx, sandbox, assets, console.Console{Out: decoder, Err: l.Console.Err}, true)
	if err != nil {
		return 0, err
	}
	return decoder.Finish(code).ExitCode, nil
}
