package docker

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/wire"
)

const (
	label   = "agent-container"
	shmSize = 2 << 30 // Docker's 64 MiB is too little for browsers and data loaders
)

func containerName(scratch string) string { return label + "-" + filepath.Base(scratch) }

// user is who to run as. Under a rootless daemon, root inside is the caller outside.
func (b *Backend) user(spec backend.Spec) host.User {
	if b.daemon.Rootless {
		return host.User{Name: spec.User.Name}
	}
	return spec.User
}

// etcFiles gives the user a name in any image, and keeps the host's search domains out.
func (b *Backend) etcFiles(spec backend.Spec) map[string]string {
	user := b.user(spec)
	files := map[string]string{
		"passwd": fmt.Sprintf("%s:x:%d:%d::%s:/bin/bash\nroot:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n", user.Name, user.UID, user.GID, spec.Home),
		"group":  fmt.Sprintf("%s:x:%d:\nroot:x:0:\nnogroup:x:65534:\n", user.Name, user.GID),
	}
	for _, group := range user.Groups {
		files["group"] += fmt.Sprintf("group%d:x:%d:%s\n", group, group, user.Name)
	}
	if !spec.HostNetwork && !spec.ChoosesNetwork() && (spec.NoNetworkNamespace || b.daemon.Podman) { // else the engine leaves it empty
		files["resolv.conf"] = "nameserver 127.0.0.1\n"
	}
	return files
}

// configure translates spec. A container that builds an image is root in a writable one.
func (b *Backend) configure(spec backend.Spec, building bool) (*container.Config, *container.HostConfig) {
	config := &container.Config{
		Image: spec.Image, User: "0:0", WorkingDir: "/", Hostname: backend.Hostname,
		Entrypoint: []string{backend.GuestPath}, Cmd: []string{wire.GuestFlag, wire.OverStdio},
		// StdinOnce is the lifeline: the guest reads EOF when the launcher dies.
		OpenStdin: true, StdinOnce: true, AttachStdin: true, AttachStdout: true, AttachStderr: true,
		Labels:      map[string]string{label: ""},
		Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
	}
	maps.Copy(config.Labels, spec.Labels)
	host := &container.HostConfig{
		NetworkMode: "host", ShmSize: shmSize, Init: new(false),
		LogConfig:   container.LogConfig{Type: "none"}, // the stream holds the user's variables
		SecurityOpt: b.securityOptions(),
		Tmpfs:       map[string]string{"/tmp": "exec,mode=1777", "/var/tmp": "exec,mode=1777"},
	}
	if !spec.HostNetwork && !spec.NoNetworkNamespace {
		// NetworkDisabled skips the daemon's network hook, which is half of a start.
		host.NetworkMode, config.NetworkDisabled = "none", true
	}
	if b.daemon.Podman { // it would set a systemd timer even for NONE
		config.Healthcheck = nil
	}
	if b.daemon.Remapped {
		host.UsernsMode = "host"
	}
	mounts := spec.Mounts
	for _, name := range slices.Sorted(maps.Keys(b.etcFiles(spec))) {
		target := "/etc/" + name
		if !building && !slices.ContainsFunc(mounts, func(m backend.Mount) bool { return target == m.Target }) {
			mounts = append(slices.Clip(mounts), backend.Mount{Source: filepath.Join(spec.Scratch, name), Target: target, ReadOnly: true})
		}
	}
	for _, m := range mounts {
		delete(host.Tmpfs, m.Target)
		if b.misreads(m) {
			host.Binds = append(host.Binds, m.Source+":"+m.Target+":"+m.Mode())
			continue
		}
		host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeBind, Source: m.Source, Target: m.Target, ReadOnly: m.ReadOnly})
	}
	if building {
		return config, host
	}
	user := b.user(spec)
	config.User = fmt.Sprintf("%d:%d", user.UID, user.GID)
	for _, group := range user.Groups {
		host.GroupAdd = append(host.GroupAdd, strconv.Itoa(group))
	}
	host.AutoRemove, host.ReadonlyRootfs, host.CapDrop = true, true, []string{"ALL"}
	if !spec.HostNetwork {
		// Only with this does the engine's filter allow the mediator's calls. No process gets the capability: the guest checks that.
		host.CapAdd = []string{"SYS_PTRACE"}
	}
	addGPU(spec.GPU, config, host)
	return config, host
}

// misreads reports whether the daemon would take part of a path for an option: Podman
// joins the fields of a mount with commas, and parses them again.
func (b *Backend) misreads(m backend.Mount) bool {
	return b.daemon.Podman && strings.ContainsAny(m.Source+m.Target, ",\"=\n")
}

func addGPU(gpu backend.GPU, config *container.Config, host *container.HostConfig) {
	if gpu.NVIDIA {
		// The chosen devices are renumbered inside, so the selection variables stay out.
		request := container.DeviceRequest{DeviceIDs: gpu.Devices, Capabilities: [][]string{{"gpu"}}}
		if len(gpu.Devices) == 0 {
			request.Count = -1
		}
		host.DeviceRequests = append(host.DeviceRequests, request)
	}
	if gpu.AMD {
		config.Env = gpu.Selection
		for _, device := range []string{"/dev/kfd", "/dev/dri"} {
			host.Devices = append(host.Devices, container.DeviceMapping{PathOnHost: device, PathInContainer: device, CgroupPermissions: "rw"})
		}
	}
}

// Describe implements backend.Backend.
func (b *Backend) Describe(image backend.Image, spec backend.Spec) []string {
	spec.Image = reference(image.Ref)
	if image.Script != "" {
		spec.Image = builtRepository + ":ID"
	}
	return append([]string{"docker", "run"}, b.arguments(spec)...)
}

// arguments spells what configure decided as arguments of docker run or docker create.
func (b *Backend) arguments(spec backend.Spec) []string {
	config, host := b.configure(spec, false)
	args := []string{
		"--rm", "--interactive", "--read-only", "--no-healthcheck", "--init=false",
		"--name", containerName(spec.Scratch), "--label", label, "--user", config.User, "--workdir", config.WorkingDir,
		"--log-driver", host.LogConfig.Type, "--shm-size", strconv.FormatInt(host.ShmSize, 10),
	}
	add := func(flag string, values ...string) {
		for _, value := range values {
			if value != "" {
				args = append(args, flag, value)
			}
		}
	}
	// Docker refuses two networks, and the user's is the one they asked for.
	if !spec.ChoosesNetwork() {
		add("--network", string(host.NetworkMode))
		add("--hostname", config.Hostname)
	}
	add("--userns", string(host.UsernsMode))
	add("--cap-drop", host.CapDrop...)
	add("--cap-add", host.CapAdd...)
	add("--security-opt", host.SecurityOpt...)
	add("--group-add", host.GroupAdd...)
	add("--env", config.Env...)
	for _, path := range slices.Sorted(maps.Keys(host.Tmpfs)) {
		add("--tmpfs", path+":"+host.Tmpfs[path])
	}
	for _, m := range host.Mounts {
		add("--mount", backend.Mount{Source: m.Source, Target: m.Target, ReadOnly: m.ReadOnly}.Option())
	}
	add("--volume", host.Binds...)
	for _, device := range host.Devices {
		add("--device", device.PathOnHost)
	}
	for _, request := range host.DeviceRequests {
		if request.Count < 0 {
			add("--gpus", "all")
		} else {
			add("--gpus", `"device=`+strings.Join(request.DeviceIDs, ",")+`"`)
		}
	}
	add("--entrypoint", config.Entrypoint...)
	return slices.Concat(args, spec.RawArgs, []string{config.Image}, config.Cmd)
}
