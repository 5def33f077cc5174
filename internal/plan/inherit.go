package plan

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
)

// inheritedTools are the user's modules and environments, as the sandbox gets them.
type inheritedTools struct {
	additions
	// functions define conda and module for bash, since they change its environment.
	functions string
	// targets are the paths that exist inside.
	targets []string
}

// inheritTools mounts the host's tools, and passes the variables that go with them.
func inheritTools(request Request, tools hostTools, views []view, links paths.Links) (out inheritedTools) {
	if !config.On(request.Config.InheritTools) {
		return out
	}
	env := request.Host.Env
	for _, v := range views {
		out.targets = append(out.targets, v.Target)
	}
	found := slices.Concat(tools.prefixes, tools.support)
	if len(found) == 0 {
		out.note("inherit_tools found no loaded module and no active conda or virtual environment")
	}
	out.mountTools(found, views)
	out.passVariables(env, tools)
	out.addConda(env, links)
	if client := moduleClient(env); usesHostImage(request.Config.Settings) && paths.WithinAny(client, out.targets) {
		out.functions += moduleFunction
		out.tellAgent("`module` works in bash, but only the software of the modules that are loaded already is mounted.")
		for name, value := range env {
			if isClientState(name) && !looksSecret(name, value) {
				out.set(name, literal(value))
			}
		}
	}
	return out
}

// mountTools shows each path under its real name, and under the one that leads there. Outer ones come first, and make inner ones needless.
func (t *inheritedTools) mountTools(found listedPaths, views []view) {
	var mounts []backend.Mount
	for _, entry := range found {
		for _, target := range []string{entry.resolved, entry.spelled} {
			mounts = append(mounts, backend.Mount{Source: entry.resolved, Target: target, ReadOnly: true, Reason: entry.setting})
		}
	}
	slices.SortStableFunc(mounts, func(a, b backend.Mount) int { return strings.Compare(a.Target, b.Target) })
	var shown []string
	for _, v := range views {
		if v.kind == systemView || v.kind == userView {
			shown = append(shown, v.Target)
		}
	}
	for _, mount := range mounts {
		if !paths.WithinAny(mount.Target, shown) {
			t.mount(mount)
			shown, t.targets = append(shown, mount.Target), append(t.targets, mount.Target)
		}
	}
}

// passVariables passes each variable's paths that lead into a prefix, and what else the modules set that is true inside.
func (t *inheritedTools) passVariables(env map[string]string, tools hostTools) {
	var prefixes []string
	for _, entry := range tools.prefixes {
		prefixes = append(prefixes, entry.spelled)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		parts, isSearched := filepath.SplitList(env[name]), name == "PATH" || name == "LD_LIBRARY_PATH"
		isOfModule := slices.Contains(tools.modules.variables, name) && !isSearched
		isPathList := !slices.ContainsFunc(parts, func(part string) bool { return part != "" && !filepath.IsAbs(part) })
		kept := slices.DeleteFunc(parts, func(part string) bool {
			if isOfModule {
				return isPathList && !paths.WithinAny(part, t.targets)
			}
			return !paths.WithinAny(part, prefixes)
		})
		switch {
		case len(kept) == 0 || name[0] == '_' && !isOfModule || name == "PWD" || name == "OLDPWD" || strings.HasSuffix(strings.ToUpper(name), "_PROXY"):
		case isSearched:
			t.searchFirst(name, strings.Join(kept, ":"))
		default:
			t.set(name, literal(strings.Join(kept, ":")))
		}
	}
	if secrets := slices.Compact(slices.Sorted(slices.Values(tools.modules.secrets))); len(secrets) > 0 {
		t.detail("module variables", "left out, since they look secret: "+strings.Join(secrets, ", ")+"; pass one with --env-var")
	}
}

// addConda puts each client on PATH, without the rest of its directory. In bash it loads its own function at the first call.
func (t *inheritedTools) addConda(env map[string]string, links paths.Links) {
	for _, client := range condaClients(env) {
		name, quoted := filepath.Base(client), console.QuoteSh(client)
		if !paths.WithinAny(links.Real(client), t.targets) || !config.IsVariableName(name) {
			continue
		}
		t.generate("clients/"+name, "#!/bin/sh\nexec "+quoted+` "$@"`+"\n")
		variable, hook := "MAMBA_EXE", `eval "$(`+quoted+` shell hook --shell bash)"`
		if client == env["CONDA_EXE"] {
			variable, hook = "CONDA_EXE", ". "+console.QuoteSh(condaRoot(client)+"/etc/profile.d/conda.sh")
		}
		t.set(variable, literal(client))
		t.functions += fmt.Sprintf(`%[1]s() { unset -f %[1]s; %[2]s && %[1]s "$@"; }`+"\n", name, hook)
	}
	if t.functions != "" {
		t.searchFirst("PATH", insideFiles+"/clients")
	}
	if env["CONDA_PREFIX"] != "" && env["CONDA_SHLVL"] != "" { // the environments below the active one are not here
		t.set("CONDA_SHLVL", literal("1"))
		t.set("CONDA_DEFAULT_ENV", literal(env["CONDA_DEFAULT_ENV"]))
	}
}
