package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/agent-container/agent-container/internal/runs"
)

// Each script asks the binary for words, and leaves paths to the shell.
var completionScripts = map[string]string{
	"bash": `_agent_container() {
	local IFS=$'\n'
	COMPREPLY=($(agent-container complete -- "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _agent_container agent-container
`,
	"zsh": `#compdef agent-container
_agent-container() {
	local -a found
	found=(${(f)"$(agent-container complete -- "${(@)words[2,CURRENT]}" 2>/dev/null)"})
	compadd -a found || _files
}
if [[ $funcstack[1] == _agent-container ]]; then _agent-container "$@"; else compdef _agent-container agent-container; fi
`,
	"fish": `function __agent_container
	set -l current (commandline -ct)
	agent-container complete -- (commandline -opc)[2..] "$current" 2>/dev/null | string match -r '.+'
	or __fish_complete_path "$current"
end
complete -c agent-container -f -a '(__agent_container)'
`,
}

type completionCmd struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

func (c *completionCmd) Run(a *app) error {
	_, err := fmt.Fprint(a.console.Out, completionScripts[c.Shell])
	return err
}

// completeCmd prints the words that could finish the last of its arguments.
type completeCmd struct{}

func (*completeCmd) Run(a *app, ctx *kong.Context) error {
	if len(a.rest) == 0 {
		return nil
	}
	before, current := a.rest[:len(a.rest)-1], a.rest[len(a.rest)-1]
	words := slices.DeleteFunc(a.candidates(ctx.Model.Node, before, current), func(word string) bool { return !strings.HasPrefix(word, current) })
	_, err := fmt.Fprintln(a.console.Out, strings.Join(words, "\n"))
	return err
}

func (a *app) candidates(root *kong.Node, before []string, current string) (words []string) {
	node, flags, positionals := root, slices.Clone(root.Flags), 0
	var awaiting *kong.Flag
	for _, word := range before {
		child := slices.IndexFunc(node.Children, func(n *kong.Node) bool { return n.Name == word })
		flag := slices.IndexFunc(flags, func(f *kong.Flag) bool { return word == "--"+f.Name || word == "-"+string(f.Short) })
		switch {
		case word == "=": // bash splits --flag=value
		case awaiting != nil:
			awaiting = nil
		case word == "--":
			return nil
		case flag >= 0 && !flags[flag].IsBool():
			awaiting = flags[flag]
		case child >= 0 && positionals == 0:
			node = node.Children[child]
			flags = append(flags, node.Flags...)
		case !strings.HasPrefix(word, "-"):
			positionals++
		}
	}
	switch {
	case awaiting != nil && awaiting.Name == "in":
		return a.runWords(true)
	case awaiting != nil:
		known := map[string][]string{"agent": a.catalog.Names(), "image": {"host", "toolbox"}, "output": outputForms}
		return slices.Concat(known[awaiting.Name], strings.Fields(strings.ReplaceAll(awaiting.Tag.Get("modes"), ",", " ")))
	case strings.HasPrefix(current, "-"):
		for _, flag := range flags {
			if node != root && !takes(node, flag) {
				continue
			}
			if words = append(words, "--"+flag.Name); flag.Tag.Negatable != "" {
				words = append(words, "--no-"+flag.Name)
			}
		}
		return words
	case node.Name == "prepare", positionals == 0 && (node == root || node.Name == "login"):
		words = a.catalog.Names()
	case len(node.Positional) > 0 && strings.HasPrefix(node.Positional[0].Name, "run") && (positionals == 0 || node.Positional[0].IsCumulative()):
		words = a.runWords(slices.Contains([]string{"attach", "stop", "allow"}, node.Name))
	case node.Name == "completion":
		words = node.Positional[0].EnumSlice()
	}
	for _, child := range node.Children {
		if !child.Hidden && child != root.DefaultCmd && positionals == 0 {
			words = append(words, child.Name)
		}
	}
	return words
}

// runWords names the project's latest runs. It only reads, so the settings need no approval.
func (a *app) runWords(onlyLive bool) (words []string) {
	const most = 20
	cfg, err := a.loadConfig()
	if err != nil {
		return nil
	}
	store, project := runs.In(cfg.DataDir), projectOf(cfg)
	all := store.Opened()
	if !onlyLive {
		all, _ = store.List()
	}
	for _, run := range all {
		word := run.ID
		if runs.IsName(run.Name) { // a task's name may hold what a shell would act on
			word = run.Name
		}
		if project.Has(run.State) && runs.IsName(word) && !slices.Contains(words, word) && (run.IsLive() || !onlyLive && len(words) < most) {
			words = append(words, word)
		}
	}
	return words
}
