package main

import (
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
agent-container --rw-dir src --ro-dir /data --write-config --dry-run
agent-container exec -- make test`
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

func commandNames() (names []string) {
	for field := range reflect.TypeFor[grammar]().Fields() {
		if _, isCommand := field.Tag.Lookup("cmd"); isCommand && field.Tag.Get("help") != "" {
			names = append(names, strings.ToLower(field.Name))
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
	return [2]string{strings.TrimSpace(term + " " + flag.PlaceHolder), flag.Help}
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
	} else {
		text.WriteString(node.Help + "\n")
		block("Usage", programName+" "+node.Summary())
	}
	for _, s := range sections(node) {
		heading(s.title)
		for _, row := range s.rows {
			fmt.Fprintf(&text, "  %-26s %s\n", row[0], row[1])
		}
	}
	if node != ctx.Model.Node {
		text.WriteString("\nThe settings in `agent-container --help` apply too.\n")
	}
	_, err := io.WriteString(ctx.Stdout, text.String())
	return err
}
