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
	// site is nil unless this is a site's file.
	site *sitePart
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

func parseFile(path, text, home string) (File, error) {
	file := File{Path: path, text: text}
	err := file.parse(home)
	return file, err
}

// parse reports every problem in the text at once, each with its line.
func (f *File) parse(home string) error {
	f.Exists, f.entries = true, map[string]entry{}
	path, text := f.Path, f.text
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
			if err := f.add(key, node, at, offset, offset+keyEnd, home); err != nil {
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
	return errors.Join(problems...)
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
	if f.site != nil {
		if taken, err := f.addToSite(key, node, at.line, home); taken {
			return err
		}
	}
	if isSiteOnly(key) {
		return errors.New("only a site's file takes this; remove it, or name this file in " + siteVariable)
	}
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
	at.end = offset + int(node.Raw.Offset+node.Raw.Length)
	at.valueStart = at.end - len(strings.TrimLeft(f.text[keyEnd:at.end], " \t="))
	if at.isArray = node.Value().Kind == unstable.Array; at.isArray {
		for it := node.Value().Children(); it.Next(); {
			at.lastItemEnd = offset + int(it.Node().Raw.Offset+it.Node().Raw.Length)
		}
	}
	if err := f.noteKey(key, at); err != nil {
		return err
	}
	values, err := d.valuesOf(node.Value())
	if err != nil || f.site != nil && f.site.rulesOnly {
		return err
	}
	return d.assign(&f.Settings, values, f.origin(home))
}

func (f *File) noteKey(key string, at entry) error {
	if earlier, repeated := f.entries[key]; repeated {
		return fmt.Errorf("already set on line %d; keep one", earlier.line)
	}
	f.entries[key] = at
	return nil
}

// valuesOf gives a TOML value, or each in an array, as text.
func (d setting) valuesOf(value *unstable.Node) (values []string, err error) {
	items, inArray := []*unstable.Node{value}, value.Kind == unstable.Array
	if inArray && !d.isList() {
		return nil, errors.New("takes one value, not a list")
	} else if inArray {
		items = nil
		for it := value.Children(); it.Next(); {
			items = append(items, it.Node())
		}
	}
	for _, item := range items {
		isNumber := item.Kind == unstable.Integer && (d.form == "ports" || d.form == "port range") || (item.Kind == unstable.Integer || item.Kind == unstable.Float) && d.trust == "limit"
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
