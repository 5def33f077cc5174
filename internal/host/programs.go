package host

import (
	"context"
	"io"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/agent-container/agent-container/internal/paths"
)

// SearchPaths are the variables through which a directory can supply code to a host program.
var SearchPaths = []string{"PATH", "LD_LIBRARY_PATH"}

// Programs finds and runs host programs, and never one that an agent could have written.
// It is the launcher's only way to start a process. The zero value finds nothing.
type Programs struct {
	env map[string]string
}

// Programs returns the way to run programs here, given the directories that an agent can write to.
func (f Facts) Programs(agentWritten []string) Programs {
	return Programs{env: f.Env}.Without(agentWritten)
}

// With adds variables for the programs.
func (p Programs) With(variables map[string]string) Programs {
	return Programs{env: merged(p.env, variables)}
}

func merged(lower, upper map[string]string) map[string]string {
	env := make(map[string]string, len(lower)+len(upper))
	maps.Copy(env, lower)
	maps.Copy(env, upper)
	return env
}

// Without drops from the search paths whatever lies in agentWritten, such as the project's .venv/bin.
func (p Programs) Without(agentWritten []string) Programs {
	env, seen := merged(p.env, nil), paths.Links{}
	for _, name := range SearchPaths {
		if env[name] == "" {
			continue
		}
		env[name] = strings.Join(slices.DeleteFunc(filepath.SplitList(env[name]), func(dir string) bool {
			resolved, links := seen.Trace(dir)
			return !filepath.IsAbs(dir) || slices.ContainsFunc(append(links, resolved), func(path string) bool { return paths.WithinAny(path, agentWritten) })
		}), ":")
	}
	return Programs{env: env}
}

// Find is exec.LookPath on the safe PATH. An absolute name is only checked.
func (p Programs) Find(name string) (string, error) {
	dirs := filepath.SplitList(p.env["PATH"])
	if filepath.IsAbs(name) {
		dirs = []string{"/"}
	}
	for _, dir := range dirs {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	return "", &exec.Error{Name: name, Err: exec.ErrNotFound}
}

// Command prepares a program, with the user's environment and the safe search paths.
func (p Programs) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	path, err := p.Find(name)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Err = p.Environ(), err
	return cmd
}

// Getenv returns a variable as host programs get it.
func (p Programs) Getenv(name string) string { return p.env[name] }

// Environ lists the variables that host programs get, sorted. It is never nil, which would mean this process's own.
func (p Programs) Environ() []string {
	variables := make([]string, 0, len(p.env))
	for _, name := range slices.Sorted(maps.Keys(p.env)) {
		variables = append(variables, name+"="+p.env[name])
	}
	return variables
}

// Watch runs argv if this process ends before it has called dismiss. A shell does the waiting, since it starts
// in a fraction of our own time. It has a session of its own, so neither a hang-up nor a signal to our group ends it.
func (p Programs) Watch(argv ...string) (dismiss func(), err error) {
	cmd := p.Command(context.Background(), "/bin/sh", append([]string{"-c", `read -r dismissed || exec "$@"`, "watchdog"}, argv...)...)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() {
		_, _ = io.WriteString(lifeline, "\n")
		go func() { _ = cmd.Wait() }()
	}, nil
}
