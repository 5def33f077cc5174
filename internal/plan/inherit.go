package plan

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// inheritTools mounts the install prefix of each loaded module and active
// environment, and passes each variable's paths that lead into one of them.
func inheritTools(request Request, agentWritten []string, visible visibility, links paths.Links) (out additions) {
	if !config.On(request.Config.InheritTools) {
		return out
	}
	env := request.Host.Env
	prefixes := toolPrefixes(env, links.Real(request.Config.Dirs.Home), agentWritten, links)
	if len(prefixes) == 0 {
		out.note("inherit_tools found no loaded module and no active conda or virtual environment")
	}
	visible = maps.Clone(visible)
	for _, prefix := range prefixes {
		resolved := links.Real(prefix)
		if visible.shows(resolved) && resolved == prefix {
			continue
		}
		for _, target := range slices.Compact([]string{resolved, prefix}) {
			if !visible.shows(filepath.Dir(target)) {
				out.mount(backend.Mount{Source: resolved, Target: target, ReadOnly: true, Reason: "inherit_tools"})
				visible[resolved] = false
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		kept := slices.DeleteFunc(filepath.SplitList(env[name]), func(dir string) bool { return !paths.WithinAny(dir, prefixes) })
		switch {
		case len(kept) == 0 || name[0] == '_' || name == "PWD" || name == "OLDPWD":
		case name == "PATH" || name == "LD_LIBRARY_PATH":
			out.searchFirst(name, strings.Join(kept, ":"))
		default:
			out.set(name, literal(strings.Join(kept, ":")))
		}
	}
	return out
}

func toolPrefixes(env map[string]string, userHome string, agentWritten []string, links paths.Links) []string {
	found := []string{env["CONDA_PREFIX"], env["VIRTUAL_ENV"]}
	// The interpreter behind a virtual environment. If the agent can write that link, it is not followed.
	if venv := env["VIRTUAL_ENV"]; venv != "" && !paths.WithinAny(links.Real(venv), agentWritten) {
		found = append(found, filepath.Dir(filepath.Dir(links.Real(filepath.Join(venv, "bin/python")))))
	}
	for name, value := range env {
		if strings.HasPrefix(name, "EBROOT") || strings.HasPrefix(name, "CONDA_PREFIX_") && slices.Contains(filepath.SplitList(env["PATH"]), value+"/bin") {
			found = append(found, value)
		}
	}
	var modulefiles strings.Builder
	for _, file := range filepath.SplitList(env["_LMFILES_"]) {
		text, _ := textfile.Read(file, textfile.MiB)
		modulefiles.WriteString(text)
	}
	for _, name := range []string{"PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH"} {
		for _, dir := range filepath.SplitList(env[name]) {
			prefix := filepath.Clean(dir)
			if slices.Contains([]string{"bin", "sbin", "lib", "lib64", "include"}, filepath.Base(prefix)) {
				prefix = filepath.Dir(prefix)
			}
			if belongsToModule(prefix, modulefiles.String(), filepath.SplitList(env["LOADEDMODULES"])) {
				found = append(found, prefix)
			}
		}
	}
	var prefixes []string
	for _, prefix := range slices.Sorted(slices.Values(found)) {
		resolved, followed := links.Trace(prefix)
		planted := anyWithin(followed, agentWritten)
		if filepath.IsAbs(prefix) && paths.IsDir(resolved) && !planted && !paths.Within(userHome, resolved) &&
			!slices.Contains(backend.HostProgramDirs, resolved) && !paths.WithinAny(prefix, prefixes) {
			prefixes = append(prefixes, filepath.Clean(prefix))
		}
	}
	return prefixes
}

// belongsToModule keeps the user's own directories on PATH out of the sandbox: a
// prefix must be spelled in a loaded modulefile, or carry a loaded module's name and version.
func belongsToModule(prefix, modulefiles string, loaded []string) bool {
	for _, end := range []string{`"`, `'`, "\n", " ", "/bin", "/lib", "/include"} {
		if strings.Contains(modulefiles, prefix+end) {
			return true
		}
	}
	return slices.ContainsFunc(loaded, func(module string) bool {
		name, version, versioned := strings.Cut(strings.ToLower(module), "/")
		lower := strings.ToLower(prefix)
		return versioned && strings.Contains(lower, name) && strings.Contains(lower, version)
	})
}
