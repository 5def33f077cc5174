package plan

import (
	_ "embed"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/wire"
)

//go:embed recipes/bash-env.sh
var bashEnv string

// planTools makes room for what the agent installs, and brings what the user has. views are the run's other mounts.
func planTools(request Request, resolved *ResolvedPaths, views []view, links paths.Links) additions {
	inherited := inheritTools(request, resolved.tools, views, links)
	out := combine(planInstalls(resolved), planPNPM(request, resolved, slices.Concat(views, inherited.views), links), inherited.additions)
	out.generate("bash-env", bashEnv+inherited.functions)
	out.set("BASH_ENV", literal(insideFiles+"/bash-env"))
	if inherited.functions != "" { // an interactive bash does not read that file by itself
		out.set("PROMPT_COMMAND", literal(`unset PROMPT_COMMAND; . "$BASH_ENV"`))
	}
	return out
}

// planInstalls sends package managers to the home, since the image is read-only. The guest adds what depends on the image.
func planInstalls(resolved *ResolvedPaths) (out additions) {
	home := resolved.home.inside
	out.set("PNPM_HOME", literal(filepath.Join(home, wire.PNPMHome)))
	for _, dir := range []string{wire.PNPMHome, wire.PNPMHome + "/bin", ".local/bin"} {
		out.searchFirst("PATH", filepath.Join(home, dir))
	}
	// The system's packages cannot be broken: pip finds them read-only, and installs in the home.
	out.set("PIP_BREAK_SYSTEM_PACKAGES", literal("1"))
	// No hard link crosses from the home's mount to the project's, and uv would warn of that each time.
	out.set("UV_LINK_MODE", literal("copy"))
	out.tellAgent("npm -g, corepack, pnpm, pip and uv tool install into your home. Environments outside it and the project are read-only, so create your own.")
	if paths.Exists(filepath.Join(resolved.workdir, ".venv")) {
		out.tellAgent("If the Python of .venv does not run here, that environment is the host's: leave it as it is, and use the one at $UV_PROJECT_ENVIRONMENT, which `uv sync` or `python3 -m venv` creates.")
	}
	return out
}
