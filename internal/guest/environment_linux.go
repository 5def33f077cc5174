package guest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/wire"
)

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	driverDir   = "/.singularity.d/libs"
	// wslDriverDir is the same on WSL2. It also holds nvidia-smi.
	wslDriverDir = "/usr/lib/wsl/lib"
)

// adoptEnvironment lays the command's variables over the image's, in the guest's own environment.
// It returns a warning for the user, or "".
func adoptEnvironment(command wire.Command) (warning string) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "APPTAINER") || strings.HasPrefix(name, "SINGULARITY") || name == "PS1" || name == "PROMPT_COMMAND" {
			_ = os.Unsetenv(name) // the engine's own, so that both engines look alike
		}
		if strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
			_ = os.Unsetenv(name) // the plan sets these; Podman adds its own, which may hold a password
		}
	}
	if os.Getenv("PATH") == "" {
		_ = os.Setenv("PATH", defaultPath)
	}
	_ = os.Setenv("SHELL", "/bin/sh")
	if paths.Exists("/bin/bash") {
		_ = os.Setenv("SHELL", "/bin/bash")
	}
	for _, variable := range command.Locale {
		name, locale, _ := strings.Cut(variable, "=")
		if !hasLocale(locale) {
			locale = "C.UTF-8" // a missing one would fall back to ASCII
		}
		_ = os.Setenv(name, locale)
	}
	if !command.FakeOwners { // a build runs as Docker's RUN does, without the ENTRYPOINT
		dropUnwritable()
		setAll(slices.DeleteFunc(slices.Clone(command.Env), func(variable string) bool { return strings.HasPrefix(variable, "BASH_ENV=") }))
		warning = activate()
	}
	if script := os.Getenv("BASH_ENV"); script != "" {
		_ = os.Setenv(wire.ImageBashEnv, script)
	}
	setAll(command.Env)
	for name, first := range command.Prepend {
		separator := ":"
		if strings.HasSuffix(name, "_OPTIONS") { // such as the JVM's
			separator = " "
		}
		_ = os.Setenv(name, strings.Trim(first+separator+os.Getenv(name), separator))
	}
	searchDrivers()
	translateTerminal()
	translateEditors()
	if os.Getenv(wire.PNPMStore) != "" {
		adaptPackageManagers(command.Dir)
	}
	_ = os.Setenv(wire.StartPath, os.Getenv("PATH"))
	_ = os.Setenv("PWD", command.Dir)
	return warning
}

func setAll(variables []string) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		_ = os.Setenv(name, value)
	}
}

// dropUnwritable drops the image's variables that send a program's files to a place that is missing or read-only here.
func dropUnwritable() {
	for _, name := range []string{
		"TMPDIR", "TMP", "TEMP", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "NPM_CONFIG_PREFIX", "NPM_CONFIG_CACHE", "npm_config_prefix", "npm_config_cache",
		"PIP_CACHE_DIR", "UV_CACHE_DIR", "UV_TOOL_DIR", "UV_TOOL_BIN_DIR", "CONDA_PKGS_DIRS", "GOPATH", "GOCACHE", "CARGO_HOME",
	} {
		if dir := os.Getenv(name); filepath.IsAbs(dir) && (os.MkdirAll(dir, 0o700) != nil || !isWritable(dir)) {
			_ = os.Unsetenv(name)
		}
	}
}

// translateTerminal replaces a TERM that the image has no description of. Every current terminal does what xterm does.
func translateTerminal() {
	const usual = "xterm-256color"
	term := os.Getenv("TERM")
	if term == "" || term == usual || term == "dumb" {
		return
	}
	dirs := append(filepath.SplitList(os.Getenv("TERMINFO_DIRS")),
		os.Getenv("TERMINFO"), "/lib/terminfo", "/usr/share/terminfo", "/etc/terminfo", os.Getenv("HOME")+"/.terminfo")
	if !slices.ContainsFunc(dirs, func(dir string) bool { return paths.IsFile(filepath.Join(dir, term[:1], term)) }) {
		_ = os.Setenv("TERM", usual)
	}
}

// translateEditors replaces an editor that is not here by one that is.
func translateEditors() {
	for _, name := range []string{"EDITOR", "VISUAL"} {
		wanted := os.Getenv(name)
		if wanted == "" {
			continue
		}
		program, options, _ := strings.Cut(wanted, " ")
		_ = os.Unsetenv(name)
		for _, editor := range []string{wanted, strings.TrimSpace(filepath.Base(program) + " " + options), "nano", "vim", "vi"} {
			if _, err := exec.LookPath(strings.Split(editor, " ")[0]); err == nil {
				_ = os.Setenv(name, editor)
				break
			}
		}
	}
}

// searchDrivers has programs search the folder where Apptainer puts GPU drivers, in any image
// and after any LD_LIBRARY_PATH of the user's. While it is empty, it would only slow them.
func searchDrivers() {
	const variable = "LD_LIBRARY_PATH"
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv(variable)), func(dir string) bool { return dir == driverDir })
	if libraries, _ := os.ReadDir(driverDir); len(libraries) > 0 {
		dirs = append(dirs, driverDir)
	}
	if paths.Exists("/dev/dxg") {
		dirs = append(dirs, wslDriverDir)
		_ = os.Setenv("PATH", os.Getenv("PATH")+":"+wslDriverDir)
	}
	if _ = os.Unsetenv(variable); len(dirs) > 0 {
		_ = os.Setenv(variable, strings.Join(dirs, ":"))
	}
}

func hasLocale(locale string) bool {
	language, _, _ := strings.Cut(locale, ".")
	return language == "C" || language == "POSIX" ||
		paths.Exists("/usr/lib/locale/locale-archive") || paths.Exists("/usr/lib/locale/"+language+".utf8")
}
