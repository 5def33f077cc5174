package plan

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

// gitConfig is what planning asks the host's git. An error means that it gave no answer.
type gitConfig interface {
	Settings(gitDir, common string) ([]hostgit.Setting, error)
	Paths(text string) ([]hostgit.Setting, error)
}

// withIgnoredConfig adds to the applied settings those of a damaged repository, which git ignores. An agent can
// damage one by deleting HEAD and repair it later. So the file is then read by itself, with what it includes.
func withIgnoredConfig(repo repository, git gitConfig) ([]hostgit.Setting, error) {
	settings, own := slices.Clip(repo.applied), filepath.Join(repo.common, "config")
	if firstOwn(settings, repo.common) >= 0 || !containsAny(repo.configText, "hookspath", "fsmonitor", "[include") {
		return settings, nil
	}
	const maxFiles = 20 // includes may form a cycle
	files := []string{own}
	for i := 0; i < len(files) && i < maxFiles; i++ {
		text, _ := textfile.Read(files[i], textfile.MiB)
		found, err := git.Paths(text)
		if err != nil {
			return nil, err
		}
		for _, setting := range found {
			setting.File = files[i]
			settings = append(settings, setting)
			if included := setting.Included(); included != "" {
				files = append(files, included)
			}
		}
	}
	return settings, nil
}

// containsAny ignores the case of text, as git does in keys.
func containsAny(text string, words ...string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

// autoRunPaths lists the hooks, and the included files, that a repository's configuration names.
func (r repository) autoRunPaths(links paths.Links) []string {
	if !r.configured {
		return nil
	}
	found := slices.Concat([]string{filepath.Join(r.top, ".gitmodules")}, r.namedFiles(false), r.namedFiles(true))
	if r.common == "" {
		return found
	}
	// A hook is often a link to a script in the work tree.
	hooks, _ := os.ReadDir(filepath.Join(r.common, "hooks"))
	for _, hook := range hooks {
		if hook.Type()&os.ModeSymlink != 0 {
			found = append(found, links.Real(filepath.Join(r.common, "hooks", hook.Name())))
		}
	}
	if resolved := links.Real(filepath.Join(r.common, "hooks")); !paths.Within(resolved, r.common) {
		found = append(found, resolved)
	}
	return found
}

// namedFiles lists the hooks directories that the configuration names, or else the files that every git command reads or runs.
func (r repository) namedFiles(hooks bool) (found []string) {
	for _, setting := range r.settings {
		path := setting.Included()
		if namesProgram(setting) {
			path = setting.PathFrom(r.top)
		}
		if path != "" && path != r.top && hooks == (setting.Key == "core.hookspath") {
			found = append(found, path)
		}
	}
	return found
}

func namesProgram(setting hostgit.Setting) bool {
	return setting.Key == "core.hookspath" || setting.Key == "core.fsmonitor" && strings.Contains(setting.Value, "/")
}

// relativeHooks lists the hooks and monitors that git looks for in each work tree, a new one included.
func (r repositories) relativeHooks() (names []string) {
	for _, repo := range r.all {
		for _, setting := range repo.settings {
			if name := filepath.Clean(setting.Value); namesProgram(setting) && filepath.IsLocal(name) && name != "." && name[0] != '~' {
				names = append(names, name)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
