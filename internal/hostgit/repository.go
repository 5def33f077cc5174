package hostgit

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
)

// Repository runs git's plumbing in one of the user's repositories, with their configuration and identity.
type Repository struct {
	Programs host.Programs
	// GitDir is absolute. Git starts in WorkTree, if there is one.
	GitDir, WorkTree string

	env []string
}

// quietSettings keep git from running hooks or a monitor, and from leaving a part of our index in the repository.
var quietSettings = []string{
	"core.hooksPath=" + os.DevNull, "core.fsmonitor=", "core.splitIndex=false", "core.sparseCheckout=false", "index.sparse=false",
	"hook.reference-transaction.enabled=false", "hook.post-index-change.enabled=false", // those that the config itself defines
	"core.bigFileThreshold=8m", "core.safecrlf=false",
}

// With adds variables, as NAME=VALUE.
func (r Repository) With(variables ...string) Repository {
	r.env = slices.Concat(r.env, variables)
	return r
}

// Command prepares git, for Run or Output.
func (r Repository) Command(ctx context.Context, args ...string) *exec.Cmd {
	var options []string
	for _, setting := range quietSettings {
		options = append(options, "-c", setting)
	}
	cmd := command(ctx, r.Programs, r.GitDir, append(options, args...)...)
	cmd.Env = append(cmd.Env, "GIT_NO_LAZY_FETCH=1")
	if r.WorkTree != "" {
		cmd.Env, cmd.Dir = append(cmd.Env, "GIT_WORK_TREE="+r.WorkTree), r.WorkTree
	}
	cmd.Env, cmd.WaitDelay = append(cmd.Env, r.env...), time.Second
	return cmd
}

// Run runs a Command, and puts its complaint in the error.
func Run(cmd *exec.Cmd) error {
	var stderr console.Tail
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("git %s: %w: %s", cmd.Args[1+2*len(quietSettings)], err, console.Text(stderr.String()))
	}
	return nil
}

// Output returns what a Command prints, without its last newline.
func Output(cmd *exec.Cmd) (string, error) {
	var out strings.Builder
	cmd.Stdout = &out
	err := Run(cmd)
	return strings.TrimSuffix(out.String(), "\n"), err
}
