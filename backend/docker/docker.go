// Package docker runs sandboxes through the Docker API, which Podman also serves.
package docker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/docker/docker/client"
	"github.com/opencontainers/go-digest"
	"github.com/tidwall/gjson"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/paths"
)

// Words in the answer of Probe that change how a container is set up.
const (
	rootless = "rootless"
	remapped = "userns-remap"
	podman   = "Podman"
)

// Backend is a Docker daemon on this host.
type Backend struct {
	options backend.Options
	api     *client.Client
	socket  string
	about   string
}

// New returns the backend. It contacts nothing.
func New(options backend.Options) backend.Backend { return &Backend{options: options} }

// Probe implements backend.Backend.
func (b *Backend) Probe(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	host, err := endpoint()
	if err != nil {
		return "", err
	}
	var local bool
	if b.socket, local = strings.CutPrefix(host, "unix://"); !local {
		return "", fmt.Errorf("the daemon at %s is not on a local socket, so it may not see your files; choose a local context", host)
	}
	if b.api, err = client.NewClientWithOpts(client.WithHost(host), client.WithVersionFromEnv()); err != nil {
		return "", err
	}
	ping, err := b.api.Ping(ctx)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return "", fmt.Errorf("you may not use %s; join the docker group, or set up rootless Docker", b.socket)
	case err != nil:
		return "", fmt.Errorf("no daemon answers at %s; install or start Docker (on macOS: colima start), or set DOCKER_HOST", b.socket)
	}
	b.api.NegotiateAPIVersionPing(ping)
	b.about, err = b.options.Recall(b.socket, "version", func() (string, error) { return b.describeDaemon(ctx) })
	return b.about, err
}

func (b *Backend) describeDaemon(ctx context.Context) (string, error) {
	info, err := b.api.Info(ctx)
	if err != nil {
		return "", err
	}
	about := "version " + info.ServerVersion
	if version, err := b.api.ServerVersion(ctx); err == nil && len(version.Components) > 0 && strings.Contains(version.Components[0].Name, podman) {
		about += ", " + podman
	}
	if slices.Contains(info.SecurityOptions, "name=rootless") {
		about += ", " + rootless
	} else if slices.Contains(info.SecurityOptions, "name=userns") {
		about += ", " + remapped
	}
	return about, nil
}

func (b *Backend) is(trait string) bool { return strings.Contains(b.about, trait) }

// endpoint finds the daemon as the docker CLI does, and then tries the other usual sockets.
func endpoint() (string, error) {
	if host := os.Getenv("DOCKER_HOST"); host != "" {
		return host, nil
	}
	configDir := os.Getenv("DOCKER_CONFIG")
	if configDir == "" {
		configDir = filepath.Join(os.Getenv("HOME"), ".docker")
	}
	name := os.Getenv("DOCKER_CONTEXT")
	if name == "" {
		config, _ := os.ReadFile(filepath.Join(configDir, "config.json"))
		name = gjson.GetBytes(config, "currentContext").String()
	}
	if name != "" && name != "default" {
		meta, _ := os.ReadFile(filepath.Join(configDir, "contexts", "meta", digest.FromString(name).Encoded(), "meta.json"))
		if host := gjson.GetBytes(meta, "Endpoints.docker.Host").String(); host != "" {
			return host, nil
		}
		return "", fmt.Errorf("there is no Docker context %q; pick one from `docker context ls`", name)
	}
	sockets := usualSockets()
	return "unix://" + sockets[max(0, slices.IndexFunc(sockets, paths.Exists))], nil
}

func usualSockets() []string {
	sockets := []string{"/var/run/docker.sock"}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		sockets = append(sockets, filepath.Join(dir, "docker.sock"), filepath.Join(dir, "podman", "podman.sock"))
	}
	if runtime.GOOS == "darwin" {
		sockets = append(sockets, filepath.Join(os.Getenv("HOME"), ".colima", "default", "docker.sock"))
	}
	return append(sockets, "/run/podman/podman.sock")
}

// Sockets lists where a daemon may listen. Whoever reaches one controls the host.
func Sockets() []string {
	sockets := append(usualSockets(), "/run/containerd/containerd.sock")
	if host, _ := endpoint(); strings.HasPrefix(host, "unix://") {
		sockets = append(sockets, strings.TrimPrefix(host, "unix://"))
	}
	return sockets
}
