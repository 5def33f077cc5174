package homes

import (
	"bufio"
	"encoding/json"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/tidwall/gjson"

	"github.com/agent-container/agent-container/internal/textfile"
	"github.com/agent-container/agent-container/vendors"
)

// cachesAndHistories are never carried over: they can be fetched again, or tell of every project.
var cachesAndHistories = []string{
	".cache", ".npm", ".cargo/{registry,git}", ".rustup/{downloads,tmp}", "go/pkg", ".gradle/caches", ".m2/repository", ".nv",
	".bun/install/cache", ".local/share/pnpm/store", ".yarn/berry/cache", ".nvm/.cache", "{.conda,.mamba,micromamba,miniconda3,miniforge3}/pkgs",
	".*_history", ".*hst", ".viminfo", ".ipython/*/history.sqlite*", ".local/state", ".local/share/{fish,rtk}",
}

// toolsAndSettings are all that is carried over around the folder of an agent that does not say where its conversations are.
var toolsAndSettings = []string{
	".{profile,bashrc,bash_profile,bash_aliases,zshrc,inputrc,vimrc,gitconfig,npmrc,condarc}", ".config/{git,pip,uv}",
	"bin", ".local/{bin,lib,include}", ".local/share/{uv,pipx,pkgx,mise,pnpm}", "go/bin",
	".{cargo,rustup,nvm,npm-global,bun,deno,pyenv,pkgx,pixi,conda,venv}", "{micromamba,miniconda3,miniforge3}",
}

// selection is what one project gets of the old home.
type selection struct {
	entries []entry
	filters map[string]filter

	home     Home
	declared vendors.Upgrade
	// isCautious is set for an agent that declares nothing.
	isCautious bool
	state      string
	// owned holds the names that go with the project's conversations, and ids holds their ids.
	owned, ids map[string]bool
	// isOurs remembers whether a directory belongs to the project.
	isOurs map[string]bool
}

func (h Home) choose(old *os.Root) (*selection, error) {
	s := &selection{home: h, filters: map[string]filter{}, owned: map[string]bool{}, ids: map[string]bool{}, isOurs: map[string]bool{}}
	var keep []string
	if v := h.Vendor; v != nil {
		s.state, s.isCautious = filepath.Clean(v.State), v.Upgrade == nil
		inState := slices.Concat([]string{v.Login.File}, slices.Collect(maps.Keys(v.Login.Also)))
		if s.isCautious {
			inState = append(inState, v.StateProtect...)
		} else {
			s.declared = *v.Upgrade
			inState = append(inState, s.declared.Keep...)
		}
		for _, name := range slices.DeleteFunc(inState, func(name string) bool { return name == "" }) {
			keep = append(keep, filepath.Join(s.state, name))
		}
		keep = append(keep, filepath.Clean(v.Skills), filepath.Clean(v.Instructions))
	}
	// Any agent may have been run by hand in this home.
	skipped := slices.Clone(cachesAndHistories)
	for _, v := range h.Catalog {
		state := filepath.Clean(v.State)
		if skipped = append(skipped, state+".*"); state != s.state {
			skipped = append(skipped, state)
		}
	}
	all, err := walk(old, ".", func(name string) bool { return name != s.state && matchesAny(skipped, name) })
	if err != nil {
		return nil, err
	}
	s.findConversations(old, all)
	s.addFilters()
	for _, e := range all {
		inState := anyUpFrom(e.name, func(name string) bool { return name == s.state }) || s.state == "."
		isKept := func(name string) bool {
			return s.owned[name] || matchesAny(keep, name) || !inState && matchesAny(toolsAndSettings, name)
		}
		if !inState && !s.isCautious || s.filters[e.name] != nil || anyUpFrom(e.name, isKept) {
			s.entries = append(s.entries, e)
		}
	}
	return s, nil
}

// remarks says what the project did not get.
func (s *selection) remarks() string {
	switch {
	case s.isCautious:
		return "; its conversations and other files stay there, since " + s.home.Vendor.Name + "'s agent.toml has no [upgrade]"
	case s.declared.Leaves != "":
		return "; " + s.declared.Leaves + " stay there"
	}
	return ""
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, name) })
}

// anyUpFrom reports whether a relative name, or a directory above it, satisfies test.
func anyUpFrom(name string, test func(string) bool) bool {
	for ; name != "."; name = filepath.Dir(name) {
		if test(name) {
			return true
		}
	}
	return false
}

// owns reports whether a run in dir would get this project's home.
func (s *selection) owns(dir string) bool {
	if _, asked := s.isOurs[dir]; !asked {
		s.isOurs[dir] = filepath.IsAbs(dir) && s.home.Store.Project(filepath.Clean(dir), s.home.UserHome) == s.home.Project
	}
	return s.isOurs[dir]
}

func (s *selection) findConversations(old *os.Root, all []entry) {
	for _, declared := range s.declared.Conversations {
		for _, e := range all {
			if !e.kind.IsRegular() || !doublestar.MatchUnvalidated(filepath.Join(s.state, declared.Files), e.name) {
				continue
			}
			cwd, id := readOrigin(old, e.name, declared)
			if !s.owns(cwd) {
				continue
			}
			s.owned[e.name], s.ids[id] = true, id != ""
			dir, _ := filepath.Rel(s.state, filepath.Dir(e.name))
			for _, name := range declared.With {
				// The agent wrote the id, and must not name a directory of its choice with it.
				if !strings.Contains(name, "{{ID}}") || strings.Trim(id, ".") != "" && !strings.Contains(id, "/") {
					s.owned[filepath.Join(s.state, strings.NewReplacer("{{DIR}}", dir, "{{ID}}", id).Replace(name))] = true
				}
			}
		}
	}
}

// readOrigin returns the directory in which a conversation began, and its id.
func readOrigin(old *os.Root, name string, declared vendors.Conversations) (cwd, id string) {
	file, _, err := openFile(old, name)
	if err != nil {
		return "", ""
	}
	defer file.Close()
	start := io.LimitReader(file, 32*textfile.MiB)
	if declared.Cwd == "" {
		for lines := bufio.NewScanner(start); lines.Scan(); {
			if cwd, found := strings.CutPrefix(lines.Text(), declared.CwdAfter); found {
				return strings.Trim(cwd, `"'`), ""
			}
		}
		return "", ""
	}
	for values := json.NewDecoder(start); cwd == ""; {
		var value json.RawMessage
		if values.Decode(&value) != nil {
			break
		}
		cwd, id = gjson.GetBytes(value, declared.Cwd).Str, gjson.GetBytes(value, declared.ID).Str
	}
	return cwd, id
}
