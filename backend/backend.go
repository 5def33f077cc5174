// Package backend is the boundary between a planned sandbox and an engine.
// Every safety rule is decided before it; a backend only translates.
package backend

import (
	"context"
	"encoding/csv"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/dockerfile"
	"github.com/agent-container/agent-container/internal/host"
)

// Backend is a container engine that is known to work. Its methods can be called in any order.
type Backend interface {
	Describer
	// String names the engine's version, for people.
	String() string
	// Prepare makes an image ready, and returns the value for Spec.Image.
	Prepare(ctx context.Context, image Image) (string, error)
	// Start runs the guest in a new container.
	Start(ctx context.Context, spec Spec) (Container, error)
	// Remove ends the container that a killed launcher started with this Spec.Scratch, and returns once it is gone.
	Remove(ctx context.Context, scratch string) error
}

// Describer is the part of a Backend that needs no engine.
type Describer interface {
	// Describe returns the command that Start amounts to.
	Describe(image Image, spec Spec) []string
}

// Container is the stream to a guest. Closing it makes the guest end the container.
type Container interface {
	io.ReadWriteCloser
	// Wait returns once no process of the container is left. It asks the kernel or the engine, never the guest.
	Wait(ctx context.Context) error
	// Abort ends the container by force, and returns what the engine had to say.
	Abort() string
}

// Options is what a backend gets from the launcher.
type Options struct {
	Cache   cache.Cache
	Console console.Console
	// Host is this machine, and Programs the only way to run anything on it.
	Host     host.Facts
	Programs host.Programs
	// Remember lets a backend keep what it learns about its engine in Host.Local.
	Remember bool
}

// HostImage is an empty root, into which the plan mounts the host's own programs.
const HostImage = "host"

// Hostname is that of every sandbox, since agents tie saved keys to it.
const Hostname = "sandbox"

// GuestPath is where every Spec mounts the guest.
const GuestPath = "/.agent-container/guest"

// Image is an image to prepare.
type Image struct {
	Ref string
	// Dockerfile, if Ref names one, is what to build.
	Dockerfile *dockerfile.Build
	// Script, if not empty, is run once as root on top of Ref.
	Script string
	Update bool
	// CachedOnly returns ErrNotCached rather than fetching or building.
	CachedOnly bool
	// Run calls start and runs script in the container. With no script it checks that the guest answers.
	Run func(ctx context.Context, start Starter, script string) error
}

// Starter is Start for an image that is still being prepared.
type Starter func(ctx context.Context, spec Spec) (Container, error)

// ErrNotCached is the answer to Image.CachedOnly.
var ErrNotCached = errors.New("the image is not prepared")

// ErrImageHangs means that the image was mounted but its filesystem does not answer.
var ErrImageHangs = errors.New("the image's filesystem does not answer: squashfuse hangs like this with libfuse 3.18; " +
	"install an Apptainer built on another (with conda: fuse-overlayfs=1.15), or use --image host, which needs no FUSE")

// Spec is one sandbox, in terms of no engine.
type Spec struct {
	Image string
	// Scratch is a private, empty directory, removed after the run. Its name is unique.
	Scratch string
	Mounts  []Mount // parents before children
	// Overlays appear in every mount that shows their Dir. Start fails where they cannot be had.
	Overlays []Overlay
	Home     string
	User     host.User
	// HostNetwork shares the host's network. NoNetworkNamespace only leaves out the namespace, for the guest's filter to replace.
	HostNetwork, NoNetworkNamespace bool
	GPU                             GPU
	RawArgs                         []string
	// Labels describe the container, where the engine lists containers.
	Labels map[string]string
}

// Mount shows a host path inside.
type Mount struct {
	Source   string `json:"source"`
	Target   string `json:"target"`
	ReadOnly bool   `json:"read_only"`
	Reason   string `json:"reason"`
}

// Mode is ro or rw.
func (m Mount) Mode() string {
	if m.ReadOnly {
		return "ro"
	}
	return "rw"
}

// Option renders the mount as the value of --mount, which both engines read as CSV.
func (m Mount) Option() string {
	fields := []string{"type=bind", "src=" + m.Source, "dst=" + m.Target}
	if m.ReadOnly {
		fields = append(fields, "ro")
	}
	var line strings.Builder
	_ = csv.NewWriter(&line).WriteAll([][]string{fields})
	return strings.TrimSuffix(line.String(), "\n")
}

// Overlay shows Lower at the host path Dir, and keeps every write in Upper.
type Overlay struct{ Dir, Lower, Upper, Work string }

// Options are for the kernel's overlay filesystem. With userxattr, Upper can be read without root.
func (o Overlay) Options() string {
	return "lowerdir=" + o.Lower + ",upperdir=" + o.Upper + ",workdir=" + o.Work + ",userxattr,index=off"
}

// GPU is the accelerators to pass in.
type GPU struct {
	NVIDIA, AMD bool
	// Devices names the chosen ones as the host counts them; none means all.
	Devices []string
	// Selection is the variables that choose among the devices this process can see.
	Selection []string
}

// HostRootLinks returns the links that the root of HostImage has, such as bin -> usr/bin.
func HostRootLinks() map[string]string {
	links := map[string]string{}
	for _, name := range HostProgramDirs {
		if target, err := os.Readlink(name); err == nil {
			links[name[1:]] = target
		}
	}
	return links
}

// HostProgramDirs hold the host's programs. Most are links on current systems.
var HostProgramDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"}
