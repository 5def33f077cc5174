// Package agentconfig reads and edits an agent's own settings in memory, whether they are JSON or TOML.
package agentconfig

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/agent-container/agent-container/internal/textfile"
)

// Table is a file of settings, or a part of one.
type Table = map[string]any

// Parse reads text in the format that its file's name gives. JSON may have comments and trailing commas.
func Parse(name, text string) (Table, error) {
	table := Table{}
	if text = textfile.Unix(text); strings.TrimSpace(text) == "" {
		return table, nil
	}
	if filepath.Ext(name) == ".toml" {
		err := toml.Unmarshal([]byte(text), &table)
		if problem, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := problem.Position()
			return nil, fmt.Errorf("line %d is not valid TOML", line) // the decoder's words may quote a secret
		}
		return table, err
	}
	if !json.Valid([]byte(text)) {
		text = strictJSON(text)
	}
	if problem, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		return nil, fmt.Errorf("line %d is not valid JSON", 1+strings.Count(text[:max(problem.Offset-1, 0)], "\n"))
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&table) != nil || table == nil {
		return nil, errors.New("it is not a JSON object")
	}
	return table, nil
}

// strictJSON takes out comments and trailing commas, and keeps every line where it is.
func strictJSON(text string) string {
	const quoted = `"(?:[^"\\]|\\.)*"`
	text = regexp.MustCompile(quoted+`|//.*|/\*(?s:.*?)\*/`).ReplaceAllStringFunc(text, func(found string) string {
		if found[0] == '"' {
			return found
		}
		return strings.Repeat("\n", strings.Count(found, "\n"))
	})
	return regexp.MustCompile(`(`+quoted+`)|,(\s*[\]}])`).ReplaceAllString(text, "$1$2")
}

// Format is the reverse of Parse.
func Format(name string, table Table) (string, error) {
	if filepath.Ext(name) == ".toml" {
		text, err := toml.Marshal(table)
		return string(text), err
	}
	text, err := json.MarshalIndent(table, "", "  ")
	return string(text), err
}

// Inline writes a value as TOML, on one line.
func Inline(value any) string {
	var items []string
	switch value := value.(type) {
	case Table:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			items = append(items, Inline(key)+"="+Inline(value[key]))
		}
		return "{" + strings.Join(items, ",") + "}"
	case []any:
		for _, item := range value {
			items = append(items, Inline(item))
		}
		return "[" + strings.Join(items, ",") + "]"
	}
	text, _ := json.Marshal(value) // a plain value is the same in both
	return string(text)
}

// Each visits the entries at a path of keys, in which "*" is any key.
func Each(table Table, path []string, visit func(parent Table, key string)) {
	for _, key := range slices.Sorted(maps.Keys(table)) {
		if path[0] != key && path[0] != "*" {
			continue
		}
		if inner, isTable := table[key].(Table); len(path) == 1 {
			visit(table, key)
		} else if isTable {
			Each(inner, path[1:], visit)
		}
	}
}

// Get returns the value at KEY.KEY, or the zero value if there is none of that type.
func Get[T any](table Table, path string) (value T) {
	if path != "" {
		Each(table, strings.Split(path, "."), func(parent Table, key string) { value, _ = parent[key].(T) })
	}
	return value
}

// Merge lays over on top of base, table by table.
func Merge(base, over Table) Table {
	merged := Table{}
	maps.Copy(merged, base)
	for key, value := range over {
		if inner, isTable := value.(Table); isTable {
			below, _ := merged[key].(Table)
			value = Merge(below, inner)
		}
		merged[key] = value
	}
	return merged
}

// Yield removes from table the plain values that stronger sets. Lists stay, since agents add them up.
func Yield(table, stronger Table) {
	for key, theirs := range stronger {
		switch ours := table[key].(type) {
		case Table:
			inner, _ := theirs.(Table)
			Yield(ours, inner)
		case []any:
		default:
			delete(table, key)
		}
	}
}

// Edit replaces each string with what edit returns for it, or removes it from its table. path holds the keys above it,
// and previous is the string before it in its list.
func Edit(table Table, edit func(path []string, previous, text string) (edited string, keep bool)) {
	var walk func(value any, path []string, previous string) (any, bool)
	walk = func(value any, path []string, previous string) (any, bool) {
		switch value := value.(type) {
		case string:
			return edit(path, previous, value)
		case []any:
			previous = ""
			for i, item := range value {
				value[i], _ = walk(item, path, previous)
				previous, _ = item.(string)
			}
		case Table:
			for _, key := range slices.Sorted(maps.Keys(value)) {
				var keep bool
				if value[key], keep = walk(value[key], append(slices.Clip(path), key), ""); !keep {
					delete(value, key)
				}
			}
		}
		return value, true
	}
	walk(table, nil, "")
}

// Expand fills in ${A,B:-default} with the first of the variables that has a value, or else the default.
func Expand(template string, lookup func(name string) string) string {
	before, rest, found := strings.Cut(template, "${")
	if !found {
		return template
	}
	reference, after, _ := strings.Cut(rest, "}")
	names, fallback, _ := strings.Cut(reference, ":-")
	value := ""
	for name := range strings.SplitSeq(names, ",") {
		value = cmp.Or(value, lookup(name))
	}
	return before + cmp.Or(value, fallback) + Expand(after, lookup)
}
