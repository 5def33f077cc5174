package privategit

import (
	"cmp"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
)

// worktree is a work tree that the agent can use.
type worktree struct {
	// Name is its directory in the repository. Top is empty if it is not at a host path.
	Name, Top string
	// Writable is false if what the agent does there stays inside.
	Writable bool
	// Covered says, for each path below Top at which that changes, whether git must leave it alone. Top itself is ".".
	Covered map[string]bool
	// AgentIndex and UserIndex are the stamps of the indexes when they were last brought into step.
	AgentIndex, UserIndex stamp
	// Stale has the user's earlier entry of each path at which git inside changed the index and not the file.
	Stale map[string][]hostgit.Entry
}

const (
	// inHome marks the record of a work tree in the agent's home, and keeps the user's git from pruning it.
	inHome = "it is in the agent's home, which only agent-container shows at this path"
	// notMounted does the same inside, for the user's other work trees.
	notMounted = "it is not mounted in this sandbox"
)

func (w *worktree) file(name string) string { return path.Join(w.Name, name) }

// baseIndex is the file that holds the index that both sides last agreed on.
func (w *worktree) baseIndex() string { return "index-" + paths.Digest(w.Name) }

// findWorktree returns nil for a work tree that the agent cannot use. One that it has made itself must name its record in turn.
func (s *Sync) findWorktree(name, gitFile string, isNew bool) *worktree {
	top, gitDir := s.Top, filepath.Join(s.Common, name)
	if name != mainWorktree {
		if filepath.Base(gitFile) != ".git" {
			return nil
		}
		top = paths.Real(filepath.Dir(filepath.Clean(gitFile)))
		if paths.Within(filepath.Clean(gitFile), s.Home) && s.Paths.At(top) == Unlisted && (isNew || s.user.line(name+"/locked") == inHome) {
			return &worktree{Name: name, Writable: true}
		}
		if isNew && (s.Paths.At(top) != Writable || config.GitDirOf(top) != gitDir) {
			return nil
		}
	} else if top == "" { // a bare repository
		return &worktree{Name: name, Writable: true}
	}
	if !s.Paths.reach(top, Readable) {
		return nil
	}
	w := &worktree{Name: name, Top: top, Writable: s.Paths.reach(top, Writable), Covered: map[string]bool{".": s.Paths.At(top) < s.needed()}}
	for inner, access := range s.Paths {
		if covered := access < s.needed(); inner != top && paths.Within(inner, top) && covered != (s.Paths.At(filepath.Dir(inner)) < s.needed()) &&
			!strings.Contains(inner[len(top):]+"/", "/.git/") {
			w.Covered[paths.Rel(inner, top)] = covered
		}
	}
	return w
}

func (w *worktree) coversAny() bool { return w.Covered["."] || len(w.Covered) > 1 }

// coverer returns a test of whether git must leave a path alone. It is quick while the paths stay in one directory.
func (w *worktree) coverer() func(name string) bool {
	lastDir, lastCovered := "", w.Covered["."]
	return func(name string) bool {
		if len(w.Covered) <= 1 {
			return lastCovered
		}
		if covered, found := w.Covered[name]; found {
			return covered
		}
		if dir := name[:max(strings.LastIndexByte(name, '/'), 0)]; dir != lastDir {
			found := false
			for lastDir, dir = dir, cmp.Or(dir, "."); !found; dir = path.Dir(dir) {
				lastCovered, found = w.Covered[dir]
			}
		}
		return lastCovered
	}
}

// patterns give the covered paths in the form of a sparse checkout, and of ignore rules that keep git from adding or stashing them.
func (w *worktree) patterns(usersOwn string) (sparse, ignored string) {
	escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?")
	if !w.Covered["."] {
		sparse = cmp.Or(usersOwn, "/*") + "\n"
	}
	for _, name := range slices.Sorted(maps.Keys(w.Covered)) {
		switch pattern := "/" + escape.Replace(name); {
		case name == ".":
		case !w.Covered[name]:
			sparse += pattern + "\n" + pattern + "/**\n"
		default:
			sparse += "!" + pattern + "\n!" + pattern + "/**\n"
			if !w.uncoversBelow(name) {
				ignored += pattern + "\n"
			}
		}
	}
	return sparse, ignored
}

func (w *worktree) uncoversBelow(dir string) bool {
	for name, covered := range w.Covered {
		if !covered && paths.Within(name, dir) {
			return true
		}
	}
	return false
}
