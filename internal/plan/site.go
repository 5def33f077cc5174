package plan

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
)

// ApplySite holds a finished plan to the site's rules, so that it does not matter which step added a mount or a host.
// It drops the agent's own hosts that they do not allow, and refuses everything else.
func (p *Plan) ApplySite(request Request) error {
	cfg := request.Config
	if len(cfg.Site.Files)+len(cfg.Site.Rules) == 0 {
		return nil
	}
	for _, rule := range cfg.Site.Rules {
		p.Details = append(p.Details, Detail{Name: "enforced", Text: rule.String() + " (" + rule.Place + ")"})
	}
	var allowed []string
	for _, host := range p.Policy.PublicHosts {
		if cfg.CheckHost(host, "") == nil {
			allowed = append(allowed, host)
		} else if secure := host + ":443"; cfg.CheckHost(secure, "") == nil {
			allowed = append(allowed, secure)
		}
	}
	p.Policy.PublicHosts = allowed
	return limited(slices.DeleteFunc(slices.Concat(p.refusedHosts(cfg), p.refusedMounts(request)), func(err error) bool { return err == nil }))
}

func (p *Plan) refusedHosts(cfg *config.Config) (problems []error) {
	for _, host := range p.Policy.Hosts {
		problems = append(problems, cfg.CheckHost(host, "which this run needs"))
	}
	for _, listener := range p.Listeners {
		if listener.Broker != nil {
			for _, api := range append(slices.Collect(maps.Values(listener.Broker.Routes)), listener.Broker.Upstream) {
				port := cmp.Or(api.Port(), map[string]string{"http": "80"}[api.Scheme], "443")
				problems = append(problems, cfg.CheckHost(net.JoinHostPort(strings.ToLower(api.Hostname()), port), "the model API"))
			}
		}
		if ports := (config.Ports{Host: listener.HostPort, Inside: listener.HostPort}); ports.Host != 0 {
			problems = append(problems, cfg.CheckWidening(config.Settings{HostPorts: config.PortList{ports}}))
		}
	}
	return problems
}

func (p *Plan) refusedMounts(request Request) (problems []error) {
	cfg, links := request.Config, paths.Links{}
	shown := slices.Clone(p.Mounts)
	// What these hold gets inside too, though by no mount.
	for reason, read := range map[string][]string{"the workspace": {p.Workspace}, "env_files": cfg.EnvFiles, "guidelines": {cfg.Guidelines}} {
		for _, path := range read {
			if filepath.IsAbs(path) && (path != p.Workspace || request.Copy.Dir != "" && !request.Task.HomeOnly) {
				shown = append(shown, backend.Mount{Source: links.Real(path), ReadOnly: true, Reason: reason})
			}
		}
	}
	// One problem for each path is enough, and parents come first.
	first := func(onlyWritable bool, isRefused func(source string) bool) (what string) {
		for _, mount := range shown {
			if filepath.IsAbs(mount.Source) && (!onlyWritable || !mount.ReadOnly) && isRefused(mount.Source) {
				return fmt.Sprintf("%s (%s)", mount.Source, mount.Reason)
			}
		}
		return ""
	}
	for _, rule := range cfg.Site.Rules {
		patterns, action, advice := rule.Values, "showing ", "list directories that are neither in it nor above it"
		switch socket := request.Host.Env["SSH_AUTH_SOCK"]; {
		case rule.Key == config.NeverWrite:
			action, advice = "writing to ", "list it with --ro-dir"
		case rule.Key == "ssh_agent" && filepath.IsAbs(socket):
			patterns, action, advice = []string{escapeGlob(socket)}, "showing your ssh agent's socket in ", "leave it out"
		case rule.Key != config.NeverMount:
			continue
		}
		for _, pattern := range patterns {
			pattern = resolveLiteralPart(pattern, links)
			if what := first(rule.Key == config.NeverWrite, func(source string) bool { return overlaps(source, pattern) }); what != "" {
				problems = append(problems, rule.Refuse(action+what, advice))
			}
		}
	}
	// Later runs trust these, and ask nothing.
	for _, path := range append(slices.Clone(cfg.Site.Files), cfg.Site.SharedCache) {
		if path == "" {
			continue
		}
		path = links.Real(path)
		if what := first(true, func(source string) bool { return paths.Within(path, source) || paths.Within(source, path) }); what != "" {
			problems = append(problems, fmt.Errorf("%s would let the agent change the site's %s; list it with --ro-dir, or list less", what, path))
		}
	}
	return problems
}

const globCharacters = `*?[\`

func escapeGlob(path string) string {
	return strings.NewReplacer(`*`, `\*`, `?`, `\?`, `[`, `\[`, `\`, `\\`).Replace(path)
}

// resolveLiteralPart follows the links in the directories before a pattern's first wildcard.
func resolveLiteralPart(pattern string, links paths.Links) string {
	literal := pattern
	for strings.ContainsAny(literal, globCharacters) {
		literal = filepath.Dir(literal)
	}
	return filepath.Join(escapeGlob(links.Real(literal)), paths.Rel(pattern, literal))
}

// overlaps reports whether a real path lies in one that pattern matches, or may hold one.
// It lists no directory, since a pattern such as /home/*/.ssh would wake every automount.
func overlaps(path, pattern string) bool {
	isSlash := func(r rune) bool { return r == '/' }
	names, wanted := strings.FieldsFunc(path, isSlash), strings.FieldsFunc(pattern, isSlash)
	for i := range min(len(names), len(wanted)) {
		if matches, _ := filepath.Match(wanted[i], names[i]); !matches {
			return false
		}
	}
	for _, name := range wanted[min(len(names), len(wanted)):] {
		if strings.ContainsAny(name, globCharacters) {
			break
		}
		path = filepath.Join(path, name)
	}
	_, err := os.Lstat(path)
	return len(names) >= len(wanted) || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR)
}
