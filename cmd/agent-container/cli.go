package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/engine"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/vendors"
)

const programName = "agent-container"

// grammar is the whole command line. Every command takes the flags at its root, unless a "for" tag names some.
type grammar struct {
	Run         runCmd         `cmd:"" default:"withargs" help:"Run an agent (the default command)."`
	Exec        execCmd        `cmd:"" help:"Run any command in the same sandbox; none: a shell."`
	Login       loginCmd       `cmd:"" help:"Sign an agent in, also over SSH."`
	Prepare     prepareCmd     `cmd:"" help:"Fetch the image and agents now, so later runs fetch nothing."`
	Trust       trustCmd       `cmd:"" help:"Approve what this project's config asks for."`
	Ps          psCmd          `cmd:"" help:"List this project's runs, live and recent."`
	Logs        logsCmd        `cmd:"" help:"Print a run's output and exit report."`
	Diff        diffCmd        `cmd:"" help:"Print what a run changed, also while it goes on."`
	Revert      undoCmd        `cmd:"" name:"undo" help:"Put back what a run in place changed or deleted."`
	Apply       applyCmd       `cmd:"" help:"Bring in the work of runs on a copy: all of it, or none."`
	Live        liveCommands   `embed:""`
	Batch       batchCmd       `cmd:"" help:"Run many tasks, here or as a Slurm job array."`
	Doctor      doctorCmd      `cmd:"" help:"Try everything that a run needs, and say how to fix it."`
	Agents      agentsCmd      `cmd:"" help:"List the agents, with version and login."`
	Clean       cleanCmd       `cmd:"" help:"Show disk use, and remove what is outdated."`
	Completion  completionCmd  `cmd:"" help:"Print the completion script for bash, zsh or fish."`
	Complete    completeCmd    `cmd:"" hidden:""`
	Manual      manualCmd      `cmd:"" hidden:""`
	SlurmJob    slurmJobCmd    `cmd:"" hidden:""`
	Jobs        jobCommands    `embed:""`
	Relays      relayCommands  `embed:""`
	FinishRun   finishRunCmd   `cmd:"" hidden:""`
	FinishApply finishApplyCmd `cmd:"" hidden:""`

	Prompt     string        `for:"run,batch retry" short:"p" group:"run" placeholder:"TEXT" type:"text" help:"Run headless with this prompt."`
	PromptFile string        `for:"run,batch retry" group:"run" placeholder:"FILE" help:"Read the prompt from a file; - is standard input."`
	Continue   bool          `for:"run" xor:"conversation" group:"run" help:"Go on with this project's latest conversation."`
	Resume     optionalValue `for:"run" xor:"conversation" group:"run" placeholder:"[ID]" help:"Go on with that conversation, or pick one from a list."`
	TUI        bool          `for:"run" name:"tui" short:"t" group:"run" help:"Give the prompt to the agent's TUI."`
	Output     string        `for:"run" group:"run" placeholder:"FORM" help:"Headless output: pretty, text or json. Default: pretty on a terminal, else text."`
	Verbose    bool          `for:"run" short:"v" group:"run" help:"Add the agent's own verbose flag."`
	Slurm      bool          `for:"run,exec,batch run,batch resume,batch retry,doctor" group:"run" help:"Run on a compute node."`
	Copy       bool          `for:"run,exec" group:"run" help:"Work on a copy; diff and apply bring the changes in."`
	Name       string        `for:"run,exec" group:"run" placeholder:"NAME" help:"A name for this run."`
	Detach     bool          `for:"run,exec" group:"run" help:"Go on without this terminal; attach returns to it."`

	config.Settings `embed:""`
	EngineArgs      config.List `name:"engine-arg" group:"tools" placeholder:"ARG" help:"Raw option for the engine."`
	EngineArgsFiles config.List `name:"engine-args-file" group:"tools" placeholder:"FILE" help:"Raw options, one on each line."`

	Config      string `group:"config" placeholder:"FILE" help:"Project file to use instead of .agent-container.toml."`
	DryRun      bool   `for:"run,exec,login,prepare,trust,clean,undo,apply,batch run,batch apply" group:"config" help:"Print the plan; run and fetch nothing."`
	JSON        bool   `for:"run,exec,login,ps,doctor,agents,clean,batch run,batch list,batch status" name:"json" group:"config" help:"Print plans and reports as JSON."`
	WriteConfig bool   `for:"run,exec,login" group:"config" help:"Save the settings given by flag."`
	PrintConfig bool   `for:"run,exec,login" group:"config" help:"Print the settings in effect."`
	Version     bool   `group:"config" help:"Print the version."`
}

// optionalValue is a flag that may be given with no value. Its value is nil if it is not given at all.
type optionalValue struct{ value *string }

// Decode implements kong.MapperValue.
func (o *optionalValue) Decode(ctx *kong.DecodeContext) error { //nolint:unparam // the interface has it
	if o.value = new(""); ctx.Scan.Peek().IsValue() {
		*o.value = ctx.Scan.Pop().String()
	}
	return nil
}

// app is what every command is given.
type app struct {
	*grammar
	ctx     context.Context //nolint:containedctx // it lives exactly as long as the command
	console console.Console
	dirs    config.Dirs
	host    host.Facts
	catalog vendors.Catalog
	// rest is the words after "--".
	rest []string
	// exit is the exit code, if the command succeeds.
	exit int
}

func newParser(cli *grammar, con console.Console) (*kong.Kong, error) {
	// The default mapper would refuse a prompt that starts with a dash, and alter one that is not UTF-8.
	text := kong.MapperFunc(func(ctx *kong.DecodeContext, target reflect.Value) error {
		var values config.List
		err := values.Decode(ctx)
		target.SetString(strings.Join(values, ""))
		return err
	})
	return kong.New(cli, kong.Name(programName), kong.Writers(con.Out, con.Err), kong.NamedMapper("text", text), kong.Help(printHelp))
}

func dispatch(ctx context.Context, args []string, con console.Console) (int, error) {
	a := &app{grammar: &grammar{}, ctx: ctx, console: con}
	var err error
	if a.dirs, err = config.FindDirs(); err != nil {
		return 0, err
	}
	// Each of the three takes a millisecond of every start.
	var beside errgroup.Group
	beside.Go(func() (err error) {
		a.catalog, err = vendors.Load(a.dirs.Config)
		return err
	})
	beside.Go(func() error { a.host = engine.InspectHost(a.dirs); return nil })
	parser, err := newParser(a.grammar, con)
	if err = cmp.Or(beside.Wait(), err); err != nil {
		return 0, err
	}
	if vendor := a.catalog.Find(filepath.Base(args[0])); vendor != nil {
		err = a.runAsAgent(vendor, args[1:])
		return a.exit, err
	}
	// Cut first, or "-- login status" would run our login.
	own := args[1:]
	if cut := separator(own); cut >= 0 {
		own, a.rest = own[:cut], own[cut+1:]
	}
	if len(own) > 0 && own[0] == "help" {
		own = slices.Concat(own[1:], []string{"--help"})
	}
	rest := a.rest
	if err := a.parseAndRun(parser, own); err != nil {
		return 0, suggestCommandLine(err, parser.Model.Node, a.catalog, own, rest)
	}
	return a.exit, nil
}

func (a *app) parseAndRun(parser *kong.Kong, words []string) error {
	parsed, err := parser.Parse(words)
	if err != nil {
		return pointToHelp(err)
	}
	if a.Version {
		_, err = fmt.Fprintln(a.console.Out, programName, version())
		return err
	}
	if err := checkFlags(parsed); err != nil {
		return err
	}
	return parsed.Run(a)
}

// takes reports whether a command uses a flag.
func takes(command *kong.Node, flag *kong.Flag) bool {
	only := flag.Tag.Get("for")
	return only == "" || slices.Contains(strings.Split(only, ","), command.Path())
}

// checkFlags refuses a flag that the command would ignore.
func checkFlags(parsed *kong.Context) error {
	for _, given := range parsed.Path {
		if flag := given.Flag; flag != nil && !takes(parsed.Selected(), flag) {
			commands := "running an agent" + strings.ReplaceAll(strings.TrimPrefix(flag.Tag.Get("for"), "run"), ",", ", ")
			return fmt.Errorf("%s takes no --%s, which is for %s; drop it, or put -- before it if it is another program's", parsed.Selected().Path(), flag.Name, commands)
		}
	}
	return nil
}

// separator finds "--", unless it is the value of a flag that passes arguments on.
func separator(args []string) int {
	for i := 0; i < len(args); i++ {
		if args[i] == "--" {
			return i
		}
		if slices.Contains([]string{"--cli-option", "--agent-arg", "--engine-arg", "--slurm-arg", "--prompt", "-p"}, args[i]) {
			i++
		}
	}
	return -1
}

func (a *app) failUnless(ok bool) {
	if !ok {
		a.exit = 1
	}
}
