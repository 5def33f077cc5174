package config

import (
	"fmt"
	"os"
	"strings"

	"github.com/docker/cli/pkg/kvfile"

	"github.com/agent-container/agent-container/internal/textfile"
)

// ReadEnvFile returns the NAME and NAME=VALUE lines of a file in Docker's env-file format.
func ReadEnvFile(path string) ([]string, error) {
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("env_files: %w", err)
	}
	return ParseEnvFile(path, text)
}

// ParseEnvFile is ReadEnvFile for text. A name with no value is kept only if the host sets it.
func ParseEnvFile(path, text string) ([]string, error) {
	lines, err := kvfile.ParseFromReader(strings.NewReader(textfile.Unix(text)), os.LookupEnv)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; write one NAME=VALUE a line, with no export and no space before =", path, err)
	}
	for _, line := range lines {
		if name, _, _ := strings.Cut(line, "="); !IsVariableName(name) || strings.ContainsRune(line, 0) {
			return nil, fmt.Errorf("%s: %q does not set a variable; write one NAME=VALUE a line", path, name)
		}
	}
	return lines, nil
}

// ReadArgsFile returns the arguments in a file that has one on each line.
func ReadArgsFile(path string) (args []string, err error) {
	text, err := textfile.Read(path, maxFileSize)
	for line := range strings.Lines(textfile.Unix(text)) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		// People write "--memory 4g" as often as "--memory=4g".
		if cut := strings.IndexAny(line, " \t="); line[0] == '-' && cut > 0 && line[cut] != '=' {
			args, line = append(args, line[:cut]), strings.TrimSpace(line[cut:])
		}
		args = append(args, line)
	}
	return args, err
}
