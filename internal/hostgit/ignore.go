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
	output, err := g.run(invocation{gitDir: gitDir, index: index}, "-c", "core.fsmonitor=", "ls-files", "--stage", "-z")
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
	excludesFile = filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), os.Getenv("HOME")+"/.config"), "git", "ignore")
	for _, setting := range parse(output) {
		switch setting.Key {
		case "core.excludesfile":
			excludesFile = setting.PathFrom(top)
		case "core.ignorecase":
			ignoreCase = !slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(setting.Value))
		}
	}
	return excludesFile, ignoreCase, err
}
