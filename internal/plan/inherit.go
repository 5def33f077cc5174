package plan

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// inheritTools mounts the install prefix of each loaded module and active
// environment, and passes each variable's paths that lead into one of them.
func (p *planner) inheritTools() {
	prefixes := p.toolPrefixes()
	if len(prefixes) == 0 {
		p.Notes = append(p.Notes, "inherit_tools found no loaded module and no active conda or virtual environment")
	}
	for _, prefix := range prefixes {
		resolved := p.seen.Real(prefix)
		if p.shown(resolved) && resolved == prefix {
			continue
		}
		for _, target := range slices.Compact([]string{resolved, prefix}) {
			if !p.shown(filepath.Dir(target)) {
				p.add(backend.Mount{Source: resolved, Target: target, ReadOnly: true, Reason: "inherit_tools"})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Host.Env)) {
		kept := slices.DeleteFunc(filepath.SplitList(p.Host.Env[name]), func(dir string) bool { return !paths.WithinAny(dir, prefixes) })
		switch {
		case len(kept) == 0 || name[0] == '_' || name == "PWD" || name == "OLDPWD":
		case name == "PATH" || name == "LD_LIBRARY_PATH":
			p.command.Prepend[name] = strings.Trim(p.command.Prepend[name]+":"+strings.Join(kept, ":"), ":")
		default:
			p.command.set(name, literal(strings.Join(kept, ":")))
		}
	}
}

func (p *planner) toolPrefixes() []string {
	env := p.Host.Env
	found := []string{env["CONDA_PREFIX"], env["VIRTUAL_ENV"]}
	// The interpreter behind a virtual environment. If the agent can write that link, it is not followed.
	if venv := env["VIRTUAL_ENV"]; venv != "" && !paths.WithinAny(p.seen.Real(venv), p.agentWritten) {
		found = append(found, filepath.Dir(filepath.Dir(p.seen.Real(filepath.Join(venv, "bin/python")))))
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
		resolved, links := p.seen.Trace(prefix)
		planted := slices.ContainsFunc(links, func(link string) bool { return paths.WithinAny(link, p.agentWritten) })
		if filepath.IsAbs(prefix) && paths.IsDir(resolved) && !planted && !paths.Within(p.seen.Real(p.Config.Dirs.Home), resolved) &&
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
