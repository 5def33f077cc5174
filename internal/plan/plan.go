// Package plan decides everything about a sandbox, and every safety rule once, in
// terms of no engine. It reads the host, and creates nothing of the sandbox.
package plan

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/homes"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/privategit"
	"github.com/agent-container/agent-container/internal/scan"
	"github.com/agent-container/agent-container/vendors"
)

// Where the launcher's own things are inside.
const (
	insideRoot  = "/.agent-container"
	InsideAgent = insideRoot + "/agent"
	insideFiles = insideRoot + "/run"
	insideLocal = insideRoot + "/local"
	insideGit   = insideRoot + "/git"
)

// Sources that exist only once the run is prepared. No real source is relative.
const (
	guestSource = "@guest"
	agentSource = "@agent"
	filesSource = "@files"
	gitSource   = "@git"
)

// Request is what to plan.
type Request struct {
	Config  *config.Config
	Catalog vendors.Catalog
	Agent   *vendors.Agent // nil for a sandbox with none
	Host    host.Facts
	Task    Task
	// Copy, if set, stands in for the workspace, and every other directory is read-only.
	Copy Copy
	// Found are the repositories that a walk has found, beyond those of earlier runs.
	Found []string
	// Unapproved keeps planning from reading the files that the config names.
	Unapproved bool
	// Remember lets planning keep git's answers in Host.Local, and the targets of hidden links. It writes nothing else.
	Remember bool
	// Elsewhere means that another node will run the plan, so this one's hardware says nothing.
	Elsewhere bool
}

// Plan is a sandbox, and what runs in it.
type Plan struct {
	Mounts []backend.Mount // parents before children
	// Files are generated for the run. A name that ends in a slash is a directory.
	Files map[string]string
	// Dirs are private host directories to create, and Seeds are first-run answers.
	Dirs        []string
	Seeds       []Seed
	MountPoints []MountPoint
	// Setup is what the home still needs before the run.
	Setup []Step

	Home, Workdir string // inside
	Workspace     string // the host directory that holds Workdir
	User          host.User
	GPU           backend.GPU

	Network   config.NetworkMode
	Policy    gateway.Policy
	Listeners []Listener
	Publish   []config.Ports

	Git hostgit.Git
	// GitDir and GitTop locate the workspace's repository, if it has one.
	GitDir, GitTop string
	// Repositories are those of which the agent gets its own.
	Repositories []privategit.Repository
	Checks       audit.Rules
	Hidden       Hidden
	// Scanned are the directories to walk before and after the command.
	Scanned []scan.Root
	// Searched are walked before it only, for repositories to hide.
	Searched []scan.Root
	Nested   Nested

	// CopySource is set if the request has a Copy.
	CopySource CopySource

	// Secrets are the values inside that must not be stored, by the name of their variable.
	Secrets map[string]string

	// Notes are for the user, before the run.
	Notes []string
	// Details are further rows of a dry run.
	Details []Detail
	// Writable is false if the agent can change none of the user's directories.
	Writable bool
	// UsesLogin is set if the agent will use the login in its home rather than a key.
	UsesLogin bool
	// Login is nil unless the home shares one with other projects. MayRefresh is set if the command is the agent, using it.
	Login      *homes.Login
	MayRefresh bool
	// Endpoint is the URL of the API that the agent will send its prompts to, or empty if that is not known. It holds no secret.
	Endpoint string
	// SignInHint, if the agent has neither a login nor a key, says how to give it one.
	SignInHint string
	// Stop, if set, is why the plan may be shown but not run.
	Stop error
	// NeedsTerminal is set if the agent was asked for a mode that has no use without one.
	NeedsTerminal bool

	command     command
	linkTargets []config.LinkTarget
}

// Detail is one fact about a plan. It holds no secret.
type Detail struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// Seed is a first-run file in a directory that the agent can write to.
type Seed struct{ Root, Name, Content string }

// Step prepares the home, in a sandbox of its own: it may edit files that the run mounts read-only.
type Step struct {
	Name string
	Argv []string
	Done Seed // written once it has succeeded
}

// MountPoint is a mount point inside another mount.
type MountPoint struct {
	Root, Name string
	IsDir      bool
	// Keep leaves it after the run: removing it would unmount it in other runs that share the home.
	Keep bool
	// MustExist is set where the enclosing mount is read-only.
	MustExist bool
}

// Listener is a port inside that leads to the launcher: the proxy, unless another field is set.
type Listener struct {
	Port     uint16 // 0 takes a free one
	HostPort uint16
	Broker   *gateway.Broker
	// Service, if set, makes it a Unix socket at wire.ServicePath, which the launcher serves itself.
	Service string
}

// Prepared is where the launcher has put what the plan refers to.
type Prepared struct {
	Image, Guest, Agent, Scratch string
}

// Source turns the source of a mount or mount point into a host path.
func (r Prepared) Source(source string) string {
	switch source {
	case guestSource:
		return r.Guest
	case agentSource:
		return r.Agent
	}
	if name, generated := strings.CutPrefix(source, filesSource); generated {
		return filepath.Join(r.FilesDir(), name)
	}
	if name, isPrivate := strings.CutPrefix(source, gitSource); isPrivate {
		return filepath.Join(GitDir(r.Scratch), name)
	}
	return source
}

// GitDir is where the agent's repositories are, in a scratch directory.
func GitDir(scratch string) string { return filepath.Join(scratch, "git") }

// FilesDir is where Files are written.
func (r Prepared) FilesDir() string { return filepath.Join(r.Scratch, "files") }

// Spec is the plan as a backend takes it.
func (p *Plan) Spec(prepared Prepared) backend.Spec {
	spec := backend.Spec{
		Image: prepared.Image, Scratch: prepared.Scratch, Home: p.Home, User: p.User,
		HostNetwork: p.Network == config.NetworkHost, GPU: p.GPU,
	}
	for _, mount := range p.Mounts {
		mount.Source = prepared.Source(mount.Source)
		spec.Mounts = append(spec.Mounts, mount)
	}
	return spec
}

// limited joins errors, and counts those past the first screenful.
func limited(problems []error) error {
	const shown = 20
	if len(problems) > shown {
		problems = append(problems[:shown], errors.New("and more of the same"))
	}
	return errors.Join(problems...)
}
