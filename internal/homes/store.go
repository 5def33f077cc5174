// Package homes keeps the agents' homes: which one a project gets, the login that they share, and the way
// from the single home of earlier releases. Under DATA_DIR/homes:
//
//	NAME/AGENT                          the home of a workspace name; for default, the old home
//	default/_homes/AGENT/PROJECT-DIGEST a project's own home
//	default/_logins/AGENT               the login that those share
//	_seen                               what is known of projects and writable directories
//
// No workspace's or vendor's name starts with an underscore.
package homes

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/vendors"
)

// DefaultWorkspace is the workspace name under which each project has its own homes.
const DefaultWorkspace = "default"

const (
	ownHomes = "_homes"
	logins   = "_logins"
	noAgent  = "_exec"
	// noProject has the home for signing in from a directory that cannot be a project.
	noProject = "_login"
)

// Store is the directory of all homes.
type Store struct{ Dir string }

// In returns the store of a data directory.
func In(dataDir string) Store { return Store{Dir: filepath.Join(dataDir, "homes")} }

// Shared is the home that a workspace name shares. agent is empty for a sandbox with none.
func (s Store) Shared(workspace, agent string) string {
	return filepath.Join(s.Dir, workspace, cmp.Or(agent, noAgent))
}

// Own is a project's own home.
func (s Store) Own(project, agent string) string {
	return filepath.Join(s.Dir, DefaultWorkspace, ownHomes, cmp.Or(agent, noAgent), nameOf(project))
}

// nameOf gives a directory a name that people recognise, and that is safe in any engine's options.
func nameOf(dir string) string {
	if dir == "" {
		return noProject
	}
	base := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("._-", r) {
			return r
		}
		return '_'
	}, strings.TrimLeft(filepath.Base(dir), "."))
	return base[:min(len(base), 40)] + "-" + paths.Digest(dir)
}

// Home is what one run needs of the store.
type Home struct {
	Store Store
	// IsOwn is false for a home that is shared on request. Of such a run, only Writable counts.
	IsOwn bool
	// Project is empty for a run that only signs in, from outside any project.
	Project string
	// Vendor is nil for a sandbox with no agent.
	Vendor  *vendors.Vendor
	Catalog vendors.Catalog
	// UserHome is the real path of the user's home, where the search for a work tree stops.
	UserHome string
	// Writable are the user's directories that the agent can write to.
	Writable []string
	// Beside maps each directory that goes with this home to the one that went with the old home.
	Beside map[string]string
}

func (h Home) agent() string {
	if h.Vendor == nil {
		return ""
	}
	return h.Vendor.Name
}

// Dir is the project's own home.
func (h Home) Dir() string { return h.Store.Own(h.Project, h.agent()) }

// Old is the home that all projects shared in earlier releases.
func (h Home) Old() string { return h.Store.Shared(DefaultWorkspace, h.agent()) }

// Entry is one directory of the store.
type Entry struct {
	Path, Workspace string
	// Project is set for a project's own home.
	Project string
	IsLogin bool
}

// List returns every home and shared login.
func (s Store) List() (entries []Entry) {
	for _, pattern := range []string{"*/*", "*/" + ownHomes + "/*/*", "*/" + logins + "/*"} {
		names, _ := fs.Glob(os.DirFS(s.Dir), pattern)
		for _, name := range names {
			parts := strings.Split(name, "/")
			entry := Entry{Path: filepath.Join(s.Dir, name), Workspace: parts[0], IsLogin: parts[1] == logins}
			isContainer := len(parts) == 2 && (parts[1] == ownHomes || entry.IsLogin)
			if parts[0] == seen || isContainer || !paths.IsDir(entry.Path) {
				continue
			}
			if parts[1] == ownHomes {
				entry.Project = s.sighting(parts[3] + asProject).dir
			}
			entries = append(entries, entry)
		}
	}
	return entries
}
