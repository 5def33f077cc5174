package autorun

import (
	"path"
	"slices"
	"strings"
)

// Matcher finds names at any depth. It ignores case, as a macOS disk does.
type Matcher struct {
	// byFirst has each name under its first part, and under "*" if that is a pattern.
	byFirst map[string][][]string
}

// NewMatcher takes names such as those of Names.
func NewMatcher(names []string) Matcher {
	m := Matcher{byFirst: map[string][][]string{}}
	for _, name := range names {
		parts := strings.Split(name, "/")
		first := strings.ToLower(parts[0])
		if strings.Contains(first, "*") {
			first = "*"
		}
		m.byFirst[first] = append(m.byFirst[first], parts)
	}
	return m
}

// Match returns the auto-run path that file is or lies in. Otherwise, below lists those that would lie
// in file, which matters if that is a link. What dependencies bring with them does not count: no tool is started there.
func (m Matcher) Match(file string) (found string, below []string) {
	parts := strings.Split(file, "/")
	for i, part := range parts {
		for _, names := range [...][][]string{m.byFirst[strings.ToLower(part)], m.byFirst["*"]} {
			for _, name := range names {
				length := min(len(name), len(parts)-i)
				switch {
				case !slices.EqualFunc(name[:length], parts[i:i+length], Fits):
				case length == len(name):
					return path.Join(parts[:i+length]...), nil
				default:
					below = append(below, path.Join(file, path.Join(name[length:]...)))
				}
			}
		}
		if IsDependencies(part) {
			break
		}
	}
	return "", below
}

// Fits reports whether one part of a name, which may hold a *, stands for a directory's entry.
func Fits(part, entry string) bool {
	prefix, suffix, isPattern := strings.Cut(part, "*")
	if !isPattern {
		return strings.EqualFold(part, entry)
	}
	return len(entry) >= len(prefix)+len(suffix) && strings.EqualFold(entry[:len(prefix)], prefix) && strings.EqualFold(entry[len(entry)-len(suffix):], suffix)
}

// IsDependencies reports whether a directory of that name holds installed packages.
func IsDependencies(name string) bool {
	return name == "node_modules" || name == "site-packages" || name == "dist-packages"
}
