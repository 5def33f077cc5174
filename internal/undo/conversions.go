package undo

import (
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/gitignore"
)

// conversions is what attributes say about files that differ from their blobs. It errs towards too many, which only costs reading them.
type conversions struct {
	lineEndings bool
	lines       []attributeLine
}

type attributeLine struct {
	dir, pattern string
	names        []string
}

func (c *conversions) add(dir, text string) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		fields := strings.Fields(line)
		if len(fields) < 2 || fields[0][0] == '#' {
			continue
		}
		parsed := attributeLine{dir: dir, pattern: fields[0]}
		if parsed.pattern[0] == '"' { // not worth unquoting
			parsed.pattern = "*"
		}
		for _, field := range fields[1:] {
			name, _, _ := strings.Cut(field, "=")
			parsed.names = append(parsed.names, name)
			c.lineEndings = c.lineEndings || name == "text" || name == "eol" || name == "crlf"
		}
		c.lines = append(c.lines, parsed)
	}
}

// filtered returns rules that exclude every path with a filter, an ident or an encoding.
func (c *conversions) filtered() gitignore.Rules {
	converting := map[string]bool{"filter": true, "ident": true, "working-tree-encoding": true}
	converts := func(line attributeLine) bool {
		return slices.ContainsFunc(line.names, func(name string) bool { return converting[name] })
	}
	for known := 0; known < len(converting); { // a macro may use another
		known = len(converting)
		for _, line := range c.lines {
			if macro, is := strings.CutPrefix(line.pattern, "[attr]"); is && converts(line) {
				converting[macro] = true
			}
		}
	}
	rules := gitignore.Rules{Files: map[string]string{}, Repositories: map[string]gitignore.Repository{".": {FoldCase: true}}}
	for _, line := range c.lines {
		if converts(line) && line.pattern[0] != '!' && !strings.HasPrefix(line.pattern, "[attr]") {
			rules.Files[line.dir] += line.pattern + "\n"
		}
	}
	return rules
}
