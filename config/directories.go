package config

import (
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/internal/paths"
)

// ListsDirectories reports whether flags or the project file name the run's directories.
// If they do not, the current directory is mounted.
func (c *Config) ListsDirectories() bool {
	listed := len(c.Flags.RWDirs) + len(c.Flags.RODirs) + len(c.Project.Settings.RWDirs) + len(c.Project.Settings.RODirs)
	return c.WorkspaceRoot != "" || listed > 0 && !c.addsToProject
}

// flagsAddToProject reports whether the current directory is a saved project's, which lists no directory,
// and those given by flag are all elsewhere. One in it or above it says what the user wants of the project.
func (c *Config) flagsAddToProject() bool {
	flagged, file := slices.Concat(c.Flags.RWDirs, c.Flags.RODirs), c.Project.Settings
	if len(flagged) == 0 || !c.HasFile() || len(file.RWDirs)+len(file.RODirs) > 0 {
		return false
	}
	cwd := paths.Real(c.Dirs.Cwd)
	overlaps := func(dir string) bool { return paths.Within(dir, cwd) || paths.Within(cwd, dir) }
	return paths.Real(filepath.Dir(c.Project.Path)) == cwd && c.ownDir() != "" && !slices.ContainsFunc(slices.Concat(flagged, realPaths(flagged)), overlaps)
}

// WithProjectDir lists the current directory before those of flags that add to it, so that saving them keeps it mounted.
func (c *Config) WithProjectDir(flags Settings) Settings {
	switch project := (List{filepath.Dir(c.Project.Path)}); {
	case !c.addsToProject || c.WorkspaceRoot != "":
	case slices.Contains(realPaths(c.RODirs), paths.Real(project[0])):
		flags.RODirs = slices.Concat(project, flags.RODirs)
	default:
		flags.RWDirs = slices.Concat(project, flags.RWDirs)
	}
	return flags
}
