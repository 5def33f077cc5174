package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// DecodeTOML fills target, refusing unknown keys. Errors name their line.
func DecodeTOML(text string, target any) error {
	err := toml.NewDecoder(bytes.NewReader(lowerTableNames([]byte(Unix(text))))).DisallowUnknownFields().Decode(target)
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		var problems []error
		for _, problem := range unknown.Errors {
			line, _ := problem.Position()
			problems = append(problems, fmt.Errorf("line %d: unknown key %s; check its spelling", line, strings.Join(problem.Key(), ".")))
		}
		return errors.Join(problems...)
	}
	if problem, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := problem.Position()
		return fmt.Errorf("line %d: %w", line, err)
	}
	return err
}

// lowerTableNames makes [[Task]] and [[task]] one list. The decoder ignores case, but would keep only the later one.
func lowerTableNames(text []byte) []byte {
	var parser unstable.Parser
	for parser.Reset(text); parser.NextExpression(); {
		if node := parser.Expression(); node.Kind == unstable.ArrayTable {
			name := parser.Raw(node.Child().Raw)
			copy(name, bytes.ToLower(name))
		}
	}
	return text
}
