// Package hostgit asks the host's git the few questions that run no hook, filter or pager.
package hostgit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/agent-container/agent-container/internal/host"
)

// Git is the host's git. Where there is none, every answer is empty.
type Git struct {
	Programs host.Programs
	// CacheDir holds earlier answers, and Remember adds to them.
	CacheDir string
	Remember bool
	// Timeout bounds each question. Zero means 20 s.
	Timeout time.Duration
}

// Installed reports whether there is a git, for callers that must not trust an empty answer.
func (g Git) Installed() bool {
	_, err := g.Programs.Find("git")
	return err == nil
}

// Setting is one line of configuration.
type Setting struct {
	File, Key, Value string
}

// Included returns the file that an include names, or "".
func (s Setting) Included() string {
	if !strings.HasPrefix(s.Key, "include") || !strings.HasSuffix(s.Key, ".path") {
		return ""
	}
	return s.PathFrom(filepath.Dir(s.File))
}

// PathFrom reads the value as a path that starts in dir.
func (s Setting) PathFrom(dir string) string {
	if rest, inHome := strings.CutPrefix(s.Value, "~/"); inHome {
		return filepath.Join(os.Getenv("HOME"), rest)
	}
	if filepath.IsAbs(s.Value) {
		return filepath.Clean(s.Value)
	}
	return filepath.Join(dir, s.Value)
}

// Parse lists the settings in the text of one config file, following no include.
func (g Git) Parse(text string) ([]Setting, error) {
	output, err := g.run(invocation{input: text}, "config", "--list", "--null", "--show-origin", "--no-includes", "--file", "-")
	return parse(output), err
}

var pathKeys = []string{"core.hookspath", "core.fsmonitor", "core.excludesfile", "core.attributesfile"}

func parse(output string) (settings []Setting) {
	for pair := range slices.Chunk(strings.Split(output, "\x00"), 2) {
		if len(pair) == 2 {
			key, value, hasValue := strings.Cut(pair[1], "\n")
			if !hasValue {
				value = "true"
			} else if slices.Contains(pathKeys, key) {
				value = strings.TrimPrefix(value, ":(optional)") // the file may be missing now, and be made later
			}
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

// Head returns the commit that HEAD is at, or "" if there is none yet.
func (g Git) Head(gitDir string) (string, error) {
	output, err := g.run(invocation{gitDir: gitDir}, "rev-parse", "--quiet", "--verify", "HEAD")
	if !errors.Is(err, ErrTimeout) {
		err = nil
	}
	return strings.TrimSpace(output), err
}

// Branch returns the ref that HEAD names, or "" if it is detached.
func (g Git) Branch(gitDir string) string {
	output, _ := g.run(invocation{gitDir: gitDir}, "symbolic-ref", "--quiet", "HEAD")
	return strings.TrimSpace(output)
}

// ErrTimeout means that git gave no answer, which is not the same as an empty one.
var ErrTimeout = errors.New("git on this host did not answer")

type invocation struct{ gitDir, index, input string }

// command prepares git, in a process group of its own: Ctrl-C would leave its locks, and a timeout must also end what a wrapper script has started.
func command(ctx context.Context, programs host.Programs, gitDir string, args ...string) *exec.Cmd {
	cmd := programs.Command(ctx, "git", args...)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Setpgid: true}
	// Inherited variables could aim git at another repository.
	cmd.Env = slices.DeleteFunc(cmd.Env, func(variable string) bool {
		kept := []string{"GIT_CONFIG_", "GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_EXEC_PATH="}
		return strings.HasPrefix(variable, "GIT_") && !slices.ContainsFunc(kept, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
	if gitDir != "" {
		cmd.Env = append(cmd.Env, "GIT_DIR="+gitDir)
	}
	return cmd
}

func (g Git) run(in invocation, args ...string) (string, error) {
	timeout := cmp.Or(g.Timeout, 20*time.Second)
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	cmd := command(ctx, g.Programs, in.gitDir, args...)
	cmd.Stdin = strings.NewReader(in.input)
	if in.index != "" {
		cmd.Env = append(cmd.Env, "GIT_INDEX_FILE="+in.index)
	}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	type answer struct {
		output []byte
		err    error
	}
	// Output may never return: a child can keep the pipe, and a process on a dead mount cannot be killed.
	answered := make(chan answer, 1)
	go func() {
		output, err := cmd.Output()
		answered <- answer{output, err}
	}()
	var got answer
	select {
	case got = <-answered:
	case <-ctx.Done():
	}
	var exit *exec.ExitError
	switch {
	case ctx.Err() != nil:
		return "", fmt.Errorf("%w in %g s; check that `git status` works here, then try again", ErrTimeout, timeout.Seconds())
	case errors.Is(got.err, exec.ErrNotFound):
		return "", nil
	case errors.As(got.err, &exit) && len(exit.Stderr) > 0:
		return string(got.output), fmt.Errorf("%w: %s", got.err, bytes.TrimSpace(exit.Stderr))
	}
	return string(got.output), got.err
}
