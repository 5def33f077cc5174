package gitignore

import (
	"regexp"
	"slices"
	"strings"
)

// pattern is one line of an ignore file. Like git, it works on bytes and not on characters.
type pattern struct {
	negated, dirOnly bool
	// anchored patterns match the whole path; the others match its last name.
	anchored bool
	// Most lines are decided by the plain text at their ends, without running the steps between.
	prefix, suffix string
	steps          []step
}

type stepKind int

const (
	oneByte stepKind = iota
	star             // any bytes but a slash
	anyDirs          // "**/"
	anyRest          // a final "**"
)

type step struct {
	kind stepKind
	// A oneByte step takes what class holds or, without one, literal.
	literal byte
	class   *byteSet
}

type byteSet [256]bool

// parse drops the lines that can match nothing.
func parse(text string, foldCase bool) (patterns []pattern) {
	for line := range strings.SplitSeq(strings.TrimPrefix(text, "\xef\xbb\xbf"), "\n") {
		line, _, _ = strings.Cut(strings.TrimSuffix(line, "\r"), "\x00")
		if strings.HasPrefix(line, "#") {
			continue
		}
		var p pattern
		line, p.negated = strings.CutPrefix(trimSpaces(line), "!")
		line, p.dirOnly = strings.CutSuffix(line, "/")
		p.anchored = strings.Contains(line, "/")
		if p.compile(strings.TrimPrefix(line, "/"), foldCase) {
			patterns = append(patterns, p)
		}
	}
	return patterns
}

// trimSpaces removes the final spaces that no backslash protects.
func trimSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	if backslashes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); backslashes%2 == 1 && trimmed != line {
		return trimmed + " "
	}
	return trimmed
}

func (p *pattern) compile(glob string, foldCase bool) (valid bool) {
	for rest := glob; rest != ""; {
		next, length := step{literal: rest[0]}, 1
		switch rest[0] {
		case '\\':
			if len(rest) == 1 {
				return false
			}
			next.literal, length = rest[1], 2
		case '?':
			next.class, _ = parseClass("[!/]", false)
		case '[':
			if next.class, length = parseClass(rest, foldCase); next.class == nil {
				return false
			}
		case '*':
			next.kind, length = p.parseStars(glob[:len(glob)-len(rest)], rest)
		}
		if foldCase {
			next.literal = lower(next.literal)
		}
		p.steps, rest = append(p.steps, next), rest[length:]
	}
	plain := func(s step) bool { return s.kind == oneByte && s.class == nil }
	var prefix, suffix []byte
	for ; len(p.steps) > 0 && plain(p.steps[0]); p.steps = p.steps[1:] {
		prefix = append(prefix, p.steps[0].literal)
	}
	for last := len(p.steps) - 1; last >= 0 && plain(p.steps[last]); last-- {
		suffix, p.steps = append(suffix, p.steps[last].literal), p.steps[:last]
	}
	slices.Reverse(suffix)
	p.prefix, p.suffix = string(prefix), string(suffix)
	return glob != ""
}

// parseStars reads the run of stars that starts rest. It crosses slashes only as a whole name.
func (p *pattern) parseStars(before, rest string) (kind stepKind, length int) {
	after := strings.TrimLeft(rest, "*")
	length = len(rest) - len(after)
	switch {
	case length == 1 || !p.anchored || before != "" && !strings.HasSuffix(before, "/"):
		return star, length
	case strings.HasPrefix(after, "/"):
		return anyDirs, length + 1
	case after == "" || strings.HasPrefix(after, `\/`):
		return anyRest, length
	}
	return star, length
}

// parseClass reads the bracket expression that starts glob. It returns nil for a malformed one.
func parseClass(glob string, foldCase bool) (class *byteSet, length int) {
	class = new(byteSet)
	rest := glob[1:]
	negated := strings.HasPrefix(rest, "!") || strings.HasPrefix(rest, "^")
	if negated {
		rest = rest[1:]
	}
	rangeStart := -1
	for first := true; first || !strings.HasPrefix(rest, "]"); first = false {
		inner, after, closed := strings.Cut(rest, "]")
		if !closed {
			return nil, 0
		}
		switch {
		case len(inner) > 2 && strings.HasPrefix(inner, "[:") && strings.HasSuffix(inner, ":"):
			if !class.addNamed(inner[2 : len(inner)-1]) {
				return nil, 0
			}
			rangeStart, rest = -1, after
		case rest[0] == '-' && rangeStart >= 0 && rest[1] != ']':
			rest = strings.TrimPrefix(rest[1:], `\`)
			for b := rangeStart; b <= int(rest[0]); b++ {
				class[b] = true
			}
			rangeStart, rest = -1, rest[1:]
		default:
			rest = strings.TrimPrefix(rest, `\`)
			class[rest[0]] = true
			rangeStart, rest = int(rest[0]), rest[1:]
		}
	}
	for b := 'A'; foldCase && b <= 'Z'; b++ {
		class[lower(byte(b))] = class[lower(byte(b))] || class[b]
	}
	for b := range class {
		class[b] = class[b] != negated && b != '/'
	}
	return class, len(glob) - len(rest) + 1
}

func (s *byteSet) addNamed(name string) (known bool) {
	if !slices.Contains(strings.Fields("alnum alpha blank cntrl digit graph lower print punct space upper xdigit"), name) {
		return false
	}
	named := regexp.MustCompile("[[:" + name + ":]]")
	for b := range byte(128) {
		s[b] = s[b] || named.Match([]byte{b})
	}
	return true
}

func lower(b byte) byte {
	if 'A' <= b && b <= 'Z' {
		return b + 'a' - 'A'
	}
	return b
}

// matches tracks every position that the steps so far can reach, so no pattern takes exponential time.
func (p *pattern) matches(text string) bool {
	text, starts := strings.CutPrefix(text, p.prefix)
	if !starts {
		return false
	}
	text, ends := strings.CutSuffix(text, p.suffix)
	if !ends || len(p.steps) == 0 {
		return ends && text == ""
	}
	reached := append(make([]bool, 0, 256), make([]bool, len(text)+1)...)
	reached[0] = true
	for _, s := range p.steps {
		if s.advance(reached, text); !slices.Contains(reached, true) {
			return false
		}
	}
	return reached[len(text)]
}

func (s step) advance(reached []bool, text string) {
	if s.kind == oneByte {
		for i := len(text) - 1; i >= 0; i-- {
			reached[i+1] = reached[i] && (s.class == nil && text[i] == s.literal || s.class != nil && s.class[text[i]])
		}
		reached[0] = false
		return
	}
	open := false
	for i := range len(text) {
		slash := text[i] == '/'
		open = (open || reached[i]) && (s.kind != star || !slash)
		reached[i+1] = reached[i+1] || open && (s.kind != anyDirs || slash)
	}
}
