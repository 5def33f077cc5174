package plan

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
)

// needlessEscape keeps the escapes that a glob needs, and drops the others, which doublestar leaves in a literal name.
var needlessEscape = regexp.MustCompile(`(\\[][*?{},\\^-])|\\(.)`)

// tree is a mounted host path under one of its names: its own, the one it was listed by, or the one it has inside.
type tree struct {
	name, source string
	// walked is false for the agent's private home and the host image, which a ** from above does not enter.
	walked bool
}

// hideSearch finds the host paths that hide patterns mean.
type hideSearch struct {
	// roots are where every relative pattern applies. One from a file above also applies beside that file.
	roots []string
	above []config.Above
	// auth are the credentials, which a pattern may name as they lie in the home.
	auth    listedPaths
	trees   []tree
	visible visibility
	links   paths.Links
	// globs collects the patterns that one look at a directory can try again.
	globs []Glob
}

func newHideSearch(cfg *config.Config, resolved *ResolvedPaths, project project, views []view, links paths.Links) *hideSearch {
	s := &hideSearch{above: cfg.Above, auth: resolved.home.auth, visible: visibleIn(views), links: links}
	if len(cfg.Hide) == 0 {
		return s
	}
	if state := resolved.home.state; state.setting == "auth_paths" {
		s.auth = append(slices.Clone(s.auth), state)
	}
	s.roots = slices.Concat(project.roots, s.auth.resolved())
	for _, skill := range resolved.skills {
		if paths.WithinAny(skill.spelled, cfg.SkillDirs) {
			s.roots = append(s.roots, skill.resolved)
		}
	}
	for _, v := range views {
		if v.kind != launcherView && filepath.IsAbs(v.Source) {
			walked := v.kind == userView || v.Source == resolved.home.state.resolved
			s.trees = append(s.trees, tree{v.Source, v.Source, walked}, tree{v.Target, v.Source, walked})
		}
	}
	for _, entry := range slices.Concat(project.entries(), s.auth) {
		s.trees = append(s.trees, tree{entry.spelled, entry.resolved, true})
	}
	slices.SortStableFunc(s.trees, func(a, b tree) int { return strings.Compare(a.name, b.name) })
	s.trees = slices.Compact(s.trees)
	return s
}

// candidates lists the paths that a pattern matches, and those that it names outright, which need not exist.
func (s *hideSearch) candidates(pattern string) (found []string) {
	roots := slices.Clone(s.roots)
	for _, above := range s.above {
		if slices.Contains(above.Settings.Hide, pattern) {
			roots = append(roots, filepath.Dir(above.Path))
		}
	}
	readings := []string{needlessEscape.ReplaceAllString(pattern, "$1$2")}
	// A backslash escapes the next character, but may have been meant as on Windows.
	if strings.Index(pattern, `\`) > 0 {
		readings = append(readings, filepath.Clean(strings.ReplaceAll(pattern, `\`, "/")))
	}
	for _, reading := range readings {
		if filepath.IsAbs(reading) {
			absolute, isMounted := s.absolute(reading)
			if found = append(found, absolute...); isMounted || reading == "/" {
				continue
			}
			// It leads into no mount, so it may be meant as in .gitignore, where / is the project's top.
			reading = reading[1:]
		}
		for _, root := range roots {
			found = append(found, s.below(root, reading)...)
		}
		for _, entry := range s.auth {
			if rest, inside := strings.CutPrefix(reading, entry.target+"/"); inside {
				found = append(found, s.below(entry.resolved, rest)...)
			}
		}
	}
	return found
}

// absolute tries a pattern as a host path, and as a path inside. isMounted is true if it starts in a mount.
func (s *hideSearch) absolute(pattern string) (found []string, isMounted bool) {
	found = s.below("/", pattern[1:])
	for _, t := range s.trees {
		if rest, inside := strings.CutPrefix(pattern, t.name+"/"); inside && t.name != t.source {
			found, isMounted = append(found, s.below(t.source, rest)...), true
		} else if pattern == t.name {
			found = append(found, t.source)
		}
	}
	base, _ := doublestar.SplitPattern(pattern)
	return found, isMounted || s.visible.shows(s.links.Real(base)) || strings.HasPrefix(pattern, "/**")
}

// below tries a relative pattern in root.
func (s *hideSearch) below(root, pattern string) []string {
	// The pattern may also be a name that merely holds glob characters.
	found := []string{filepath.Join(root, pattern)}
	if !strings.ContainsAny(pattern, `*?[{\`) {
		return found
	}
	if !paths.Exists(found[0]) {
		found = nil
	}
	base, glob := doublestar.SplitPattern(pattern)
	base = filepath.Join(root, base)
	realBase := s.links.Real(base)
	if name := strings.TrimPrefix(glob, "**/"); !strings.Contains(name, "/") {
		s.globs = append(s.globs, Glob{Dir: realBase, Name: name})
	}
	if strings.Contains(glob, "**") && !s.visible.shows(realBase) {
		return append(found, s.inMountsBelow(base, glob)...)
	}
	names, _ := doublestar.Glob(os.DirFS(base), glob, doublestar.WithNoFollow())
	for _, name := range names {
		found = append(found, filepath.Join(base, name))
	}
	return found
}

// inMountsBelow tries a glob with ** in a directory that is not mounted, and reads only the mounts below it.
func (s *hideSearch) inMountsBelow(base, glob string) (found []string) {
	var done []tree
	for _, dir := range slices.Compact([]string{base, s.links.Real(base)}) {
		matches := func(name string) bool { return doublestar.MatchUnvalidated(glob, paths.Rel(name, dir)) }
		for _, t := range s.trees {
			if !t.walked || !paths.Within(t.name, dir) || slices.ContainsFunc(done, t.liesIn) {
				continue
			}
			done = append(done, t)
			// A mount inside a directory that matches is hidden whole.
			for outer := range upFrom(t.name) {
				if outer != dir && paths.Within(outer, dir) && matches(outer) {
					found = append(found, t.source)
				}
			}
			_ = filepath.WalkDir(t.source, func(path string, entry fs.DirEntry, err error) error {
				if err != nil || !matches(t.name+path[len(t.source):]) {
					return nil //nolint:nilerr // what cannot be listed here cannot be listed inside
				}
				if found = append(found, path); entry.IsDir() {
					return fs.SkipDir
				}
				return nil
			})
		}
	}
	return found
}

// liesIn reports whether a walk of outer passes through t, under the same name.
func (t tree) liesIn(outer tree) bool {
	return paths.Within(t.name, outer.name) && t.source == filepath.Join(outer.source, paths.Rel(t.name, outer.name))
}
