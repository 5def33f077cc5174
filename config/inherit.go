package config

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/internal/paths"
)

// FromFiles is what the project file and the files above it give the run.
func (c *Config) FromFiles() Settings { return overlay(c.inherited, c.Project.Settings) }

// inherit works out what the files above give the run, and what of that needs approval here.
func (c *Config) inherit() {
	var lists Settings
	for i := range c.Above {
		above := &c.Above[i]
		var layer Settings
		if above.RestrictsOnly {
			above.base, layer = c.user, c.stricterValues(above.Settings)
		} else {
			above.base, layer = c.base, c.carriedValues(i)
		}
		// These lists stay out of the base, where they would pass for a nearer file's own restrictions.
		lists = overlay(lists, Settings{RWDirs: layer.RWDirs, RODirs: layer.RODirs, Hide: above.Settings.Hide, DenyHosts: above.Settings.DenyHosts})
		layer.RWDirs, layer.RODirs, layer.Hide, layer.DenyHosts = nil, nil, nil, nil
		c.base, c.inherited = overlay(c.base, layer), overlay(c.inherited, layer)
	}
	c.inherited = overlay(c.inherited, lists)
	for i := range c.Above {
		c.keepReadOnly(i)
	}
}

// stricterValues keeps those of a file's modes, limits and switches that narrow the run.
func (c *Config) stricterValues(file Settings) (stricter Settings) {
	for _, d := range declared {
		if values := d.get(&file); len(values) > 0 && d.tightens(values[0], c.base) {
			d.set(&stricter, values)
		}
	}
	return stricter
}

// carriedValues is a file's settings without the directories that the run's own take the place of.
func (c *Config) carriedValues(i int) Settings {
	above, layer := c.Above[i], c.Above[i].Settings
	own, start := filepath.Dir(above.Path), paths.Real(filepath.Dir(c.Project.Path))
	holdsStart := func(dir string) bool { return paths.Within(start, paths.Real(dir)) }
	replaced := realPaths(append(slices.Clone(layer.RWDirs), layer.WorkspaceRoot))
	replaced = slices.DeleteFunc(replaced, func(dir string) bool { return !holdsStart(dir) })
	nearerMounts := overlay(c.nearerThan(i), c.Flags).Mounts

	layer.WorkspaceRoot = ""
	layer.RWDirs = slices.DeleteFunc(slices.Clone(layer.RWDirs), holdsStart)
	// A read-only part of a writable directory is a restriction, and no request to read it.
	layer.RODirs = slices.DeleteFunc(slices.Clone(layer.RODirs), func(dir string) bool {
		return holdsStart(dir) || paths.WithinAny(paths.Real(dir), replaced)
	})
	layer.Mounts = slices.DeleteFunc(slices.Clone(layer.Mounts), func(mount Mount) bool {
		return slices.ContainsFunc(nearerMounts, func(nearer Mount) bool { return nearer.Target == mount.Target })
	})

	// What lies outside the file's directory is approved with the file. The rest it could use unasked, but not from here.
	listed := c.listedHere()
	for _, d := range declared {
		for _, value := range d.get(&layer) {
			path, resolved := d.resolve(value)
			shown := !listed.readOnlyAt(path) && paths.WithinAny(path, listed.writable) || !d.writes(value) && paths.WithinAny(path, listed.readOnly)
			if d.trust == "outside" && paths.Within(path, own) && !shown {
				c.asksHere = append(c.asksHere, grantHere(above.Path, d.asks+" "+resolved+", beyond this run's directories", d.key, resolved))
			}
		}
	}
	return layer
}

// keepReadOnly applies a file's ro_dirs to what the run shows anyway.
func (c *Config) keepReadOnly(i int) {
	above := c.Above[i]
	limits, all := directoriesOf(above.Settings), overlay(overlay(c.user, c.FromFiles()), overlay(c.wrapped, c.Flags))
	shown := slices.Concat(c.listedHere().writable, realPaths(all.RWDirs), realPaths(all.Mounts.Sources()))
	for _, dir := range limits.readOnly {
		if paths.WithinAny(dir, shown) && !slices.Contains(realPaths(c.inherited.RODirs), dir) {
			c.inherited.RODirs = append(c.inherited.RODirs, dir)
		}
	}
	if workspace := c.workspace(); limits.readOnlyAt(workspace) && !slices.Contains(slices.Concat(realPaths(all.RWDirs), limits.readOnly), workspace) {
		c.inherited.RODirs = append(c.inherited.RODirs, workspace)
	}
	for _, file := range c.filesAfter(i) {
		c.asksHere = append(c.asksHere, reopenings(above, file)...)
	}
}

// reopenings lists what a nearer file makes writable in the ro_dirs of a file above.
func reopenings(above Above, nearer File) (grants []Grant) {
	limits := directoriesOf(above.Settings)
	for _, d := range declared {
		for _, value := range d.get(&nearer.Settings) {
			if path, _ := d.resolve(value); d.writes(value) && limits.readOnlyAt(path) {
				grants = append(grants, grantHere(nearer.Path, "read and write "+path+", which "+above.Path+" keeps read-only", "reopen", path))
			}
		}
	}
	return grants
}

// grantHere is a grant that depends on where the run starts, so that it is recorded for this directory alone.
func grantHere(file, text string, identity ...string) Grant {
	grant := newGrant(text, identity...)
	grant.ID, grant.File = linkPrefix+grant.ID, file
	return grant
}

// filesAfter lists the files that give settings and are stronger than the i-th above.
func (c *Config) filesAfter(i int) (files []File) {
	for _, above := range c.Above[i+1:] {
		if !above.RestrictsOnly {
			files = append(files, above.File)
		}
	}
	return append(files, c.Project)
}

func (c *Config) nearerThan(i int) (nearer Settings) {
	for _, file := range c.filesAfter(i) {
		nearer = overlay(nearer, file.Settings)
	}
	return nearer
}

// writes reports whether a value lets the agent change a host path.
func (d setting) writes(value string) bool {
	mount, _ := ParseMount(value)
	return d.key == "rw_dirs" || d.key == "workspace_root" || d.form == "mount" && !mount.ReadOnly
}

// directories are real paths.
type directories struct{ writable, readOnly []string }

func directoriesOf(s Settings) directories {
	return directories{writable: realPaths(s.RWDirs), readOnly: realPaths(s.RODirs)}
}

// readOnlyAt reports whether the innermost directory that holds path is read-only.
func (d directories) readOnlyAt(path string) bool {
	return slices.ContainsFunc(d.readOnly, func(outer string) bool {
		return paths.Within(path, outer) && !slices.ContainsFunc(d.writable, func(inner string) bool {
			return inner != outer && paths.Within(inner, outer) && paths.Within(path, inner)
		})
	})
}

// listedHere is the directories that the run would have with no file above.
func (c *Config) listedHere() directories {
	listed := directoriesOf(overlay(overlay(c.user, c.Project.Settings), c.Flags))
	if workspace := c.workspace(); workspace != "" {
		listed.writable = append(listed.writable, workspace)
	}
	return listed
}

// workspace is the directory that is mounted without being in a list, or "".
func (c *Config) workspace() string {
	if c.WorkspaceRoot == "" && c.ListsDirectories() {
		return ""
	}
	return paths.Real(cmp.Or(c.WorkspaceRoot, c.Dirs.Cwd))
}

func realPaths(spelled []string) (resolved []string) {
	links := paths.Links{}
	for _, path := range spelled {
		if path != "" {
			resolved = append(resolved, links.Real(path))
		}
	}
	return resolved
}
