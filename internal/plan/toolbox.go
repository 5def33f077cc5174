package plan

import (
	"path/filepath"
	"runtime"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
)

// planToolbox gives the toolbox its writable virtual environment, and sets up RTK.
func (p *planner) planToolbox() {
	const venv = "/opt/venv"
	isToolbox := p.Config.Image == toolbox
	if isToolbox {
		// Beside the home, not in it, where the agent could put a link in its place.
		source := filepath.Join(p.seen.Real(p.Config.DataDir), "homes", p.Config.WorkspaceName, "_venv", paths.Digest(p.home.resolved, p.Config.ToolboxBase, runtime.GOARCH))
		p.Dirs = append(p.Dirs, source)
		p.addOwn(backend.Mount{Source: source, Target: venv, Reason: "the toolbox's Python environment"})
		p.command.set("VIRTUAL_ENV", literal(venv))
		p.command.prepend("PATH", venv+"/bin")
		p.setUp(Step{Name: "create " + venv, Argv: []string{"cp", "-R", "/opt/venv-template/.", venv}, Done: Seed{Root: source, Name: ".ready"}})
	}
	if !config.On(p.Config.RTK) && (p.Config.RTK != nil || !isToolbox) {
		return
	}
	p.command.set("RTK_TELEMETRY_DISABLED", literal("1"))
	// In the host's own folder it would add a hook that the host then runs.
	if p.Agent != nil && p.Agent.RTK != nil && !p.sharesHostState() {
		p.setUp(Step{
			Name: "set up RTK (--image toolbox has it; --no-rtk skips it)", Argv: append([]string{"rtk"}, p.Agent.RTK...),
			Done: Seed{Root: p.home.resolved, Name: ".rtk-set-up-for-" + p.Agent.Name},
		})
	}
}

func (p *planner) setUp(step Step) {
	if !paths.Exists(filepath.Join(step.Done.Root, step.Done.Name)) {
		p.Setup = append(p.Setup, step)
	}
}
