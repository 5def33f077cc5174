// Package entrypoint tells an image's ENTRYPOINT that prepares an environment from one that is an application, without running it.
package entrypoint

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

var (
	shells = []string{"sh", "bash", "dash", "ash", "zsh"}
	// inits only start their arguments.
	inits = []string{"tini", "tini-static", "dumb-init", "catatonit", "docker-init", "exec", "eval"}
	// runners do so in an environment, as in `conda run -n NAME`. runnerOptions are their options that take a value.
	runners       = []string{"conda", "mamba", "micromamba", "pixi"}
	runnerOptions = []string{"-n", "--name", "-p", "--prefix", "-r", "--root-prefix", "-e", "--environment", "--manifest-path", "--cwd"}
)

// Activation returns the command that runs probe in the environment that an ENTRYPOINT, given as quoted words, prepares.
// It returns nil if that prepares none. read returns the start of a program. The words of probe must need no quotes.
func Activation(quoted string, probe []string, read func(program string) string) []string {
	if quoted == "" {
		return nil
	}
	prefix, rest := unwrap(split(quoted))
	switch {
	case len(rest) == 0:
	case slices.Contains(shells, path.Base(rest[0])):
		if wrapper := shellWrapper(rest, probe, read); wrapper != nil {
			return slices.Concat(prefix, wrapper)
		}
	default:
		// Any further words are an application for the wrapper to start.
		if script := read(rest[0]); isShellScript(script) && activates(script) {
			prefix = append(prefix, rest[0])
		}
	}
	if len(prefix) == 0 {
		return nil
	}
	return slices.Concat(prefix, probe)
}

// InRunscript finds the ENTRYPOINT of an image that Apptainer or Singularity converted.
func InRunscript(script string) (quoted string) {
	if _, rest, found := strings.Cut(script, "\nOCI_ENTRYPOINT="); found {
		value, _, _ := strings.Cut(rest, "\nOCI_CMD=")
		return strings.Join(split(value), "")
	}
	return ""
}

// unwrap takes from a command the known programs that start the rest of it. prefix keeps those that set variables.
func unwrap(words []string) (prefix, rest []string) {
	for len(words) > 0 {
		name, end := path.Base(words[0]), 1
		isRunner := slices.Contains(runners, name) && len(words) > 1 && words[1] == "run"
		switch {
		case isRunner:
			end = 2
		case name != "env" && !slices.Contains(inits, name):
			return prefix, words
		}
		for ; end < len(words) && (strings.HasPrefix(words[end], "-") || name == "env" && strings.Contains(words[end], "=")); end++ {
			if isRunner && slices.Contains(runnerOptions, words[end]) && end+1 < len(words) {
				end++
			}
		}
		if isRunner || name == "env" && end > 1 {
			prefix = append(prefix, words[:end]...)
		}
		words = words[end:]
	}
	return prefix, nil
}

// shellWrapper is Activation for a command that starts with a shell.
func shellWrapper(words, probe []string, read func(string) string) []string {
	end, takesText := 1, false
	for ; end < len(words) && strings.HasPrefix(words[end], "-"); end++ {
		option := words[end]
		takesText = takesText || !strings.HasPrefix(option, "--") && strings.Contains(option, "c")
		if (option == "--rcfile" || !strings.HasPrefix(option, "--") && strings.HasSuffix(option, "o")) && end+1 < len(words) {
			end++
		}
	}
	readsProfile := end > 2 || end == 2 && words[1] != "-c"
	switch {
	case end == len(words) && takesText && readsProfile:
		return append(slices.Clip(words), strings.Join(probe, " "))
	case end == len(words):
	case takesText && (activates(words[end]) || readsProfile && inspect(words[end]).runsArguments):
		name := words[0] // $0
		if strings.Contains(words[end], "$0") {
			return slices.Concat(words[:end+1], probe)
		}
		return slices.Concat(words[:end+1], []string{name}, probe)
	case !takesText && activates(read(words[end])):
		return slices.Concat(words[:end+1], probe)
	}
	return nil
}

func isShellScript(script string) bool {
	line, _, _ := strings.Cut(script, "\n")
	interpreter, hasOne := strings.CutPrefix(line, "#!")
	return hasOne && slices.ContainsFunc(strings.Fields(interpreter), func(word string) bool { return slices.Contains(shells, path.Base(word)) })
}

func activates(script string) bool {
	found := inspect(script)
	line, _, _ := strings.Cut(script, "\n")
	isLogin := strings.HasPrefix(line, "#!") && (strings.Contains(line, " -l") || strings.Contains(line, " --login"))
	return found.runsArguments && (found.setsVariables || isLogin)
}

// behaviour is what a script is seen to do.
type behaviour struct{ runsArguments, setsVariables bool }

func inspect(script string) (found behaviour) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return found
	}
	arguments := []string{"$@", "$*", "$0"}
	for node := range syntax.Preorder(file) {
		switch node := node.(type) {
		case *syntax.DeclClause:
			found.setsVariables = found.setsVariables || node.Variant.Value != "local"
		case *syntax.Assign:
			if node.Name == nil {
				continue
			}
			found.setsVariables = found.setsVariables || strings.HasSuffix(node.Name.Value, "PATH")
			if node.Array != nil && len(node.Array.Elems) == 1 && text(node.Array.Elems[0].Value) == "$@" { // a copy of the arguments
				arguments = append(arguments, "$"+node.Name.Value)
			}
		case *syntax.CallExpr:
			words := texts(node.Args)
			if len(words) == 0 {
				continue
			}
			prefix, rest := unwrap(words)
			found.setsVariables = found.setsVariables || len(prefix) > 0 || slices.Contains([]string{".", "source", "eval"}, words[0])
			// $0 is the command only in `exec "$0" "$@"`.
			found.runsArguments = found.runsArguments || len(rest) > 0 && slices.Contains(arguments, rest[0]) && (rest[0] != "$0" || !strings.HasPrefix(script, "#!"))
		}
	}
	return found
}

// split undoes a shell's quoting.
func split(quoted string) (words []string) {
	for word, err := range syntax.NewParser().WordsSeq(strings.NewReader(quoted)) {
		if err != nil {
			return nil
		}
		words = append(words, text(word))
	}
	return words
}

func texts(words []*syntax.Word) (all []string) {
	for _, word := range words {
		all = append(all, text(word))
	}
	return all
}

// text is a word without its quotes. A variable becomes $NAME, and any other expansion $?.
func text(word *syntax.Word) string {
	if word == nil {
		return ""
	}
	var out strings.Builder
	for _, part := range word.Parts {
		switch part := part.(type) {
		case *syntax.Lit:
			out.WriteString(strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\'`, `'`, `\$`, `$`, "\\`", "`").Replace(part.Value))
		case *syntax.SglQuoted:
			out.WriteString(part.Value)
		case *syntax.DblQuoted:
			out.WriteString(text(&syntax.Word{Parts: part.Parts}))
		case *syntax.ParamExp:
			out.WriteString("$" + part.Param.Value)
		default:
			out.WriteString("$?")
		}
	}
	return out.String()
}
