package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/agent-container/agent-container/internal/console"
)

const (
	summary = "Run a coding agent in a container that sees only what you list."
	usage   = `agent-container [AGENT] [WORKSPACE [PROMPT...]] [flags] [-- AGENT_ARGS...]
agent-container COMMAND [flags]`
	examples = `agent-container claude                            Claude Code, in this directory
agent-container codex -p "fix the failing test"   headless
agent-container claude --continue                 go on with the latest conversation
agent-container --rw-dir src --ro-dir /data --write-config --dry-run
agent-container exec -- make test`
	passingArguments = `Everything after -- goes to the agent unchanged: its own flags and subcommands.
agent-container claude -- --permission-mode plan
agent-container claude -- mcp list`
)

// groups are the headings of flags, in order.
var groups = []struct{ key, title string }{
	{"run", "What to run"}, {"files", "What it sees"}, {"network", "Network and secrets"}, {"agent", "How the agent behaves"},
	{"tools", "Tools and engine"}, {"slurm", "Slurm"}, {"state", "Where things are kept"}, {"config", "Inspect and save"},
}

// section is a titled table of terms, for the help text and the manual page.
type section struct {
	title string
	rows  [][2]string
}

func commandNames() []string { return commandsIn(reflect.TypeFor[grammar]()) }

func commandsIn(group reflect.Type) (names []string) {
	for field := range group.Fields() {
		if _, isEmbedded := field.Tag.Lookup("embed"); isEmbedded {
			names = append(names, commandsIn(field.Type)...)
		}
		if _, isCommand := field.Tag.Lookup("cmd"); isCommand && field.Tag.Get("help") != "" {
			names = append(names, cmp.Or(field.Tag.Get("name"), strings.ToLower(field.Name)))
		}
	}
	return names
}

func flagRow(flag *kong.Flag) [2]string {
	term := "--" + flag.Name
	if flag.Tag.Negatable != "" {
		term = "--[no-]" + flag.Name
	}
	if flag.Short != 0 {
		term = fmt.Sprintf("-%c, %s", flag.Short, term)
	}
	help := flag.Help
	if base := flag.Tag.Get("base"); base != "" {
		help += " Default: " + strings.Replace(base, "true", "on", 1) + "."
	}
	return [2]string{strings.TrimSpace(term + " " + flag.PlaceHolder), help}
}

// sections describes a node's commands, arguments and own flags.
func sections(node *kong.Node) (all []section) {
	add := func(title string, rows [][2]string) {
		if len(rows) > 0 {
			all = append(all, section{title, rows})
		}
	}
	var commands, arguments [][2]string
	for _, child := range node.Children {
		if !child.Hidden && child != node.DefaultCmd {
			commands = append(commands, [2]string{child.Name, child.Help})
		}
	}
	for _, argument := range node.Positional {
		arguments = append(arguments, [2]string{strings.ToUpper(argument.Name), argument.Help})
	}
	add("Commands", commands)
	add("Arguments", arguments)
	for _, group := range append(groups, struct{ key, title string }{"", "Flags"}) {
		var rows [][2]string
		for _, flag := range node.Flags {
			if flag.Tag.Group == group.key && !flag.Hidden && flag.Name != "help" {
				rows = append(rows, flagRow(flag))
			}
		}
		add(group.title, rows)
	}
	return all
}

// pointToHelp adds the help of the command that was being typed.
func pointToHelp(err error) error {
	command := programName
	if failed, ok := errors.AsType[*kong.ParseError](err); ok {
		if node := failed.Context.Selected(); node != nil && node != failed.Context.Model.DefaultCmd {
			command = node.FullPath()
		}
	}
	return fmt.Errorf("%w\n`%s --help` lists what it takes", err, command)
}

const helpWidth = 100

// helpIndent is as wide as the column of terms.
var helpIndent = strings.Repeat(" ", 29)

// wrap breaks text between words.
func wrap(text string, width int, lineBreak string) string {
	if len(text) > width {
		if cut := strings.LastIndexByte(text[:width+1], ' '); cut > 0 {
			return text[:cut] + lineBreak + wrap(text[cut+1:], width, lineBreak)
		}
	}
	return text
}

func printHelp(_ kong.HelpOptions, ctx *kong.Context) error {
	var text strings.Builder
	heading := func(title string) { fmt.Fprintf(&text, "\n%s\n", console.Paint(ctx.Stdout, console.Bold, title)) }
	block := func(title, lines string) {
		heading(title)
		fmt.Fprintf(&text, "  %s\n", strings.ReplaceAll(lines, "\n", "\n  "))
	}
	node := ctx.Selected()
	if node == nil || node == ctx.Model.DefaultCmd {
		node = ctx.Model.Node
		text.WriteString(summary + "\n")
		block("Usage", usage)
		block("Examples", examples)
		block("Arguments for the agent", passingArguments)
	} else {
		text.WriteString(node.Help + "\n")
		block("Usage", programName+" "+node.Summary())
	}
	for _, s := range sections(node) {
		heading(s.title)
		for _, row := range s.rows {
			fmt.Fprintf(&text, "  %-26s %s\n", row[0], wrap(row[1], helpWidth-len(helpIndent), "\n"+helpIndent))
		}
	}
	if node != ctx.Model.Node {
		text.WriteString("\nThe settings in `agent-container --help` apply too.\n")
	} else {
		text.WriteString("\nA switch is off unless it says otherwise. Config files change the defaults; --print-config shows yours.\n")
	}
	_, err := io.WriteString(ctx.Stdout, text.String())
	return err
}
