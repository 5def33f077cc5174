package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/agent-container/agent-container/backend"
)

// Start implements backend.Backend.
func (b *Backend) Start(ctx context.Context, spec backend.Spec) (backend.Container, error) {
	return b.start(ctx, spec, false)
}

func (b *Backend) start(ctx context.Context, spec backend.Spec, building bool) (backend.Container, error) {
	for _, mount := range spec.Mounts {
		if b.misreads(mount) && strings.Contains(mount.Source+mount.Target, ":") {
			return nil, fmt.Errorf("with Podman, a path cannot hold both a colon and a comma, quote or equals sign; rename %q", mount.Source)
		}
	}
	for name, content := range b.etcFiles(spec) {
		if err := os.WriteFile(filepath.Join(spec.Scratch, name), []byte(content), 0o644); err != nil {
			return nil, err
		}
	}
	running := &runningContainer{backend: b, name: containerName(spec.Scratch), ended: make(chan struct{})}
	err := b.create(ctx, spec, building)
	if err == nil {
		err = running.attach(ctx)
	}
	if err != nil {
		b.remove(running.name)
		if strings.Contains(err.Error(), "bind source path does not exist") {
			err = fmt.Errorf("%w; the daemon cannot see that path, so share it with Docker's virtual machine (colima start --mount DIR:w), or move it under your home", err)
		}
		return nil, err
	}
	running.finding.Go(func() { running.findFirstProcess(ctx) })
	return running, nil
}

func (b *Backend) create(ctx context.Context, spec backend.Spec, building bool) error {
	volumes, err := overlayVolumes(spec)
	if err != nil {
		return err
	}
	entrypoint := b.entrypoint(ctx, spec.Image)
	if len(spec.RawArgs) == 0 {
		config, host := b.configure(spec, building)
		config.Env = slices.Concat(config.Env, entrypoint)
		host.Mounts = append(host.Mounts, volumes...)
		_, err := b.api.ContainerCreate(ctx, config, host, nil, nil, containerName(spec.Scratch))
		return err
	}
	for _, variable := range entrypoint {
		spec.RawArgs = append([]string{"--env", variable}, spec.RawArgs...)
	}
	// Only the CLI knows what its options mean. From the user's own config it would add their proxies, passwords and all.
	cmd := b.options.Programs.Command(ctx, "docker", append([]string{"--config", spec.Scratch, "--host", "unix://" + b.socket, "create"}, b.arguments(spec)...)...)
	cmd.Dir = "/"
	output, err := cmd.CombinedOutput()
	if errors.Is(err, exec.ErrNotFound) {
		return errors.New("raw engine options need the docker command; install it, or drop docker_args")
	} else if err != nil {
		return fmt.Errorf("docker create: %s\ncheck the options given by --engine-arg or docker_args", strings.TrimSpace(string(output)))
	}
	return nil
}

// Remove implements backend.Backend.
func (b *Backend) Remove(ctx context.Context, scratch string) error {
	b.remove(containerName(scratch)) // fails if the daemon is removing it already
	return b.awaitStop(ctx, containerName(scratch))
}

func (b *Backend) remove(name string) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_ = b.api.ContainerRemove(ctx, name, container.RemoveOptions{Force: true, RemoveVolumes: true})
}

// awaitStop returns once the daemon knows of no running container of that name.
func (b *Backend) awaitStop(ctx context.Context, name string) error {
	stopped, failed := b.api.ContainerWait(ctx, name, container.WaitConditionNotRunning)
	select {
	case <-stopped:
		return nil
	case err := <-failed:
		if _, lookup := b.api.ContainerInspect(ctx, name); errdefs.IsNotFound(lookup) {
			return nil
		}
		return err
	}
}

type runningContainer struct {
	*io.PipeReader
	backend  *Backend
	name     string
	attached types.HijackedResponse
	ended    chan struct{}
	stderr   strings.Builder // ours once ended is closed
	first    backend.FirstProcess
	finding  sync.WaitGroup
}

// findFirstProcess checks the daemon's answer, which is about another process if the daemon is in a virtual machine or PID namespace.
func (c *runningContainer) findFirstProcess(ctx context.Context) {
	found, err := c.backend.api.ContainerInspect(ctx, c.name)
	if err != nil || found.State == nil {
		return
	}
	c.first.Watch(found.State.Pid, func() bool {
		groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", found.State.Pid))
		return strings.Contains(string(groups), found.ID)
	})
}

func (c *runningContainer) Wait(ctx context.Context) error {
	c.finding.Wait()
	if c.first.Wait(ctx) {
		return nil
	}
	return c.backend.awaitStop(ctx, c.name)
}

func (c *runningContainer) attach(ctx context.Context) (err error) {
	api := c.backend.api
	c.attached, err = api.ContainerAttach(ctx, c.name, container.AttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil { // Podman sets a container up on attach, and gives the reason for a failure only on start
		return cmp.Or(api.ContainerStart(ctx, c.name, container.StartOptions{}), err)
	}
	var stdout *io.PipeWriter
	c.PipeReader, stdout = io.Pipe()
	go func() {
		defer close(c.ended)
		_, err := stdcopy.StdCopy(stdout, &c.stderr, c.attached.Reader)
		_ = stdout.CloseWithError(err)
	}()
	if err = api.ContainerStart(ctx, c.name, container.StartOptions{}); err != nil {
		_ = c.Close()
	}
	return err
}

func (c *runningContainer) Write(data []byte) (int, error) { return c.attached.Conn.Write(data) }

func (c *runningContainer) Close() error {
	c.attached.Close()
	return c.PipeReader.Close()
}

func (c *runningContainer) Abort() string {
	_ = c.Close()
	c.backend.remove(c.name)
	<-c.ended
	return strings.TrimSpace(c.stderr.String())
}
