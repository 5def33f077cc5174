package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/textfile"
)

const (
	maxFileSize = textfile.MiB
	maxProblems = 50
)

// File is a config file, which need not exist.
type File struct {
	Path     string
	Exists   bool
	Settings Settings

	text    string
	entries map[string]entry
}

// entry locates a key's line and value in the text, so that saving can keep all else.
type entry struct {
	line                   int
	start, valueStart, end int
	isArray                bool
	lastItemEnd            int // 0 for an empty array
}

func (f *File) origin(home string) origin {
	return origin{dir: filepath.Dir(f.Path), home: home, inFile: true}
}

// parseFile reports every problem in text at once, each with its line.
func parseFile(path, text, home string) (File, error) {
	file := File{Path: path, Exists: true, text: text, entries: map[string]entry{}}
	var problems []error
	line, counted := 1, 0
	lineAt := func(offset int) int {
		line, counted = line+strings.Count(text[counted:offset], "\n"), offset
		return line
	}
	var parser unstable.Parser
	for offset := 0; offset < len(text) && len(problems) < maxProblems; {
		parser.Reset([]byte(text[offset:]))
		for len(problems) < maxProblems && parser.NextExpression() {
			node := parser.Expression()
			key, keyStart, keyEnd := keyOf(node)
			at := entry{line: lineAt(offset + keyStart), start: offset + keyStart}
			if err := file.add(key, node, at, offset, offset+keyEnd, home); err != nil {
				problems = append(problems, fmt.Errorf("%s:%d: %s: %w", path, at.line, key, err))
			}
		}
		var syntax *unstable.ParserError
		if !errors.As(parser.Error(), &syntax) {
			break
		}
		failedAt := len(text)
		if len(syntax.Highlight) > 0 {
			failedAt = offset + int(parser.Range(syntax.Highlight).Offset)
		}
		problems = append(problems, fmt.Errorf(`%s:%d: %s%s; write key = "value" or key = ["one", "two"]`,
			path, lineAt(failedAt), keyOnLine(text[:failedAt]), syntax.Message))
		offset = nextSetting(text, failedAt)
	}
	return file, errors.Join(problems...)
}

func keyOf(node *unstable.Node) (key string, start, end int) {
	var parts []string
	for it := node.Key(); it.Next(); {
		raw := it.Node().Raw
		if parts == nil {
			start = int(raw.Offset)
		}
		parts, end = append(parts, string(it.Node().Data)), int(raw.Offset+raw.Length)
	}
	return strings.ToLower(strings.Join(parts, ".")), start, end
}

// keyOnLine returns "key: " if the last line of text has begun to assign one.
func keyOnLine(text string) string {
	key, _, assigns := strings.Cut(text[strings.LastIndex(text, "\n")+1:], "=")
	if key = strings.TrimSpace(key); !assigns || !IsName(key) {
		return ""
	}
	return key + ": "
}

// nextSetting finds where parsing can resume after a syntax error.
func nextSetting(text string, offset int) int {
	first := true
	for line := range strings.Lines(text[offset:]) {
		if !first && keyOnLine(strings.TrimSuffix(line, "\n")) != "" {
			break
		}
		offset, first = offset+len(line), false
	}
	return offset
}

func (f *File) add(key string, node *unstable.Node, at entry, offset, keyEnd int, home string) error {
	if node.Kind != unstable.KeyValue {
		return errors.New("settings have no [sections]; remove this line")
	}
	d, known := lookup(key)
	if !known {
		if closest := console.Closest(key, Keys()); closest != "" {
			return fmt.Errorf("unknown key; did you mean %s?", closest)
		}
		return errors.New("unknown key; `agent-container --print-config` lists them all")
	}
	if earlier, repeated := f.entries[key]; repeated {
		return fmt.Errorf("already set on line %d; keep one", earlier.line)
	}
	at.end = offset + int(node.Raw.Offset+node.Raw.Length)
	at.valueStart = at.end - len(strings.TrimLeft(f.text[keyEnd:at.end], " \t="))
	items := []*unstable.Node{node.Value()}
	if at.isArray = node.Value().Kind == unstable.Array; at.isArray {
		if !d.isList() {
			return errors.New("takes one value, not a list")
		}
		items = nil
		for it := node.Value().Children(); it.Next(); {
			items = append(items, it.Node())
			at.lastItemEnd = offset + int(it.Node().Raw.Offset+it.Node().Raw.Length)
		}
	}
	f.entries[key] = at

	values, err := d.valuesOf(items, at.isArray)
	if err != nil {
		return err
	}
	return d.assign(&f.Settings, values, f.origin(home))
}

// valuesOf gives TOML values as text.
func (d setting) valuesOf(items []*unstable.Node, inArray bool) (values []string, err error) {
	for _, item := range items {
		isNumber := item.Kind == unstable.Integer && d.form == "ports" || (item.Kind == unstable.Integer || item.Kind == unstable.Float) && d.trust == "limit"
		switch {
		case isNumber:
			var number struct{ N float64 }
			if toml.Unmarshal(append([]byte("n = "), item.Data...), &number) != nil {
				return nil, fmt.Errorf("%s is not a number; write plain digits", item.Data)
			}
			values = append(values, strconv.FormatFloat(number.N, 'f', -1, 64))
		case item.Kind != unstable.String && (item.Kind != unstable.Bool || !d.isSwitch()):
			return nil, fmt.Errorf("found %s where text is needed; put the value in quotes", strings.ToLower(item.Kind.String()))
		case len(item.Data) > 0 || inArray:
			values = append(values, string(item.Data))
		}
	}
	return values, nil
}

// assign normalizes values and stores them. An empty string stands for the default.
func (d setting) assign(s *Settings, values []string, from origin) error {
	var clean, problems []string
	for _, value := range values {
		if value == "" && d.trust != "sequence" {
			continue
		}
		normal, err := d.normalize(value, from)
		if err != nil && len(problems) < maxProblems {
			problems = append(problems, err.Error())
		}
		clean = append(clean, normal)
	}
	if problems != nil {
		return errors.New(strings.Join(problems, "; "))
	}
	d.set(s, clean)
	return nil
}
