package plan

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/skills"
)

const (
	inheritReason = "inherit_config"
	// offeredMark, in a home, records that the user has heard of inherit_config.
	offeredMark = ".agent-container-offered"
	// linkDepth is how far down in a folder of the user's a link is followed.
	linkDepth = 2
)

// setupPlan is what the agent gets of the user's own setup. It is all mounts, arguments and variables, so none of it stays in the home.
type setupPlan struct {
	additions
	args []text
	// instructions go into the file that also describes the sandbox, and skills into the folder of skills.
	instructions []string
	skills       []skills.Skill
	// sources are the host's paths that the setup was read from.
	sources []string
	secrets map[string]string
	// covers has the generated file for each host path in the home that one covers.
	covers map[string]string
}

type setupPlanner struct {
	request  Request
	resolved *ResolvedPaths
	home     agentHome
	project  project
	// listed is what the user's own mounts show.
	listed    visibility
	variables map[string]string
	links     paths.Links
	// from is the host's folder, and to is its place inside.
	from, to          string
	brought, withheld []string
	unshown           []string
	problems          []error
	out               setupPlan
}

func planSetup(request Request, resolved *ResolvedPaths, project project, listed visibility, variables map[string]string, links paths.Links) (setupPlan, error) {
	agent, home := request.Agent, resolved.home
	if agent == nil {
		return setupPlan{}, nil
	}
	s := &setupPlanner{
		request: request, resolved: resolved, home: home, project: project, listed: listed, variables: variables, links: links,
		from: setupPath(request, "."), to: filepath.Join(home.inside, cmp.Or(agent.Setup.To, agent.State)),
	}
	s.out.secrets, s.out.covers = map[string]string{}, map[string]string{}
	for _, entry := range home.auth {
		if !request.Task.HomeOnly && overlapsGuidance(agent, entry.target) {
			s.show(entry.resolved, filepath.Join(home.inside, entry.target), entry.setting, 0)
		}
	}
	switch setting := request.Config.InheritConfig; {
	case request.Task.HomeOnly || request.Unapproved:
	case config.On(setting) || home.sharesHostState:
		s.inherit(config.On(setting))
	case setting == nil && !request.Task.Exec && home.state.resolved == "":
		s.offer()
	}
	s.showManaged()
	return s.out, limited(s.problems)
}

// matches lists the names in the host's folder that match.
func (s *setupPlanner) matches(patterns ...string) (names []string) {
	for _, pattern := range patterns {
		found, _ := doublestar.Glob(os.DirFS(s.from), pattern)
		names = append(names, found...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// offer tells the user, once for each home, that a setup was left outside.
func (s *setupPlanner) offer() {
	if !paths.IsDir(s.from) || paths.Exists(filepath.Join(s.home.dir.resolved, offeredMark)) {
		return
	}
	s.out.seeds = append(s.out.seeds, Seed{Root: s.home.dir.resolved, Name: offeredMark})
	declared := s.request.Agent.Setup
	names := s.matches(slices.Concat(declared.Files, declared.Plugins)...)
	for _, dir := range declared.Skills {
		if found, _ := skills.Find([]string{setupPath(s.request, dir)}); len(found) > 0 {
			names = append(names, "skills")
		}
	}
	for _, settings := range declared.Settings {
		for _, path := range s.settingsFiles(settings) {
			if table, _, err := readTable(path); err != nil || len(s.selected(settings, table)) > 0 {
				names = append(names, filepath.Base(path))
			}
		}
	}
	if names = slices.Compact(names); len(names) > 0 {
		s.out.note("your own setup of %s (%s) stays outside the sandbox; --inherit-config brings it", s.request.Agent.Name, shortList(names[:min(len(names), 6)]))
	}
}

// inherit brings the setup. Where the agent has the host's folder already, it brings what lies outside that.
func (s *setupPlanner) inherit(isAskedFor bool) {
	declared := s.request.Agent.Setup
	isMissing := func(path string) bool {
		if s.home.sharesHostState && paths.Within(s.links.Real(filepath.Dir(path)), s.home.state.resolved) {
			return false
		}
		return isAskedFor || s.links.Real(s.from) == s.home.state.resolved
	}
	for depth, patterns := range map[int][]string{linkDepth: declared.Files, 0: declared.Plugins} {
		for _, name := range s.matches(patterns...) {
			if path := filepath.Join(s.from, name); isMissing(path) && s.follows(path) {
				s.brought = append(s.brought, name)
				s.show(path, filepath.Join(s.to, name), inheritReason, depth)
			}
		}
	}
	for _, dir := range declared.Skills {
		if path := setupPath(s.request, dir); isAskedFor && isMissing(path) && s.addSkills(path) {
			s.brought = append(s.brought, "skills")
		}
	}
	for _, settings := range declared.Settings {
		for _, path := range s.settingsFiles(settings) {
			if isMissing(path) && s.follows(path) {
				s.bringSettings(settings, path)
			}
		}
	}
	s.report(isAskedFor)
}

func (s *setupPlanner) report(isAskedFor bool) {
	distinct := func(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }
	if isAskedFor || len(s.brought) > 0 {
		s.out.detail("inherited", shortList(distinct(s.brought))+" from "+console.Line(s.from))
	}
	if len(s.brought) > 0 && isAskedFor {
		s.out.tellAgent("The user's own commands, skills, hooks, plugins and MCP servers are read-only here; the user changes them outside.")
	}
	if names := shortList(distinct(s.withheld)); len(s.withheld) > 0 {
		s.out.detail("withheld", names)
		s.out.note("these secrets of your setup stay outside: %s; pass one with --env-var NAME, or silence this with --env-var NAME=", names)
		s.out.tellAgent("These secrets were left out of your settings, so what needs them fails until the user adds --env-var NAME: " + names + ".")
	}
	if len(s.unshown) > 0 {
		s.out.note("your setup refers to things outside the sandbox; to let one in, add:%s", console.Listing(distinct(s.unshown)))
	}
}

// follows reports whether a path of the setup exists, and leads through no link that an agent could have aimed elsewhere.
func (s *setupPlanner) follows(path string) bool {
	resolved, followed := s.links.Trace(path)
	if _, err := os.Stat(resolved); err != nil {
		if len(followed) > 0 && paths.Exists(path) || !errors.Is(err, fs.ErrNotExist) {
			s.out.note("%s is left out of your setup: %v", console.Line(path), errors.Unwrap(err))
		}
		return false
	}
	for _, link := range followed {
		dir := filepath.Dir(link)
		isPlanted := paths.WithinAny(link, s.resolved.agentWritten) || s.home.own.Store.WasWritable(dir)
		if isPlanted && !paths.Within(resolved, dir) && !s.listed.shows(resolved) {
			s.out.note("%s is left out of your setup, since an agent could have made the link %s; to bring it, add --ro-dir %s",
				console.Line(path), console.Line(link), console.Quote(filepath.Dir(resolved)))
			return false
		}
	}
	return true
}

func (s *setupPlanner) addSkills(dir string) bool {
	found, notes := skills.Find([]string{dir})
	found = slices.DeleteFunc(found, func(skill skills.Skill) bool { return !s.follows(skill.Dir) })
	for _, skill := range found {
		s.out.sources = append(s.out.sources, skill.Dir)
	}
	s.out.skills, s.out.notes = append(s.out.skills, found...), append(s.out.notes, notes...)
	return len(found) > 0
}
