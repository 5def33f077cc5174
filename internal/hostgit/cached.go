package hostgit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/paths"
)

// cachedAnswer is an answer, which holds while the files behind it keep their stamps.
type cachedAnswer struct {
	Stamps   map[string]string
	Settings []Setting
}

// stamp uses the change time, which no program can set back.
func stamp(path string) string {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil {
		return ""
	}
	return fmt.Sprint(stat.Ino, stat.Size, stat.Ctim)
}

// keptKeys are read by the launcher, beside those that are Shared.
var keptKeys = []string{"core.hookspath", "core.fsmonitor", "core.worktree", "core.bare", "core.repositoryformatversion", "extensions.refstorage", "extensions.worktreeconfig"}

// recall spares a repeat run from starting git. Only the keys that a run reads are kept, so no credential is.
func (g Git) recall(key string, files []string, ask func() ([]Setting, error)) ([]Setting, error) {
	program, _ := g.Programs.Find("git")
	files = append(files, program)
	path := filepath.Join(g.CacheDir, "git-"+paths.Digest(program, key, fmt.Sprint(keptKeys, sharedKeys, unsharedKeys)))
	var m cachedAnswer
	if content, err := os.ReadFile(path); g.CacheDir != "" && err == nil && json.Unmarshal(content, &m) == nil &&
		!slices.ContainsFunc(slices.Collect(maps.Keys(m.Stamps)), func(file string) bool { return stamp(file) != m.Stamps[file] }) {
		return m.Settings, nil
	}
	m = cachedAnswer{Stamps: map[string]string{}}
	for _, file := range files {
		m.Stamps[file] = stamp(file)
	}
	settings, err := ask()
	if errors.Is(err, ErrTimeout) {
		return nil, err
	}
	for _, setting := range settings {
		for _, file := range []string{setting.File, setting.Included()} {
			if _, stamped := m.Stamps[file]; !stamped && filepath.IsAbs(file) {
				m.Stamps[file] = stamp(file)
			}
		}
		if shared, is := setting.Shared(); is {
			m.Settings = append(m.Settings, shared)
		} else if strings.HasSuffix(setting.Key, ".path") || slices.Contains(keptKeys, setting.Key) {
			m.Settings = append(m.Settings, setting)
		}
	}
	if content, _ := json.Marshal(m); err == nil && g.Remember {
		_ = renameio.WriteFile(path, content, 0o600) // at worst we ask again
	}
	return m.Settings, nil
}

// Settings lists the settings that are Shared, or that name programs or files, as they apply in
// a work tree's gitDir or, if that is empty, outside any repository.
func (g Git) Settings(gitDir, common string) ([]Setting, error) {
	home := g.Programs.Getenv("HOME")
	files := []string{
		cmp.Or(g.Programs.Getenv("GIT_CONFIG_SYSTEM"), "/etc/gitconfig"), cmp.Or(g.Programs.Getenv("GIT_CONFIG_GLOBAL"), home+"/.gitconfig"),
		cmp.Or(g.Programs.Getenv("XDG_CONFIG_HOME"), home+"/.config") + "/git/config",
	}
	if gitDir != "" { // an include may depend on the branch
		files = append(files, common+"/config", gitDir+"/config.worktree", gitDir+"/HEAD")
	}
	overrides := slices.DeleteFunc(g.Programs.Environ(), func(variable string) bool { return !strings.HasPrefix(variable, "GIT_CONFIG_") })
	return g.recall(fmt.Sprint(files, overrides), files, func() ([]Setting, error) {
		output, err := g.run(invocation{gitDir: gitDir}, "config", "--list", "--null", "--show-origin")
		if err != nil && !errors.Is(err, ErrTimeout) {
			var outsideErr error
			output, outsideErr = g.run(invocation{}, "config", "--list", "--null", "--show-origin")
			err = errors.Join(err, outsideErr)
		}
		return parse(output), err
	})
}

// Paths lists the settings that name files in the text of one config file.
func (g Git) Paths(text string) ([]Setting, error) {
	return g.recall(text, nil, func() ([]Setting, error) { return g.Parse(text) })
}
