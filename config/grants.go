package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
)

// Grant is one thing that needs the user's approval.
type Grant struct {
	// ID is a digest of the key and the resolved value, so a record holds no secret.
	ID string `json:"id"`
	// Text completes "the project asks to".
	Text string `json:"text"`
	// File is the project file that asks, if that is not the run's own.
	File string `json:"-"`
	// broader holds the IDs of grants that include this one, so asking for less needs no new approval.
	broader string
}

// linkPrefix marks the grants that depend on a run's flags or directory rather than on the file.
const linkPrefix = "link-"

// LinkGrant is permission to follow a link to destination.
func LinkGrant(text, destination string, readOnly bool) Grant {
	grant := newGrant(text, destination, strconv.FormatBool(readOnly))
	grant.ID = linkPrefix + grant.ID
	return grant
}

// ImportGrants is permission for an env file to take the host variables that it names with no value, if there are any.
func ImportGrants(envFile string) []Grant {
	imported := importedNames(envFile)
	if imported == "" {
		return nil
	}
	grant := newGrant("let "+envFile+" take from this host: "+imported, "imports", envFile, imported)
	grant.ID = linkPrefix + grant.ID
	return []Grant{grant}
}

func newGrant(text string, identity ...string) Grant {
	return Grant{ID: paths.Digest(identity...), Text: console.Line(text)}
}

// grants lists what layer, as the project file, asks for beyond the project's own directory.
//
//	harmless, restriction  nothing
//	approve                every value but the default
//	outside                a path that resolves outside the project, or brings in a repository from there
//	content                a file and what it holds
//	sequence               the whole list, since order gives arguments their meaning
//	mode                   a mode looser than the user's own
//	limit                  a number higher than the user's own
//	pin                    an agent version, or an agent that an earlier run may have chosen
func (c *Config) grants(layer Settings) (grants []Grant) {
	for _, d := range declared {
		values := d.get(&layer)
		if d.trust == "sequence" && len(values) > 0 {
			grants = append(grants, newGrant(d.asks+" "+console.Quote(values...), slices.Concat([]string{d.key}, values)...))
			continue
		}
		for _, value := range values {
			if grant, needed := c.grant(d, value); needed {
				grants = append(grants, grant)
			}
		}
	}
	return grants
}

func (c *Config) grant(d setting, value string) (grant Grant, needed bool) {
	path, resolved := d.resolve(value)
	grant = newGrant(d.asks+" "+d.withoutSecret(resolved), d.key, resolved)
	switch d.trust {
	case "approve":
		return grant, !slices.Contains(d.get(&c.base), value) && (!d.isSwitch() || value != cmp.Or(d.base, "false"))
	case "outside":
		grant.broader = broaderDirs(d, value, path)
		if path == "" || !c.ownedByProject(path) {
			return grant, path != ""
		}
		if !slices.Contains([]string{"rw_dirs", "ro_dirs", "mounts", "workspace_root"}, d.key) {
			return grant, false
		}
		// A linked worktree brings its repository along.
		gitDir := ForeignRepository(path, c.ownDir())
		grant.Text += console.Line(", with the repository at " + gitDir)
		return grant, gitDir != ""
	case "content":
		// The agent can edit a file in the project, and a bare NAME in it imports a host variable.
		if paths.Within(path, c.ownDir()) {
			imported := importedNames(path)
			if grant.ID = paths.Digest(d.key, path, imported); imported != "" {
				grant.Text += console.Line(", which takes from this host: " + imported)
			}
		}
		return grant, true
	case "mode":
		for _, mode := range d.modes {
			if !d.looser(value, mode) {
				grant.broader += paths.Digest(d.key, mode) + " "
			}
		}
		return grant, d.looser(value, d.get(&c.base)[0])
	case "limit":
		return grant, d.looser(value, d.get(&c.base)[0])
	case "pin":
		return grant, strings.Contains(value, "@") || c.mayBeAgentsChoice(value)
	}
	return grant, false
}

// broaderDirs lists the grants of path or a directory above it that give at least the access that value asks for.
func broaderDirs(d setting, value, path string) string {
	keys := []string{"rw_dirs", "workspace_root"}
	var ids []string
	if mount, _ := ParseMount(value); d.key == "ro_dirs" || d.key == "skill_dirs" || d.form == "mount" && mount.ReadOnly {
		keys = append(keys, "ro_dirs")
		ids = append(ids, paths.Digest("mounts", Mount{Source: path, Target: mount.Target}.String()))
	}
	for ; path != "/" && filepath.IsAbs(path); path = filepath.Dir(path) {
		for _, key := range keys {
			ids = append(ids, paths.Digest(key, path))
		}
	}
	return strings.Join(ids, " ")
}

// resolve follows the links in a value that names a host path.
func (d setting) resolve(value string) (path, resolved string) {
	switch {
	case d.form == "mount":
		mount, _ := ParseMount(value)
		mount.Source = paths.Real(mount.Source)
		return mount.Source, mount.String()
	case filepath.IsAbs(value) && d.form != "pattern":
		return paths.Real(value), paths.Real(value)
	}
	return "", value
}

// ownedByProject leaves out the launcher's own directories, where the user has put them in the project.
func (c *Config) ownedByProject(path string) bool {
	own := c.ownDir()
	return paths.Within(path, own) && !slices.ContainsFunc([]string{c.DataDir, c.CacheDir, c.ToolStateDir}, func(dir string) bool {
		return dir != "" && paths.Within(paths.Real(dir), own) && paths.Within(path, paths.Real(dir))
	})
}

// ownDir is what the project file may use unasked. A file in the home directory owns nothing.
func (c *Config) ownDir() string {
	if dir := paths.Real(filepath.Dir(c.Project.Path)); !paths.Within(paths.Real(c.Dirs.Home), dir) {
		return dir
	}
	return ""
}

// restriction is a value that narrows the sandbox, so that dropping it widens the next run.
type restriction struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

func (c *Config) restrictions() (found []restriction) {
	for _, d := range declared {
		for _, value := range d.get(&c.Project.Settings) {
			switch {
			case d.trust == "restriction", d.tightens(value, c.base), d.tightens(value, c.user):
				found = append(found, restriction{d.key, value})
			case d.key == "ro_dirs":
				found = append(found, restriction{d.key, paths.Real(value)})
			}
		}
	}
	return found
}

// tightens reports whether a mode, a limit or a switch is stricter than it is in lower.
func (d setting) tightens(value string, lower Settings) bool {
	return d.isRanked() && d.looser(d.get(&lower)[0], value) || d.key == "gpu" && value == "false"
}

// holds reports whether the files are still at least as strict as r.
func (c *Config) holds(r restriction) bool {
	files := overlay(c.base, c.Project.Settings)
	d, known := lookup(r.Key)
	switch {
	case !known:
		return true
	case d.isRanked():
		return !d.looser(d.get(&files)[0], r.Value)
	case d.key != "ro_dirs":
		return slices.Contains(d.get(&files), r.Value)
	}
	if slices.ContainsFunc(files.RODirs, func(dir string) bool { return paths.Real(dir) == r.Value }) {
		return true
	}
	writable := append(slices.Clone(files.RWDirs), c.WorkspaceRoot)
	if !c.ListsDirectories() {
		writable = append(writable, c.Dirs.Cwd)
	}
	return !slices.ContainsFunc(writable, func(dir string) bool {
		return dir != "" && (paths.Within(r.Value, paths.Real(dir)) || paths.Within(paths.Real(dir), r.Value))
	})
}

func (r restriction) removal() Grant {
	return newGrant("drop the restriction "+r.Key+" = "+r.Value, "drop", r.Key, r.Value)
}
