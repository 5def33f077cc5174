// Package docker runs sandboxes through the Docker API, which Podman also serves.
package docker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/docker/docker/client"
	"github.com/opencontainers/go-digest"
	"github.com/tidwall/gjson"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/paths"
)

// traits are what a daemon says of itself that changes how a container is set up.
type traits struct {
	Version                          string
	Podman, Rootless, Remapped, Snap bool
}

// Backend is a Docker daemon on this host.
type Backend struct {
	options backend.Options
	api     *client.Client
	socket  string
	daemon  traits
	// entrypoints has that of each image that was looked at, by its ID.
	entrypoints sync.Map
}

// Assume describes a usual daemon, for a host where none answers.
func Assume(options backend.Options) backend.Describer { return &Backend{options: options} }

// Open connects to the daemon.
func Open(ctx context.Context, options backend.Options) (backend.Backend, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	address, err := endpoint()
	if err != nil {
		return nil, err
	}
	socket, local := strings.CutPrefix(address, "unix://")
	if !local {
		return nil, fmt.Errorf("the daemon at %s is not on a local socket, so it may not see your files; choose a local context", address)
	}
	api, err := client.NewClientWithOpts(client.WithHost(address), client.WithVersionFromEnv())
	if err != nil {
		return nil, err
	}
	ping, err := api.Ping(ctx)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("you may not use %s; join the docker group, or set up rootless Docker", socket)
	case err != nil:
		return nil, fmt.Errorf("no daemon answers at %s; install or start Docker (on macOS: colima start), or set DOCKER_HOST", socket)
	}
	api.NegotiateAPIVersionPing(ping)
	b := &Backend{options: options, api: api, socket: socket}
	encoded, err := options.Recall(socket, "daemon", func() (string, error) { return askTraits(ctx, api) })
	if err != nil {
		return nil, err
	}
	return b, json.Unmarshal([]byte(encoded), &b.daemon)
}

func askTraits(ctx context.Context, api *client.Client) (encoded string, err error) {
	info, err := api.Info(ctx)
	if err != nil {
		return "", err
	}
	version, err := api.ServerVersion(ctx)
	if err != nil {
		return "", err
	}
	rootless := slices.Contains(info.SecurityOptions, "name=rootless")
	content, err := json.Marshal(traits{
		Version: info.ServerVersion, Rootless: rootless, Remapped: !rootless && slices.Contains(info.SecurityOptions, "name=userns"),
		Podman: len(version.Components) > 0 && strings.Contains(version.Components[0].Name, "Podman"),
		Snap:   paths.Within(info.DockerRootDir, "/var/snap") || strings.HasPrefix(info.OperatingSystem, "Ubuntu Core"),
	})
	return string(content), err
}

func (b *Backend) String() string {
	about := "version " + b.daemon.Version
	if b.daemon.Podman {
		about += ", Podman"
	}
	if b.daemon.Rootless {
		about += ", rootless"
	}
	if b.daemon.Remapped {
		about += ", userns-remap"
	}
	if b.daemon.Snap {
		about += ", from Snap"
	}
	return about
}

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
