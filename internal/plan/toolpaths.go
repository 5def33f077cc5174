package plan

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// hostTools are the parts of the host that inherit_tools shows.
type hostTools struct {
	// prefixes hold loaded modules and active environments. Variables that point into them are passed.
	prefixes listedPaths
	// support is what those need besides: interpreters, and the conda and module clients.
	support listedPaths
	modules modules
	// grants are for those that an agent's link may have chosen.
	grants []config.Grant
}

// toolFinder collects hostTools.
type toolFinder struct {
	hostTools
	env      map[string]string
	userHome string
	scope    linkScope
	links    paths.Links
}

func resolveTools(request Request, resolved *ResolvedPaths, links paths.Links) hostTools {
	if !config.On(request.Config.InheritTools) {
		return hostTools{}
	}
	env := request.Host.Env
	f := &toolFinder{env: env, userHome: links.Real(request.Config.Dirs.Home), scope: newLinkScope(request, resolved, links), links: links}
	f.modules = readModules(env, resolved.agentWritten, links)
	found := append(f.modules.prefixes(env), env["CONDA_PREFIX"])
	for name, value := range env {
		if strings.HasPrefix(name, "CONDA_PREFIX_") && slices.Contains(filepath.SplitList(env["PATH"]), value+"/bin") {
			found = append(found, value)
		}
	}
	for _, prefix := range slices.Sorted(slices.Values(found)) {
		if paths.IsDir(prefix) {
			f.add(&f.prefixes, prefix, "")
		}
	}
	f.addVenv(&f.prefixes, env["VIRTUAL_ENV"])
	if !request.Task.HomeOnly {
		f.addVenv(&f.support, filepath.Join(resolved.workdir, ".venv"))
	}
	for _, client := range condaClients(env) {
		if root := condaRoot(client); root != "" {
			client = root
		}
		f.add(&f.support, client, "")
	}
	if usesHostImage(request.Config.Settings) {
		for _, path := range f.modules.clientPaths(env) {
			f.add(&f.support, path, "")
		}
	}
	return f.hostTools
}

// add lists a path, and reports whether it may be shown. One that an agent could have chosen needs a purpose, for the user to approve.
func (f *toolFinder) add(list *listedPaths, path, purpose string) bool {
	entry := resolvePath("inherit_tools", filepath.Clean(path), f.links)
	entry.readOnly = true
	tooWide := append([]string{filepath.Join(f.userHome, ".local")}, backend.HostProgramDirs...)
	if !filepath.IsAbs(path) || !paths.Exists(entry.resolved) || paths.Within(f.userHome, entry.resolved) || slices.Contains(tooWide, entry.resolved) ||
		purpose == "" && f.scope.planted(entry) {
		return false
	}
	if purpose != "" && !f.scope.showsAlready(entry) && !paths.WithinAny(entry.resolved, slices.Concat(f.prefixes, f.support).resolved()) {
		f.grants = append(f.grants, config.LinkGrant(fmt.Sprintf("read %s, %s", entry.resolved, purpose), entry.resolved, true))
	}
	*list = append(*list, entry)
	return true
}

// addVenv adds a virtual environment, and the installation of its Python.
func (f *toolFinder) addVenv(list *listedPaths, venv string) {
	if !filepath.IsAbs(venv) || !paths.IsDir(venv) {
		return
	}
	dir, followed := f.links.Trace(venv)
	// A clone's links are no more the user's than an agent's.
	isForeign := anyWithin(append(followed, dir), f.scope.skillRoots)
	purpose := func(what string) string {
		if !isForeign {
			return ""
		}
		return what + " " + venv
	}
	settings, err := textfile.ReadIn(dir, "pyvenv.cfg", textfile.MiB)
	if isForeign && err != nil && len(followed) > 0 || !f.add(list, venv, purpose("which is linked as")) {
		return
	}
	hops := linkChain(filepath.Join(dir, "bin/python"))
	for line := range strings.Lines(settings) { // where the interpreter is a copy, only this leads on
		if key, value, _ := strings.Cut(line, "="); strings.TrimSpace(key) == "home" {
			hops = append(hops, filepath.Join(strings.TrimSpace(value), "python3"))
		}
	}
	prefix := ""
	for _, hop := range hops {
		if candidate := filepath.Dir(filepath.Dir(f.links.Real(hop))); prefix == "" && isPython(candidate) {
			prefix = candidate
		}
	}
	if !f.add(&f.support, prefix, purpose("the Python of")) {
		return
	}
	for _, hop := range hops { // uv and many sites reach an installation through a link
		if alias := filepath.Dir(filepath.Dir(hop)); alias != prefix && f.links.Real(alias) == prefix {
			f.add(&f.support, alias, "")
		}
	}
}

// linkChain lists path, and each path that its links name in turn.
func linkChain(path string) []string {
	const most = 8
	chain := []string{path}
	for target, err := os.Readlink(path); err == nil && len(chain) < most; target, err = os.Readlink(path) {
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		path = filepath.Clean(target)
		chain = append(chain, path)
	}
	return chain
}

// isPython looks for the file by which Python itself finds its installation.
func isPython(prefix string) bool {
	for _, lib := range []string{"lib", "lib64"} {
		entries, _ := os.ReadDir(filepath.Join(prefix, lib))
		for _, entry := range entries {
			if strings.HasPrefix(entry.Name(), "py") && paths.IsFile(filepath.Join(prefix, lib, entry.Name(), "os.py")) {
				return true
			}
		}
	}
	return false
}

// condaClients are the programs behind the shell functions conda, mamba and micromamba.
func condaClients(env map[string]string) []string {
	return slices.DeleteFunc([]string{env["CONDA_EXE"], env["MAMBA_EXE"]}, func(path string) bool { return !paths.IsFile(path) })
}

// condaRoot is the installation that a client is part of, or "" for micromamba, which is one file.
func condaRoot(client string) string {
	if root := filepath.Dir(filepath.Dir(client)); filepath.Base(client) != "micromamba" && paths.IsDir(root+"/conda-meta") {
		return root
	}
	return ""
}
