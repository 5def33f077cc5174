package plan

import (
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/agentconfig"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/vendors"
)

// showPaths mounts the files and folders that the settings name as parts of the setup.
func (s *setupPlanner) showPaths(declared vendors.Settings, table agentconfig.Table, dir string) {
	for _, written := range declared.Paths {
		agentconfig.Each(table, strings.Split(written, "."), func(parent agentconfig.Table, key string) {
			path, _ := parent[key].(string)
			if rest, inHome := strings.CutPrefix(path, "~/"); inHome {
				path = filepath.Join(s.request.Config.Dirs.Home, rest)
			} else if path != "" && !filepath.IsAbs(path) {
				path = filepath.Join(dir, path)
			}
			if path == "" || !s.follows(path) {
				return
			}
			parent[key] = path
			target := s.translate(path).(string)
			isShown := slices.ContainsFunc(s.out.views, func(v view) bool { return paths.Within(target, v.Target) })
			if !isShown && (target != path || !s.listed.shows(path)) {
				s.show(path, target, inheritReason, 0)
			}
		})
	}
}

// translate gives paths in the host's folder their names inside, and notes what a command or a server's address needs beyond that.
func (s *setupPlanner) translate(value any) any {
	switch value := value.(type) {
	case string:
		if value == s.from {
			return s.to
		}
		return strings.ReplaceAll(value, s.from+"/", s.to+"/")
	case []any:
		for i := range value {
			value[i] = s.translate(value[i])
		}
	case agentconfig.Table:
		translated := agentconfig.Table{}
		for key, item := range value {
			s.followReferences(key, item)
			translated[s.translate(key).(string)] = s.translate(item)
		}
		return translated
	}
	return value
}

// isShown reports whether a path inside lies in something that the setup has mounted.
func (s *setupPlanner) isShown(target string) bool {
	return slices.ContainsFunc(s.out.views, func(v view) bool { return paths.Within(target, v.Target) })
}

// followReferences looks at what a command or a server's address needs from the host.
func (s *setupPlanner) followReferences(key string, value any) {
	text, _ := value.(string)
	items, _ := value.([]any)
	for _, item := range items {
		word, _ := item.(string)
		text += " " + word
	}
	switch cfg := s.request.Config; key {
	case "command", "args", "notify":
		for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\n\"';=", r) }) {
			s.followWord(word)
		}
	case "url", "httpUrl", "baseURL", "api_base":
		address, err := url.Parse(text)
		if err != nil || address.Hostname() != "localhost" && address.Hostname() != "127.0.0.1" || cfg.Network == config.NetworkHost {
			return
		}
		if ports, err := config.ParsePorts(address.Port()); err == nil && !slices.ContainsFunc(cfg.HostPorts, func(given config.Ports) bool { return given.Inside == ports.Inside }) {
			s.unshown = append(s.unshown, "--host-port "+address.Port())
		}
	}
}

// followWord brings a program from the agent's folder, and names the flag that would show a path elsewhere in the user's home.
func (s *setupPlanner) followWord(word string) {
	userHome, path := s.request.Config.Dirs.Home, word
	for _, prefix := range []string{"~/", "$HOME/", "${HOME}/"} {
		if rest, found := strings.CutPrefix(word, prefix); found {
			path = filepath.Join(userHome, rest)
		}
	}
	if path = filepath.Clean(path); !paths.Within(path, userHome) && !paths.Within(path, s.from) || path == userHome {
		return
	}
	info, err := os.Stat(path)
	switch dir := filepath.Dir(path); {
	case err != nil:
	case paths.Within(path, s.from):
		// Not any file: a status line may read the login.
		isScript := slices.Contains([]string{".sh", ".py", ".js", ".mjs", ".ts"}, filepath.Ext(path))
		isProgram := info.Mode().IsRegular() && (isScript || info.Mode()&0o100 != 0 && filepath.Ext(path) == "")
		if target := filepath.Join(s.to, paths.Rel(path, s.from)); isProgram && !s.home.sharesHostState && !s.isShown(target) && s.follows(path) {
			s.show(path, target, inheritReason, 0)
		}
	case !filepath.IsAbs(word) && s.home.inside != userHome:
		if !slices.ContainsFunc(s.home.auth, func(entry listedPath) bool { return paths.Within(path, entry.spelled) }) {
			s.unshown = append(s.unshown, "--auth-path "+console.Quote(path))
		}
	case s.listed.shows(s.links.Real(path)):
	case info.IsDir():
		s.unshown = append(s.unshown, "--ro-dir "+console.Quote(path))
	case dir != userHome:
		s.unshown = append(s.unshown, "--ro-dir "+console.Quote(dir))
	default:
		s.unshown = append(s.unshown, "--mount "+console.Quote(path+":"+path+":ro"))
	}
}
