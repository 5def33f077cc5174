package docker

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/dockerfile"
)

const dockerfileRepository = "agent-container/dockerfile"

// buildDockerfile uses the docker command, which knows the user's logins and proxies, and how to talk to BuildKit.
func (b *Backend) buildDockerfile(ctx context.Context, tag string, wanted backend.Image) error {
	build := wanted.Dockerfile
	if _, err := b.options.Programs.Find("docker"); err != nil {
		return fmt.Errorf("building %s needs the docker command; install it, or build the image yourself and give --image its name", build.Path)
	}
	b.options.Console.Say("building %s; this is done again when it, or a file that it copies, changes", build.Path)
	building := b.options.Console.Activity("building")
	defer building.Close()
	archive, err := os.CreateTemp(b.options.Host.Local, "context-")
	if err != nil {
		return err
	}
	defer archive.Close()
	if err := cmp.Or(os.Remove(archive.Name()), build.WriteArchive(archive)); err != nil {
		return fmt.Errorf("cannot build %s: %w", build.Path, err)
	}
	attempts := [][]string{nil}
	if wanted.Update { // --pull fails for a base that no registry has
		attempts = [][]string{{"--no-cache", "--pull"}, {"--no-cache"}}
	}
	for _, options := range attempts {
		var said console.Tail
		if _, err := archive.Seek(0, io.SeekStart); err != nil {
			return err
		}
		// The default builder is this daemon's own, so the image lands there.
		cmd := b.options.Programs.With(map[string]string{"DOCKER_HOST": "unix://" + b.socket, "DOCKER_CONTEXT": "", "BUILDX_BUILDER": "default"}).
			Command(ctx, "docker", append([]string{"build", "--force-rm", "--tag", tag, "--file", dockerfile.Name, "-"}, options...)...)
		output := io.MultiWriter(&said, building)
		cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = "/", archive, output, output, time.Second
		if cmd.Run() == nil {
			return nil
		}
		err = fmt.Errorf("cannot build %s:\n%s\ncorrect the Dockerfile; the build gets only the files that it names, and never .git", build.Path, said.String())
	}
	return cmp.Or(context.Cause(ctx), err)
}
