package config

import (
	"strings"

	"github.com/agent-container/agent-container/internal/textfile"
)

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
