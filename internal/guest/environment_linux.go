package guest

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/wire"
)

const (
	defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	driverDir   = "/.singularity.d/libs"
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
	if script := os.Getenv("BASH_ENV"); script != "" {
		_ = os.Setenv(wire.ImageBashEnv, script)
	}
	for _, variable := range command.Env {
		name, value, _ := strings.Cut(variable, "=")
		_ = os.Setenv(name, value)
	}
	for name, first := range command.Prepend {
		_ = os.Setenv(name, strings.Trim(first+":"+os.Getenv(name), ":"))
	}
	for name, last := range command.Append {
		_ = os.Setenv(name, strings.Trim(os.Getenv(name)+":"+last, ":"))
	}
	searchDrivers()
	_ = os.Setenv("PWD", command.Dir)
	return ""
}

// searchDrivers has programs search the folder where Apptainer puts GPU drivers, in any image
// and after any LD_LIBRARY_PATH of the user's. While it is empty, it would only slow them.
func searchDrivers() {
	const variable = "LD_LIBRARY_PATH"
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv(variable)), func(dir string) bool { return dir == driverDir })
	if libraries, _ := os.ReadDir(driverDir); len(libraries) > 0 {
		dirs = append(dirs, driverDir)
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
