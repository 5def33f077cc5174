package main

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/undo"
	"github.com/agent-container/agent-container/internal/work"
)

type undoCmd struct {
	Name  string   `arg:"" optional:"" name:"run" type:"text" help:"A name, or the start of an id; by default the latest run that changed anything."`
	Paths []string `arg:"" optional:"" name:"path" sep:"none" help:"Only these files and directories; ./NAME is never taken for a run."`
}

func (c *undoCmd) Run(a *app) error {
	approved, err := a.approvedSettings()
	if err != nil {
		return err
	}
	cwd, stored, project := paths.Real(a.dirs.Cwd), a.storedRuns(approved), projectOf(approved.Config())
	only := absolute(cwd, slices.Concat(c.Paths, a.rest))
	// The first word is a path if it names no run. A short one, such as "a", may start an id by chance.
	const shortest = 4
	run, unknown := runs.Find(stored, project, c.Name)
	if unknown != nil || c.Name == "" || len(c.Name) < shortest && run.Name != c.Name {
		if c.Name != "" {
			only = append(only, absolute(cwd, []string{c.Name})...)
		}
		if run, err = undo.Latest(stored, project, only); err != nil && len(c.Name) >= shortest && strings.Trim(c.Name, "0123456789abcdef") == "" {
			return unknown
		} else if err != nil {
			return err
		}
	}
	return undo.Restorer{Applier: a.applier(approved, work.ApplyOptions{}), Cwd: cwd}.Undo(a.ctx, run, only)
}

// absolute follows no link in the project, since the run may have made it.
func absolute(cwd string, names []string) (found []string) {
	for _, name := range names {
		if !strings.HasPrefix(name, "/") {
			name = filepath.Join(cwd, name)
		} else if dir, base := filepath.Split(filepath.Clean(name)); !paths.Within(name, cwd) {
			name = filepath.Join(paths.Real(dir), base)
		}
		found = append(found, filepath.Clean(name))
	}
	return found
}
