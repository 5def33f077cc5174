package plan

import (
	"path/filepath"
	"runtime"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/homes"
	"github.com/agent-container/agent-container/internal/paths"
)

// venvDir is beside a home, not in it, where the agent could put a link in its place.
func venvDir(cfg *config.Config, home string, links paths.Links) string {
	return filepath.Join(homes.In(links.Real(cfg.DataDir)).Dir, cfg.WorkspaceName, "_venv", paths.Digest(home, cfg.ToolboxBase, runtime.GOARCH))
}

// besideHome is homes.Home.Beside.
func besideHome(cfg *config.Config, home agentHome, links paths.Links) map[string]string {
	if cfg.Image != toolbox {
		return nil
	}
	return map[string]string{venvDir(cfg, home.dir.resolved, links): venvDir(cfg, links.Real(home.own.Old()), links)}
}

// planToolbox gives the toolbox its writable virtual environment, and sets up RTK.
func planToolbox(request Request, home agentHome, links paths.Links) (out additions) {
	const venv = "/opt/venv"
	cfg, agent := request.Config, request.Agent
	setUp := func(step Step) {
		if !paths.Exists(filepath.Join(step.Done.Root, step.Done.Name)) {
			out.setup = append(out.setup, step)
		}
	}
	isToolbox := cfg.Image == toolbox
	if isToolbox {
		source := venvDir(cfg, home.dir.resolved, links)
		out.dirs = append(out.dirs, source)
		out.mountOwn(backend.Mount{Source: source, Target: venv, Reason: "the toolbox's Python environment"})
		out.set("VIRTUAL_ENV", literal(venv))
		out.searchFirst("PATH", venv+"/bin")
		setUp(Step{Name: "create " + venv, Argv: []string{"cp", "-R", "/opt/venv-template/.", venv}, Done: Seed{Root: source, Name: ".ready"}})
	}
	if !config.On(cfg.RTK) && (cfg.RTK != nil || !isToolbox) {
		return out
	}
	out.set("RTK_TELEMETRY_DISABLED", literal("1"))
	// In the host's own folder it would add a hook that the host then runs.
	if agent != nil && agent.RTK != nil && !home.sharesHostState {
		setUp(Step{
			Name: "set up RTK (--image toolbox has it; --no-rtk skips it)", Argv: append([]string{"rtk"}, agent.RTK...),
			Done: Seed{Root: home.dir.resolved, Name: ".rtk-set-up-for-" + agent.Name},
		})
	}
	return out
}
