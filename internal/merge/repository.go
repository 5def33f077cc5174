package merge

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
)

// Repository is the user's own repository.
type Repository struct {
	Programs host.Programs
	// GitDir and WorkTree are absolute. The work tree is only read, for its attributes.
	GitDir, WorkTree string
	// Prefix is the workspace's path in the work tree, or empty.
	Prefix string

	index string
}

// Blob writes the object that has an id, which may be abbreviated. No filter runs.
func (r Repository) Blob(ctx context.Context, id string, w io.Writer) error {
	cmd := r.command(ctx, "cat-file", "blob", id+"^{blob}")
	cmd.Stdout = w
	return run(cmd)
}

// settings keep git from running hooks or a monitor, and from leaving a part of our index in the repository.
var settings = []string{"core.hooksPath=" + os.DevNull, "core.fsmonitor=", "core.splitIndex=false", "core.sparseCheckout=false", "index.sparse=false", "core.bigFileThreshold=8m", "core.safecrlf=false"}

// command runs git with the user's configuration and identity, but no variable that could aim it elsewhere.
func (r Repository) command(ctx context.Context, args ...string) *exec.Cmd {
	var options []string
	for _, setting := range settings {
		options = append(options, "-c", setting)
	}
	cmd := r.Programs.Command(ctx, "git", append(options, args...)...)
	cmd.Env = slices.DeleteFunc(cmd.Env, func(variable string) bool {
		kept := []string{"GIT_CONFIG_", "GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_EXEC_PATH="}
		return strings.HasPrefix(variable, "GIT_") && !slices.ContainsFunc(kept, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
	})
	cmd.Env = append(cmd.Env, "GIT_DIR="+r.GitDir, "GIT_WORK_TREE="+r.WorkTree, "GIT_NO_LAZY_FETCH=1")
	if r.index != "" {
		cmd.Env = append(cmd.Env, "GIT_INDEX_FILE="+r.index)
	}
	cmd.Dir = r.WorkTree
	return cmd
}

// git returns the output without its last newline.
func (r Repository) git(ctx context.Context, input io.Reader, args ...string) (string, error) {
	cmd := r.command(ctx, args...)
	cmd.Stdin = input
	return output(cmd)
}

func output(cmd *exec.Cmd) (string, error) {
	var out strings.Builder
	cmd.Stdout = &out
	err := run(cmd)
	return strings.TrimSuffix(out.String(), "\n"), err
}

func run(cmd *exec.Cmd) error {
	var stderr console.Tail
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("git %s: %w: %s", cmd.Args[1+2*len(settings)], err, console.Text(stderr.String()))
	}
	return nil
}

// stream runs git with the input that write makes, and calls read for each record of its output.
func (r Repository) stream(ctx context.Context, write func(io.Writer) error, end byte, read func(string), args ...string) error {
	cmd := r.command(ctx, args...)
	input, feed := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(feed)
		_ = feed.Close()
		written <- err
	}()
	cmd.Stdin, cmd.Stdout = input, &records{end: end, read: read}
	err := run(cmd)
	_ = input.Close()
	if writeErr := <-written; writeErr != nil && writeErr != io.ErrClosedPipe { //nolint:errorlint // the pipe's own error is not wrapped
		return writeErr
	}
	return err
}

// records splits what is written to it.
type records struct {
	end     byte
	read    func(string)
	partial []byte
}

func (r *records) Write(data []byte) (int, error) {
	for rest, whole := data, true; whole; {
		var record []byte
		record, rest, whole = bytes.Cut(rest, []byte{r.end})
		if r.partial = append(r.partial, record...); whole {
			r.read(string(r.partial))
			r.partial = r.partial[:0]
		}
	}
	return len(data), nil
}
