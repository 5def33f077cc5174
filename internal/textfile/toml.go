package textfile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// DecodeTOML fills target, refusing unknown keys. Errors name their line.
func DecodeTOML(text string, target any) error {
	err := toml.NewDecoder(strings.NewReader(text)).DisallowUnknownFields().Decode(target)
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
