package merge

import (
	"bytes"
	"context"
	"io"
	"os/exec"

	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/hostgit"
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
	return hostgit.Run(cmd)
}

func (r Repository) command(ctx context.Context, args ...string) *exec.Cmd {
	git := hostgit.Repository{Programs: r.Programs, GitDir: r.GitDir, WorkTree: r.WorkTree}
	if r.index != "" {
		git = git.With("GIT_INDEX_FILE=" + r.index)
	}
	return git.Command(ctx, args...)
}

// git returns the output without its last newline.
func (r Repository) git(ctx context.Context, input io.Reader, args ...string) (string, error) {
	cmd := r.command(ctx, args...)
	cmd.Stdin = input
	return hostgit.Output(cmd)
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
	err := hostgit.Run(cmd)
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
