package apptainer

import (
	"os"
	"slices"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/wire"
)

const timeZone = "/etc/localtime"

var guestCommand = []string{backend.GuestPath, wire.GuestFlag, wire.OverDescriptor}

// Describe implements backend.Backend.
func (b *Backend) Describe(image backend.Image, spec backend.Spec) []string {
	spec.Image = b.expectedPath(image)
	return slices.Concat([]string{b.program}, b.arguments(spec, false), guestCommand)
}

// arguments translates spec, up to the command. A container that builds an image is root in a writable one.
func (b *Backend) arguments(spec backend.Spec, building bool) []string {
	unmounted := "hostfs,cwd,home"
	if _, err := os.Stat(timeZone); err != nil { // a minimal system has none, and the engine would stop
		unmounted += "," + timeZone
	}
	args := []string{
		"--quiet", "exec", "--containall", "--no-eval",
		"--no-init", // the guest is process 1
		"--no-mount", unmounted, "--home", spec.Home, "--pwd", "/",
		"--workdir", spec.Scratch, // else /tmp holds only 64 MiB
	}
	switch {
	case building && spec.User.UID != 0 && !b.version.isSingularity:
		args = append(args, "--writable", "--fakeroot", "--ignore-subuid", "--ignore-fakeroot-command")
	case building:
		args = append(args, "--writable", "--userns")
	case spec.User.UID == 0: // root could otherwise remount a read-only bind
		args = append(args, "--userns", "--no-privs")
	case len(spec.Overlays) > 0: // they are mounted in a user namespace, where a setuid engine has no rights
		args = append(args, "--userns")
	}
	if b.version.isSingularity && b.version.release >= 400 {
		args = append(args, "--no-oci")
	}
	if spec.Image != backend.HostImage && !building && b.lacksFUSE() {
		args = append(args, "--unsquash") // slow, but the engine would otherwise fail
	}
	args = append(args, "--hostname", backend.Hostname)
	if !spec.HostNetwork && !spec.NoNetworkNamespace {
		args = append(args, "--net", "--network", "none")
	}
	if !spec.HostNetwork {
		// Without a resolver of its own, Apptainer 1.5 mounts the directory of systemd's, which holds its socket.
		args = append(args, "--dns", "127.0.0.1")
	}
	args = append(args, b.gpuArguments(spec.GPU)...)
	for _, mount := range spec.Mounts {
		args = append(args, "--mount", mount.Option())
	}
	if spec.Image == backend.HostImage {
		spec.Image = hostRoot(spec)
	}
	return slices.Concat(args, spec.RawArgs, []string{spec.Image})
}

// toggle always says which, since the negative form overrides a site's "always use".
func toggle(option string, on bool) string {
	if on {
		return "--" + option
	}
	return "--no-" + option
}
