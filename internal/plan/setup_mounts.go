package plan

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
	"github.com/agent-container/agent-container/vendors"
)

// overlapsGuidance reports whether a name in the home is, or holds, one that the launcher mounts itself.
func overlapsGuidance(agent *vendors.Agent, name string) bool {
	return agent != nil && slices.ContainsFunc([]string{agent.Instructions, agent.Skills}, func(own string) bool { return own != "" && paths.Within(filepath.Clean(own), name) })
}

// show makes a host path appear read-only at target. Links in it are followed down to depth.
func (s *setupPlanner) show(path, target, reason string, depth int) {
	agent, resolved, name := s.request.Agent, s.links.Real(path), paths.Rel(target, s.home.inside)
	inHome, isDir := paths.Within(target, s.home.inside), paths.IsDir(resolved)
	s.out.sources = append(s.out.sources, path)
	switch {
	case s.isTaken(target):
	case inHome && name == filepath.Clean(agent.Instructions):
		text, err := textfile.Read(resolved, textfile.MiB)
		s.out.instructions, s.problems = append(s.out.instructions, textfile.Unix(text)), appendProblem(s.problems, reason, err)
	case inHome && name == filepath.Clean(agent.Skills):
		s.addSkills(path)
	case isDir && (inHome && overlapsGuidance(agent, name) || holdsLink(resolved, depth)):
		s.showEntries(path, target, reason, depth)
	default:
		if file, err := os.OpenFile(resolved, textfile.OpenFlags, 0); err != nil {
			s.problems = appendProblem(s.problems, reason, err)
		} else {
			_ = file.Close()
		}
		s.keepMountPoint(target, isDir)
		s.out.mount(backend.Mount{Source: resolved, Target: target, ReadOnly: true, Reason: reason})
	}
}

func (s *setupPlanner) isTaken(target string) bool {
	return slices.ContainsFunc(s.out.views, func(v view) bool { return v.Target == target }) || slices.ContainsFunc(s.home.auth, func(entry listedPath) bool {
		return !overlapsGuidance(s.request.Agent, entry.target) && paths.Within(target, filepath.Join(s.home.inside, entry.target))
	})
}

func appendProblem(problems []error, reason string, err error) []error {
	if err == nil {
		return problems
	}
	return append(problems, fmt.Errorf("%s: %w; correct it, or run without this setting", reason, err))
}

// showEntries shows each entry of a folder by itself, in a generated folder that can hold other mount points too.
func (s *setupPlanner) showEntries(dir, target, reason string, depth int) {
	entries, err := os.ReadDir(dir)
	if len(entries) > MaxListed {
		entries, err = nil, fmt.Errorf("%s holds over %d entries", dir, MaxListed)
	}
	s.problems = appendProblem(s.problems, reason, err)
	s.generateFolder(target, reason)
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); s.follows(path) {
			s.show(path, filepath.Join(target, entry.Name()), reason, max(depth-1, 0))
		}
	}
}

func (s *setupPlanner) generateFolder(target, reason string) {
	if !s.isTaken(target) {
		s.out.mountOwn(backend.Mount{Source: s.out.generate("setup/"+paths.Digest(target)+"/", ""), Target: target, ReadOnly: true, Reason: reason})
	}
}

// keepMountPoint leaves a file's mount point in the home, since removing it would unmount it in other runs.
func (s *setupPlanner) keepMountPoint(target string, isDir bool) {
	if !isDir && !s.isShown(target) && paths.Within(target, s.home.inside) {
		s.seed(target, "")
	}
}

// seed creates a file in the home if it is missing, with what the agent takes for no setting at all.
func (s *setupPlanner) seed(target, content string) {
	if content == "" && strings.HasSuffix(target, ".json") {
		content = "{}"
	}
	root, name := s.home.locate(paths.Rel(target, s.home.inside))
	s.out.seeds = append(s.out.seeds, Seed{Root: root, Name: name, Content: content})
}

// protectSetup keeps the agent from changing the user's setup where a writable directory holds it, as a folder of dotfiles does.
func protectSetup(sources []string, cfg *config.Config, project project, visible visibility, links paths.Links) restrictions {
	sources = slices.DeleteFunc(realPaths(sources, links), func(path string) bool { return !visible.writable(path) })
	return protectAutoRun(sources, cfg.Unprotect, project, visible, links)
}

// checkSources refuses a setup that was read from a hidden file.
func (p setupPlan) checkSources(rules []rule, links paths.Links) error {
	for _, source := range p.sources {
		for _, r := range rules {
			if r.effect >= covered && paths.Within(links.Real(source), r.path) {
				return fmt.Errorf("%s, which is part of your setup, is covered by %s; drop one of the two", source, r.reason)
			}
		}
	}
	return nil
}

// holdsLink looks down to depth, but not into a clone, whose links are not the user's.
func holdsLink(dir string, depth int) bool {
	if depth == 0 || paths.Exists(filepath.Join(dir, ".git")) {
		return false
	}
	entries, _ := os.ReadDir(dir)
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		return entry.Type()&fs.ModeSymlink != 0 || entry.IsDir() && entry.Name() != "node_modules" && holdsLink(filepath.Join(dir, entry.Name()), depth-1)
	})
}
