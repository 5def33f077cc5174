package dockerfile

import (
	"encoding/json"
	"errors"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/agent-container/agent-container/internal/textfile"
)

// sources lists the patterns that a Dockerfile takes from its context. One that it misses makes the build fail, and leaks nothing.
func sources(text string) (found []string) {
	text = regexp.MustCompile(`(?m)^[ \t]*(#.*)?\n`).ReplaceAllString(textfile.Unix(text), "")
	for line := range strings.Lines(regexp.MustCompile(`\\[ \t]*\n`).ReplaceAllString(text, "")) {
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		end := 1
		for end < len(words) && strings.HasPrefix(words[end], "--") {
			end++
		}
		flags, operands := words[1:end], words[end:]
		switch strings.ToUpper(words[0]) {
		case "RUN":
			found = append(found, boundSources(flags)...)
		case "COPY", "ADD":
			var listed []string
			if _, list, isList := strings.Cut(line, "["); isList && json.Unmarshal([]byte("["+list), &listed) == nil {
				operands = listed
			}
			if len(operands) > 1 && !slices.ContainsFunc(flags, func(flag string) bool { return strings.HasPrefix(flag, "--from=") }) {
				found = append(found, operands[:len(operands)-1]...)
			}
		}
	}
	variable := regexp.MustCompile(`\$(\w+|\{[^}]*\})`)
	for i, source := range found {
		found[i] = variable.ReplaceAllString(strings.Trim(source, `"'`), "*")
	}
	return found
}

// boundSources reads RUN's --mount flags, which bind the whole context unless they say otherwise.
func boundSources(flags []string) (found []string) {
	for _, flag := range flags {
		options, isMount := strings.CutPrefix(flag, "--mount=")
		mount := map[string]string{"type": "bind"}
		for option := range strings.SplitSeq(options, ",") {
			key, value, _ := strings.Cut(option, "=")
			mount[key] = value
		}
		if isMount && mount["type"] == "bind" && mount["from"] == "" {
			found = append(found, path.Join(".", mount["source"], mount["src"]))
		}
	}
	return found
}

// ignoreRules are the lines of a .dockerignore.
type ignoreRules []ignoreRule

type ignoreRule struct {
	pattern     string
	isException bool
}

// readIgnore prefers the Dockerfile's own ignore file, as Docker does.
func readIgnore(dir, dockerfile string) (rules ignoreRules, err error) {
	text, err := textfile.ReadIn(dir, dockerfile+".dockerignore", textfile.MiB)
	if errors.Is(err, fs.ErrNotExist) {
		text, err = textfile.ReadIn(dir, ".dockerignore", textfile.MiB)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for line := range strings.Lines(textfile.Unix(text)) {
		if pattern, isException := strings.CutPrefix(strings.TrimSpace(line), "!"); pattern != "" && line[0] != '#' {
			pattern = strings.NewReplacer("{", `\{`, "}", `\}`).Replace(strings.TrimSpace(pattern))
			if pattern, isSuffix := strings.CutPrefix(path.Clean("/" + pattern)[1:], "**"); isSuffix && !strings.HasPrefix(pattern, "/") {
				rules = append(rules, ignoreRule{"**/*" + pattern, isException}) // to Docker, **.key matches at any depth
				continue
			}
			rules = append(rules, ignoreRule{path.Clean("/" + pattern)[1:], isException})
		}
	}
	return rules, err
}

// excludes goes by the last rule that matches name or a directory above it.
func (r ignoreRules) excludes(name string) bool {
	for _, rule := range slices.Backward(r) {
		for dir := name; dir != "."; dir = path.Dir(dir) {
			if matched, _ := doublestar.Match(rule.pattern, dir); matched {
				return !rule.isException
			}
		}
	}
	return false
}

func (r ignoreRules) hasExceptions() bool {
	return slices.ContainsFunc(r, func(rule ignoreRule) bool { return rule.isException })
}
