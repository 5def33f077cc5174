package homes

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/agent-container/agent-container/internal/paths"
)

// A sighting is a link in this directory, which takes one call to write and one to read.
const (
	seen       = "_seen"
	asProject  = ".project"
	asWritable = ".writable"

	wasRepository = "repository"
	wasDirectory  = "directory"
)

// sighting is what a directory was when a run first used it, before any agent had been in it. It is zero if none has.
type sighting struct{ kind, dir string }

func (s Store) sighting(name string) sighting {
	target, _ := os.Readlink(filepath.Join(s.Dir, seen, name))
	kind, dir, _ := strings.Cut(target, " ")
	return sighting{kind: kind, dir: dir}
}

// see records a sighting unless there is one. Where it cannot write, no new home can be made either.
func (s Store) see(dir, as string) {
	link := filepath.Join(s.Dir, seen, nameOf(dir)+as)
	if paths.Exists(link) {
		return
	}
	kind := wasDirectory
	if hasDotGit(dir) {
		kind = wasRepository
	}
	if os.MkdirAll(filepath.Dir(link), 0o700) == nil {
		_ = os.Symlink(kind+" "+dir, link)
	}
}

func hasDotGit(dir string) bool { return paths.Exists(filepath.Join(dir, ".git")) }

// Project returns the project of a real directory: the work tree that holds it, or else the directory itself.
//
// An agent can make and remove a .git. So none is ever followed, a directory that has been a project stays one,
// and a work tree that may be an agent's making does not take in the directories below it.
func (s Store) Project(dir, userHome string) string {
	for top := dir; !paths.Within(userHome, top) && top != "/"; top = filepath.Dir(top) {
		switch was := s.sighting(nameOf(top) + asProject).kind; {
		case top == dir && was != "":
			return dir
		case !hasDotGit(top):
			if was == wasRepository {
				return dir
			}
		case top == dir, was == wasRepository, was == "" && !s.wasWritableAs(top, wasDirectory):
			return top
		default:
			return dir
		}
	}
	return dir
}

// WasWritable reports whether the agent of some run could write to a real directory.
func (s Store) WasWritable(dir string) bool { return s.wasWritableAs(dir, "") }

// wasWritableAs looks at dir and those above it. An empty kind stands for both.
func (s Store) wasWritableAs(dir, kind string) bool {
	for ; dir != "/"; dir = filepath.Dir(dir) {
		if was := s.sighting(nameOf(dir) + asWritable).kind; was != "" && (kind == "" || was == kind) {
			return true
		}
	}
	return false
}

// Record notes the run's project and writable directories, for Project. It must come before the agent starts.
func (h Home) Record() {
	if h.IsOwn && h.Project != "" {
		h.Store.see(h.Project, asProject)
	}
	for _, dir := range h.Writable {
		h.Store.see(dir, asWritable)
	}
}
