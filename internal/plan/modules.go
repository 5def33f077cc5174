package plan

import (
	"cmp"
	_ "embed"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

//go:embed recipes/module.sh
var moduleFunction string

// modules is what the loaded modulefiles say, of Lmod or of Environment Modules.
type modules struct {
	text string
	// variables are those that they set, and secrets those of them that look like a credential.
	variables, secrets []string
	// secretFiles set one of the secrets.
	secretFiles []string
}

// readModules skips a file that an agent could have written since it was loaded, and so could name any of the user's variables.
func readModules(env map[string]string, agentWritten []string, links paths.Links) (m modules) {
	setter := regexp.MustCompile(`(?m)^(?:[^#\n-]*?[\s;{])?(?:setenv|pushenv|(?:prepend|append)[-_]path)[\s({]+(?:-\S+\s+(?:\W+\s+)?)?["']?(\w+)(?:["']\s*,|\s|"\s+[^.\s])`)
	for _, file := range filepath.SplitList(env["_LMFILES_"]) {
		if resolved, followed := links.Trace(file); anyWithin(append(followed, resolved), agentWritten) {
			continue
		}
		text, _ := textfile.Read(file, textfile.MiB)
		m.text += text + "\n"
		for _, match := range setter.FindAllStringSubmatch(strings.ReplaceAll(text, ";", ";\n"), -1) {
			if name := match[1]; looksSecret(name, env[name]) {
				m.secrets, m.secretFiles = append(m.secrets, name), append(m.secretFiles, links.Real(file))
			} else {
				m.variables = append(m.variables, name)
			}
		}
	}
	return m
}

func looksSecret(name, value string) bool {
	_, afterScheme, _ := strings.Cut(value, "://")
	return strings.Contains(afterScheme, "@") || slices.ContainsFunc(strings.Split(strings.ToUpper(name), "_"), func(word string) bool {
		return slices.ContainsFunc([]string{"KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "CREDENTIALS", "HEADERS"}, func(end string) bool { return strings.HasSuffix(word, end) })
	})
}

// prefixes lists where the loaded modules are installed.
func (m modules) prefixes(env map[string]string) (found []string) {
	for name, value := range env {
		if strings.HasPrefix(name, "EBROOT") {
			found = append(found, value)
		}
	}
	for _, name := range []string{"PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH"} {
		for _, dir := range filepath.SplitList(env[name]) {
			prefix := filepath.Clean(dir)
			if slices.Contains([]string{"bin", "sbin", "lib", "lib64", "include"}, filepath.Base(prefix)) {
				prefix = filepath.Dir(prefix)
			}
			if belongsToModule(prefix, m.text, filepath.SplitList(env["LOADEDMODULES"])) {
				found = append(found, prefix)
			}
		}
	}
	return found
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

// moduleClient is the program behind the shell function module, or "".
func moduleClient(env map[string]string) string { return cmp.Or(env["LMOD_CMD"], env["MODULES_CMD"]) }

// clientPaths lists what that program needs: itself, its interpreter, its settings and the modulefiles.
func (m modules) clientPaths(env map[string]string) []string {
	client := moduleClient(env)
	if !paths.IsFile(client) {
		return nil
	}
	needed := []string{filepath.Dir(filepath.Dir(client)), env["MODULESHOME"], "/etc/lmod", "/etc/environment-modules"}
	script, _ := textfile.Read(client, 8*textfile.MiB)
	if words := strings.Fields(strings.TrimPrefix(script[:min(len(script), 256)], "#!")); strings.HasPrefix(script, "#!") && len(words) > 0 {
		needed = append(needed, filepath.Dir(filepath.Dir(words[0])))
	}
	for _, name := range []string{"MODULEPATH", "LMOD_PACKAGE_PATH", "LMOD_RC", "LMOD_MODULERCFILE", "MODULERCFILE"} {
		needed = append(needed, filepath.SplitList(env[name])...)
	}
	return slices.DeleteFunc(needed, func(path string) bool { return path == "" || anyWithin(m.secretFiles, []string{paths.Real(path)}) })
}

// isClientState reports whether a variable is how the client remembers what is loaded. A stack holds a variable's earlier values.
func isClientState(name string) bool {
	return !strings.Contains(name, "_STACK_") && !strings.Contains(name, "_PUSHENV_") &&
		slices.ContainsFunc([]string{"LMOD_", "__LMOD_", "_ModuleTable", "MODULEPATH", "MODULERC", "MODULES", "__MODULES_", "LOADEDMODULES", "_LMFILES_"}, func(start string) bool {
			return strings.HasPrefix(name, start)
		})
}
