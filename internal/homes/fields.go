package homes

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/agent-container/agent-container/vendors"
)

// object is a JSON object, or the variables of an env file.
type object = map[string]any

// fields selects the parts of a value that are the login. Whatever it does not name stays in its home.
type fields []vendors.Field

// below returns the fields that go on after a key.
func (f fields) below(key string) (rest fields) {
	for _, field := range f {
		if len(field.Path) == 0 {
			continue
		}
		if first := field.Path[0]; first == key || first == "**" || first == "*" && !strings.Contains(key, "/") {
			rest = append(rest, vendors.Field{Path: field.Path[1:], Value: field.Value})
		}
	}
	return rest
}

// narrow drops from a JSON object the keys that no field starts with, many times faster than they could be decoded.
func (f fields) narrow(text string) string {
	var members []string
	gjson.Parse(text).ForEach(func(key, value gjson.Result) bool {
		if len(f.below(key.Str)) > 0 {
			members = append(members, key.Raw+":"+value.Raw)
		}
		return true
	})
	return "{" + strings.Join(members, ",") + "}"
}

// pick returns what the fields select of a value, or nil. The items of a list are each selected alike.
func (f fields) pick(value any) any {
	if len(f) == 0 {
		return nil
	}
	switch value := value.(type) {
	case object:
		picked := object{}
		for key, inner := range value {
			if inner = f.below(key).pick(inner); inner != nil {
				picked[key] = inner
			}
		}
		if len(picked) > 0 {
			return picked
		}
	case []any:
		var picked []any
		for _, item := range value {
			if item = f.pick(item); item != nil {
				picked = append(picked, item)
			}
		}
		if len(picked) > 0 {
			return picked
		}
	default:
		if slices.ContainsFunc(f, func(field vendors.Field) bool { return len(field.Path) == 0 && allows(field.Value, value) }) {
			return value
		}
	}
	return nil
}

func allows(pattern string, value any) bool {
	if pattern == "" {
		return true
	}
	text, isText := value.(string)
	matched, _ := regexp.MatchString("^(?:"+pattern+")$", text)
	return isText && matched
}

// replace takes what the fields select out of document, and puts login there.
func (f fields) replace(document, login object) {
	for key, value := range document {
		below := f.below(key)
		if below.pick(value) == nil {
			continue
		}
		inner, isObject := value.(object)
		if isObject {
			below.replace(inner, nil)
		}
		if len(inner) == 0 {
			delete(document, key)
		}
	}
	merge(document, login)
}

func merge(into, from object) {
	for key, value := range from {
		old, wasObject := into[key].(object)
		if inner, isObject := value.(object); isObject && wasObject {
			merge(old, inner)
		} else {
			into[key] = value
		}
	}
}

// decodeJSON reads an object, and returns the comment lines before it too.
func decodeJSON(text string) (document object, comments string, ok bool) {
	for line := range strings.Lines(text) {
		if trimmed := strings.TrimSpace(line); trimmed != "" && !strings.HasPrefix(trimmed, "//") {
			break
		}
		comments += line
	}
	decoder := json.NewDecoder(strings.NewReader(text[len(comments):]))
	decoder.UseNumber()
	ok = decoder.Decode(&document) == nil && document != nil
	return document, comments, ok
}

func encodeJSON(document object, comments string) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	_ = encoder.Encode(document) // it was decoded from JSON
	return comments + text.String()
}

// decodeEnv reads the variables that the fields select, and returns the other lines as they are.
func (f fields) decodeEnv(text string) (variables object, others string) {
	variables = object{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		if f.below(name).pick(value) != nil {
			variables[name] = value
		} else {
			others += strings.TrimSuffix(line, "\n") + "\n"
		}
	}
	return variables, others
}

func encodeEnv(variables object, others string) string {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		value, _ := variables[name].(string)
		others += name + "=" + value + "\n"
	}
	return others
}
