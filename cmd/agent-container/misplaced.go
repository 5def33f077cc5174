package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/vendors"
)

// commonFlags are ours, but after another program's subcommand they are more likely its own.
var commonFlags = []string{"json", "output", "verbose", "name", "prompt", "version", "help", "continue", "resume"}

// sortedWords is a command line, sorted into our words and those that belong after "--".
type sortedWords struct {
	root    *kong.Node
	catalog vendors.Catalog

	command      *kong.Node
	ours, theirs []string
	// hasAgent and hasWorkspace say which of our positional words have been seen.
	hasAgent, hasWorkspace bool
	// inSubcommand is set from the first word of the other program's that is not a flag or its value.
	inSubcommand bool
	// afterPositional is the place in ours for the next positional word, since no flag may come between two.
	afterPositional int
	// mended says how the order of our own words was corrected.
	mended string
}

// suggestCommandLine adds the corrected command line to err, if words hold some that are meant for the agent.
// rest is nil if there was no "--".
func suggestCommandLine(err error, root *kong.Node, catalog vendors.Catalog, words, rest []string) error {
	s := sortedWords{root: root, catalog: catalog, command: root.DefaultCmd}
	for len(words) > 0 {
		if isFlag(words[0]) {
			words = words[s.takeFlag(words):]
		} else {
			s.takeWord(words[0])
			words = words[1:]
		}
	}
	advice := "to pass " + console.Quote(s.theirs...) + " to the agent, write"
	switch name := s.command.Name; {
	case name == "exec" && slices.ContainsFunc(s.theirs, isFlag):
		advice = "to run " + console.Quote(s.theirs...) + " inside, write"
	case name != "run" && name != "login", len(s.theirs) == 0 && s.mended == "":
		return err
	case len(s.theirs) == 0:
		advice = s.mended
	}
	if s.inSubcommand && rest != nil { // that "--" was the subcommand's
		s.theirs = append(s.theirs, "--")
	}
	line := append([]string{programName}, s.ours...)
	if theirs := slices.Concat(s.theirs, rest); len(theirs) > 0 {
		line = slices.Concat(line, []string{"--"}, theirs)
	}
	return fmt.Errorf("%w\n%s:\n  %s", err, advice, console.Quote(line...))
}

func isFlag(word string) bool { return len(word) > 1 && word[0] == '-' }

func (s *sortedWords) takeWord(word string) {
	isFirst := s.command == s.root.DefaultCmd && !s.hasAgent && !s.hasWorkspace && !s.inSubcommand
	named := slices.IndexFunc(s.root.Children, func(child *kong.Node) bool { return child.Name == word })
	isRun := s.command == s.root.DefaultCmd
	switch {
	case isFirst && named >= 0 && len(s.theirs) == 0:
		s.command, s.ours = s.root.Children[named], append(s.ours, word)
		return
	case s.command.Name != "exec" && !s.hasAgent && !s.hasWorkspace && !s.inSubcommand && s.catalog.Find(word) != nil:
		s.hasAgent = true
	case len(s.theirs) > 0:
		s.theirs = append(s.theirs, word)
		return
	case isRun && (s.hasWorkspace || paths.IsDir(word)):
		s.hasWorkspace = true
	case isRun && !slices.Contains(s.ours, "-p") && strings.ContainsAny(word, " \t\n"):
		s.ours, s.mended = append(s.ours, "-p", word), "to give it as the prompt, write"
		return
	default:
		s.theirs, s.inSubcommand = append(s.theirs, word), true
		return
	}
	if s.afterPositional == 0 {
		s.afterPositional = len(s.ours)
	} else if s.afterPositional < len(s.ours) {
		s.mended = "no flag can come between the agent, the workspace and the prompt, so write"
	}
	s.ours = slices.Insert(s.ours, s.afterPositional, word)
	s.afterPositional++
}

// takeFlag sorts the flag that words start with, and returns how many words that took.
func (s *sortedWords) takeFlag(words []string) int {
	name, value, joined := strings.Cut(words[0], "=")
	flag, count := s.findFlag(name), 1
	if flag != nil && !flag.IsBool() && !joined && len(words) > 1 && (flag.Name != "resume" || !isFlag(words[1])) {
		value, count = words[1], 2
	}
	if flag == nil || !s.isOurs(flag, name, value) {
		s.theirs = append(s.theirs, words[0])
		return 1
	}
	s.ours = append(s.ours, words[:count]...)
	return count
}

func (s *sortedWords) findFlag(name string) *kong.Flag {
	for _, flag := range slices.Concat(s.root.Flags, s.command.Flags) {
		long, isLong := strings.CutPrefix(name, "--")
		if name == "-"+string(flag.Short) ||
			isLong && (long == flag.Name || slices.Contains(flag.Aliases, long) || flag.Tag.Negatable != "" && long == "no-"+flag.Name) {
			return flag
		}
	}
	return nil
}

// isOurs judges a short flag by its value, since agents use -c, -r and -p for other things.
func (s *sortedWords) isOurs(flag *kong.Flag, name, value string) bool {
	isShort := !strings.HasPrefix(name, "--")
	switch {
	case !takes(s.command, flag), s.inSubcommand && (isShort || slices.Contains(commonFlags, flag.Name)):
		return false
	case !isShort || flag.IsBool():
		return true
	case flag.Name == "agent":
		return s.catalog.Find(value) != nil
	case flag.Name == "role":
		return slices.Contains(strings.Split(flag.Tag.Get("modes"), ","), strings.ToLower(value))
	}
	return value != "" && (!isFlag(value) || strings.Contains(value, " "))
}
