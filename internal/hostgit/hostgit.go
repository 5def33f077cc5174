// Package hostgit asks the host's git the few questions that run no hook, filter or pager.
package hostgit

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// Git is the path of the host's git; if empty, every answer is empty.
type Git string

// Setting is one line of configuration.
type Setting struct {
	File, Key, Value string
}

// Settings lists the configuration that applies in gitDir or, if that is empty, outside any repository.
func (g Git) Settings(gitDir string) []Setting {
	output, err := g.run(invocation{gitDir: gitDir}, "config", "--list", "--null", "--show-origin")
	if err != nil && gitDir != "" {
		return g.Settings("")
	}
	return parse(output)
}

// Parse lists the settings in the text of one config file, following no include.
func (g Git) Parse(text string) ([]Setting, error) {
	output, err := g.run(invocation{input: text}, "config", "--list", "--null", "--show-origin", "--file", "-")
	return parse(output), err
}

func parse(output string) (settings []Setting) {
	for pair := range slices.Chunk(strings.Split(output, "\x00"), 2) {
		if len(pair) == 2 {
			key, value, _ := strings.Cut(pair[1], "\n")
			settings = append(settings, Setting{File: strings.TrimPrefix(pair[0], "file:"), Key: key, Value: value})
		}
	}
	return settings
}

// Last returns the value of key that takes effect.
func Last(settings []Setting, key string) (value string) {
	for _, setting := range settings {
		if setting.Key == key {
			value = setting.Value
		}
	}
	return value
}

// Gitlinks lists the submodule paths in an index file, or in the repository's own if that is
// empty. Host git runs in each of them during `git status`.
func (g Git) Gitlinks(gitDir, index string) []string { return g.indexed(gitDir, index, "160000 ") }

// Tracked lists the regular files in the index.
func (g Git) Tracked(gitDir string) []string { return g.indexed(gitDir, "", "100") }

func (g Git) indexed(gitDir, index, mode string) (paths []string) {
	output, _ := g.run(invocation{gitDir: gitDir, index: index}, "-c", "core.fsmonitor=", "ls-files", "--stage", "-z")
	for entry := range strings.SplitSeq(output, "\x00") {
		if _, path, _ := strings.Cut(entry, "\t"); strings.HasPrefix(entry, mode) {
			paths = append(paths, path)
		}
	}
	return paths
}

type invocation struct{ gitDir, index, input string }

func (g Git) run(in invocation, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, string(g), args...)
	cmd.Dir, cmd.Stdin = "/", strings.NewReader(in.input)
	// Inherited variables could aim git at another repository.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "GIT_") && !strings.HasPrefix(variable, "GIT_CONFIG_")
	})
	if in.gitDir != "" {
		cmd.Env = append(cmd.Env, "GIT_DIR="+in.gitDir)
	}
	if in.index != "" {
		cmd.Env = append(cmd.Env, "GIT_INDEX_FILE="+in.index)
	}
	output, err := cmd.Output()
	return string(output), err
}
