// Package gitignore decides what git would ignore, from rules that were read earlier. It needs no git.
package gitignore

import (
	"maps"
	"path"
	"slices"
	"strings"
)

// Rules can be stored with encoding/gob. Their keys are clean paths from the top of the
// outermost work tree, which is ".".
type Rules struct {
	// Files has the text of each directory's .gitignore.
	Files map[string]string
	// Repositories has the top of each work tree. The rules above one do not reach into it.
	Repositories map[string]Repository
	// Tracked has paths that are never ignored.
	Tracked map[string]bool
}

// Repository is what a repository's settings add to its .gitignore files.
type Repository struct {
	// Excludes are the texts of core.excludesFile and info/exclude, weakest first.
	Excludes []string
	FoldCase bool
}

// Clone returns rules that can be added to.
func (r Rules) Clone() Rules {
	clone := Rules{map[string]string{}, map[string]Repository{}, map[string]bool{}}
	maps.Copy(clone.Files, r.Files)
	maps.Copy(clone.Repositories, r.Repositories)
	maps.Copy(clone.Tracked, r.Tracked)
	return clone
}

// Matcher applies rules. A directory's rules may be added until the first question about a path
// in it. It is not safe for concurrent use.
type Matcher struct {
	rules Rules
	dirs  map[string]*scope
}

// scope is the rules that hold in a directory: its own, then those of outer.
type scope struct {
	// prefix is the directory with a final slash, or empty at the top.
	prefix             string
	patterns           []pattern
	outer              *scope
	foldCase, excluded bool
}

// NewMatcher shares the maps of rules.
func NewMatcher(rules Rules) *Matcher { return &Matcher{rules: rules, dirs: map[string]*scope{}} }

// Ignored reports whether git ignores a path.
func (m *Matcher) Ignored(file string, isDir bool) bool {
	return !m.rules.Tracked[file] && m.Excluded(file, isDir)
}

// Excluded reports whether git would ignore a path if it were not tracked.
func (m *Matcher) Excluded(file string, isDir bool) bool {
	s := m.scopeOf(path.Dir(file))
	if s.excluded {
		return true
	}
	if s.foldCase {
		folded := []byte(file)
		for i, b := range folded {
			folded[i] = lower(b)
		}
		file = string(folded)
	}
	name := file[strings.LastIndexByte(file, '/')+1:]
	for ; s != nil; s = s.outer {
		for i := range slices.Backward(s.patterns) {
			p, text := &s.patterns[i], name
			if p.anchored {
				text = file[len(s.prefix):]
			}
			if (isDir || !p.dirOnly) && p.matches(text) {
				return !p.negated
			}
		}
	}
	return false
}

func (m *Matcher) scopeOf(dir string) *scope {
	if s := m.dirs[dir]; s != nil {
		return s
	}
	s := &scope{}
	repository, isTop := m.rules.Repositories[dir]
	if dir != "." {
		s.prefix = dir + "/"
		// A submodule is tracked, so nothing outside it can exclude it.
		s.excluded = m.Excluded(dir, true) && (!isTop || !m.rules.Tracked[dir])
	}
	if isTop || dir == "." {
		s.foldCase = repository.FoldCase
	} else {
		s.outer = m.scopeOf(path.Dir(dir))
		s.foldCase = s.outer.foldCase
	}
	for _, text := range append(slices.Clone(repository.Excludes), m.rules.Files[dir]) {
		s.patterns = append(s.patterns, parse(text, s.foldCase)...)
	}
	m.dirs[dir] = s
	return s
}
