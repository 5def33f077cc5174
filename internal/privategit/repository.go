// Package privategit gives the agent a repository of its own, and carries what it does there to the user's as checked data.
//
// The agent's repository borrows the user's objects, read-only, and has its own refs, index, hooks and config. It is read
// only as files, so the host's git never runs in it or with its config.
package privategit

import (
	"strings"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
)

// Mode is what becomes of the agent's changes.
type Mode int

const (
	// ReadOnly follows the user's repository, and sends nothing back.
	ReadOnly Mode = iota
	// Write keeps both repositories in step.
	Write
	// Copy starts from a pinned state, and saves the agent's commits beside its other work.
	Copy
)

// Repository is one of the user's repositories, and how a sandbox shows it.
type Repository struct {
	// Name tells it from the run's other repositories.
	Name string
	// Common is the git directory that all work trees share. Top is the main work tree, if there is one.
	Common, Top string
	Mode        Mode
	// Settings are the ones that the agent may see. Hooks is the directory of the user's hooks.
	Settings []hostgit.Setting
	Hooks    string
	Reftable bool
	// Borrowed is the directory inside that shows the user's Stores. Without it, the agent gets no history.
	Borrowed string
	Paths    Paths
	// Home is the agent's home as it is named inside, where its work trees may lie too.
	Home string
	// Pinned is set for the repository of a workspace that is copied.
	Pinned *Pinned
}

// Stores are the directories of a repository that hold content, which never changes once it is written.
var Stores = []string{objectsDir, lfsDir, annexDir}

const (
	objectsDir = "objects"
	lfsDir     = "lfs/objects"
	annexDir   = "annex/objects"
	// ReadOnlyKey is set in the config of a repository that takes no commits.
	ReadOnlyKey = "agent-container.readonly"
)

// Pinned is a work tree's state at submission.
type Pinned struct {
	GitDir string
	// Head is the text of HEAD, Commit is where that led, and Index is a copy of the index. Each may be empty.
	Head, Commit, Index string
	// Workspace is the directory that was copied, and Dir is its copy.
	Workspace, Dir string
	// Changed has the paths in Dir that are no longer as they were pinned.
	Changed map[string]bool
}

// Access is what the agent can do at a path.
type Access int

// From least to most.
const (
	Unlisted Access = iota
	Hidden
	Readable
	Writable
)

// Paths gives the access at each path where it changes.
type Paths map[string]Access

// At returns the access at a path.
func (p Paths) At(path string) Access {
	for ; len(path) > 1; path = path[:max(strings.LastIndexByte(path, '/'), 0)] {
		if access, found := p[path]; found {
			return access
		}
	}
	return Unlisted
}

// reach reports whether the agent has at least the given access at dir or anywhere below it.
func (p Paths) reach(dir string, least Access) bool {
	for path, access := range p {
		if access >= least && paths.Within(path, dir) {
			return true
		}
	}
	return p.At(dir) >= least
}

// needed is the access without which git must leave a path alone. Where it cannot commit, it only has to read.
func (r *Repository) needed() Access {
	if r.Mode == ReadOnly {
		return Readable
	}
	return Writable
}

func (r *Repository) objects() hostgit.Objects { return hostgit.ObjectsOf(r.Common, r.Settings) }

// isPartial reports whether the repository may lack objects that a remote has promised.
func (r *Repository) isPartial() bool {
	for _, setting := range r.Settings {
		if _, _, name := setting.Parts(); name == "promisor" || name == "partialclone" {
			return true
		}
	}
	return false
}

func (r *Repository) isSparse() bool { return hostgit.IsOn(r.Settings, "core.sparsecheckout") }

// isID reports whether text is an object's full id.
func (r *Repository) isID(text string) bool {
	return len(text) == 2*r.objects().IDLength() && isHex(text) && strings.Trim(text, "0") != ""
}

func isHex(text string) bool { return strings.Trim(text, "0123456789abcdef") == "" }
