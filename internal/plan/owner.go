package plan

import (
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/homes"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/vendors"
)

// ownHome says whose home a run gets, given the directory that it is about.
func ownHome(cfg *config.Config, agent *vendors.Agent, dir string, links paths.Links) homes.Home {
	own := homes.Home{
		Store: homes.In(cfg.DataDir), UserHome: links.Real(cfg.Dirs.Home),
		IsOwn: cfg.ToolStateDir == "" && cfg.WorkspaceName == homes.DefaultWorkspace,
	}
	if agent != nil {
		own.Vendor = agent.Vendor
	}
	if own.IsOwn {
		own.Project = own.Store.Project(dir, own.UserHome)
	}
	return own
}

// chosenDir is the directory whose project gets to use its home: the working directory, if the user chose it.
// Where an agent may have, through a project file or a link, it is the directory that this lies in.
func chosenDir(cfg *config.Config, r *ResolvedPaths, writable []string, links paths.Links) string {
	cwd, workspace := links.Real(cfg.Dirs.Cwd), r.dirs[0]
	if r.workdir == cwd {
		return cwd
	}
	for _, link := range workspace.links {
		if paths.WithinAny(link, writable) {
			return filepath.Dir(link)
		}
	}
	names := func(layer config.Settings) bool {
		return slices.Contains(slices.Concat([]string{layer.WorkspaceRoot}, layer.RWDirs, layer.RODirs), workspace.spelled)
	}
	switch fileDir := links.Real(filepath.Dir(cfg.Project.Path)); {
	case names(cfg.Flags):
	case !names(cfg.Project.Settings):
		if cfg.WorkspaceRoot == "" { // a directory that the user's config lists for every project
			return cwd
		}
	case paths.WithinAny(fileDir, writable), homes.In(cfg.DataDir).WasWritable(fileDir):
		return cwd
	case workspace.readOnly && !paths.Within(r.workdir, fileDir): // only reading it was approved
		return cwd
	}
	return r.workdir
}

// SignedIn reports whether a run in the current directory would find a login.
func SignedIn(cfg *config.Config, agent *vendors.Agent) bool {
	links := paths.Links{}
	home, err := resolveHome(cfg, agent, ownHome(cfg, agent, links.Real(cfg.Dirs.Cwd), links), links)
	return err == nil && home.signedIn(agent)
}
