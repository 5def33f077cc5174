package plan

import (
	"fmt"
	"maps"
	"path/filepath"
	"strings"

	"github.com/agent-container/agent-container/backend"
)

// additions is what one step adds to a sandbox. Steps return it, and never read another's.
type additions struct {
	views       []view
	files       map[string]string
	dirs        []string
	seeds       []Seed
	mountPoints []MountPoint
	setup       []Step
	listeners   []Listener
	notes       []string
	details     []Detail
	// guidance are lines for the agent's description of its sandbox.
	guidance []string
	// Of two variables with one name, the later wins.
	variables []variable
	// searchDirs go at the front of a variable such as PATH, so a later one is searched earlier.
	searchDirs []searchDir
}

type variable struct {
	name  string
	value text
	unset bool
}

type searchDir struct{ variable, dir string }

// combine joins what several steps add, in order.
func combine(parts ...additions) (all additions) {
	all.files = map[string]string{}
	for _, part := range parts {
		maps.Copy(all.files, part.files)
		all.views = append(all.views, part.views...)
		all.dirs = append(all.dirs, part.dirs...)
		all.seeds = append(all.seeds, part.seeds...)
		all.mountPoints = append(all.mountPoints, part.mountPoints...)
		all.setup = append(all.setup, part.setup...)
		all.listeners = append(all.listeners, part.listeners...)
		all.notes = append(all.notes, part.notes...)
		all.details = append(all.details, part.details...)
		all.guidance = append(all.guidance, part.guidance...)
		all.variables = append(all.variables, part.variables...)
		all.searchDirs = append(all.searchDirs, part.searchDirs...)
	}
	return all
}

func (a *additions) mount(mount backend.Mount) { a.views = append(a.views, view{Mount: mount}) }

func (a *additions) mountOwn(mount backend.Mount) {
	a.views = append(a.views, view{Mount: mount, kind: launcherView})
}

// generate adds a file, and returns its name as the source of a mount.
func (a *additions) generate(name, content string) (source string) {
	if a.files == nil {
		a.files = map[string]string{}
	}
	a.files[name] = content
	return generated(name)
}

func generated(name string) string { return filepath.Join(filesSource, name) }

func (a *additions) note(format string, args ...any) {
	a.notes = append(a.notes, fmt.Sprintf(format, args...))
}

func (a *additions) detail(name, text string) {
	a.details = append(a.details, Detail{Name: name, Text: text})
}

func (a *additions) tellAgent(line string) { a.guidance = append(a.guidance, line) }

func (a *additions) set(name string, value text) {
	a.variables = append(a.variables, variable{name: name, value: value})
}

func (a *additions) setBothCases(name string, value text) {
	a.set(name, value)
	a.set(strings.ToLower(name), value)
}

func (a *additions) unset(name string) {
	a.variables = append(a.variables, variable{name: name, unset: true})
}

func (a *additions) searchFirst(name, dir string) {
	a.searchDirs = append(a.searchDirs, searchDir{variable: name, dir: dir})
}
