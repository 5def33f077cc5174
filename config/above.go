package config

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/agent-container/agent-container/internal/paths"
)

// Above is a project file in a directory above the one that a run starts in. One that has been
// deleted counts while restrictions are on record for it.
type Above struct {
	File
	// RestrictsOnly is set if the file lies outside the run's repository, so that only its restrictions apply.
	RestrictsOnly bool

	// base is what the file's own values are judged against.
	base Settings
}

func (a Above) String() string {
	if a.RestrictsOnly {
		return a.Path + " (restrictions only)"
	}
	return a.Path
}

// HasFile reports whether a project file, here or above, gives the run its settings.
func (c *Config) HasFile() bool {
	return c.Project.Exists || slices.ContainsFunc(c.Above, func(a Above) bool { return a.Exists && !a.RestrictsOnly })
}

// ProjectPaths lists the project files that count, weakest first. They need not exist.
func (c *Config) ProjectPaths() (all []string) {
	for _, above := range c.Above {
		all = append(all, above.Path)
	}
	return append(all, c.Project.Path)
}

// loadAbove reads the files above the project file and above the workspace. A link can give a directory
// two sets of parents, and both count.
func (c *Config) loadAbove() error {
	dir := filepath.Dir(c.Project.Path)
	own, workspace := paths.Real(dir), c.Flags.WorkspaceRoot
	starts := []string{own, dir}
	if workspace != "" {
		starts = append(starts, paths.Real(workspace), workspace)
	}
	var problems []error
	seen := map[string]bool{filepath.Join(own, ProjectFileName): true}
	for i, start := range starts {
		if slices.Index(starts, start) < i {
			continue
		}
		for _, above := range c.findAbove(start) {
			if seen[above.Path] {
				continue
			}
			seen[above.Path] = true
			var err error
			above.File, err = c.readProject(above.Path)
			above.RestrictsOnly = above.RestrictsOnly || start != own
			c.Above, problems = append(c.Above, above), append(problems, err)
		}
	}
	slices.Reverse(c.Above)
	return errors.Join(problems...)
}

// findAbove locates the files above start, nearest first and short of the home directory. With no repository
// they all count. An agent can create a .git, so a file beyond the nearest one still restricts if an outer
// repository holds it, or if a run has put its restrictions on record.
func (c *Config) findAbove(start string) (found []Above) {
	var dirs []string
	links, nearestTop, outermostTop := paths.Links{}, -1, -1
	for dir, home := start, links.Real(c.Dirs.Home); dir != filepath.Dir(dir) && !paths.Within(home, links.Real(dir)); dir = filepath.Dir(dir) {
		if paths.Exists(filepath.Join(dir, ".git")) {
			if outermostTop = len(dirs); nearestTop < 0 {
				nearestTop = outermostTop
			}
		}
		dirs = append(dirs, links.Real(dir))
	}
	inheritedBefore := c.readRecord(c.Project.Path).Above
	for i := 1; i < len(dirs); i++ {
		path := filepath.Join(dirs[i], ProjectFileName)
		inherited := nearestTop < 0 || i <= nearestTop || slices.Contains(inheritedBefore, path)
		if (inherited || i <= outermostTop) && existsAndIsNoStrangers(path) || len(c.readRecord(path).Restrictions) > 0 {
			found = append(found, Above{File: File{Path: path}, RestrictsOnly: !inherited})
		}
	}
	return found
}

// existsAndIsNoStrangers leaves out another user's file in a directory that everyone can write to, such as /tmp.
func existsAndIsNoStrangers(path string) bool {
	file, err := os.Lstat(path)
	if err != nil {
		return false
	}
	if int(file.Sys().(*syscall.Stat_t).Uid) == os.Getuid() {
		return true
	}
	dir, err := os.Stat(filepath.Dir(path))
	return err != nil || dir.Mode().Perm()&0o002 == 0
}

// asProject is the config of a run that starts beside a file above, which is how its record sees it.
func (c *Config) asProject(above Above) *Config {
	view := &Config{Settings: c.Settings, Dirs: c.Dirs, Project: above.File, base: above.base, user: c.user}
	view.Dirs.Cwd, view.WorkspaceRoot = filepath.Dir(above.Path), above.Settings.WorkspaceRoot
	return view
}
