package hostgit

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Indexed lists every path in an index file, links and submodules too. If index is empty it is the repository's own.
func (g Git) Indexed(gitDir, index string) (paths []string, err error) {
	// For a sparse index, git may otherwise fetch the trees that it lacks.
	output, err := g.run(invocation{gitDir: gitDir, index: index}, "-c", "core.fsmonitor=", "-c", "protocol.allow=never", "ls-files", "--stage", "-z")
	for entry := range strings.SplitSeq(output, "\x00") {
		if _, path, _ := strings.Cut(entry, "\t"); path != "" {
			paths = append(paths, path)
		}
	}
	return paths, err
}

// IgnoreSettings returns core.excludesFile or its default, and core.ignoreCase, for the work tree at top.
func (g Git) IgnoreSettings(gitDir, top string) (excludesFile string, ignoreCase bool, err error) {
	output, err := g.run(invocation{gitDir: gitDir}, "config", "--list", "--null", "--show-origin")
	settings := parse(output)
	return UserFile(settings, "core.excludesfile", top, "ignore"), IsOn(settings, "core.ignorecase"), err
}

// UserFile returns the file that key names for the work tree at top or, if it is not set, the user's own of the given name.
func UserFile(settings []Setting, key, top, name string) string {
	file := filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), os.Getenv("HOME")+"/.config"), "git", name)
	for _, setting := range settings {
		if setting.Key == key {
			file = setting.PathFrom(top)
		}
	}
	return file
}

// IsOn reports whether key is set, and not to a word for false.
func IsOn(settings []Setting, key string) (on bool) {
	for _, setting := range settings {
		if setting.Key == key {
			on = !slices.Contains([]string{"false", "no", "off", "0", ""}, strings.ToLower(setting.Value))
		}
	}
	return on
}
