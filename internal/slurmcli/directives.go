package slurmcli

import (
	"bytes"
	"errors"
	"strings"
)

// checkScript refuses what the real sbatch does.
func checkScript(script []byte) error {
	switch {
	case len(script) == 0:
		return slurmError("Batch script is empty!")
	case len(bytes.TrimSpace(script)) == 0:
		return slurmError("Batch script contains only whitespace!")
	case !bytes.HasPrefix(script, []byte("#!")):
		return slurmError("This does not look like a batch script.  The first\nline must start with #! followed by the path to an interpreter.\nFor instance: #!/bin/sh")
	case bytes.IndexByte(script, 0) >= 0:
		return slurmError("The Slurm controller does not allow scripts that\ncontain a NULL character '\\0'.")
	case bytes.Contains(script, []byte("\r\n")):
		return slurmError("Batch script contains DOS line breaks (\\r\\n)\ninstead of expected UNIX line breaks (\\n).")
	}
	return nil
}

// directives returns the words of the #SBATCH lines that come before the script's first command.
func directives(script string) (words []string, err error) {
	for line := range strings.Lines(script) {
		if rest, isDirective := strings.CutPrefix(line, "#SBATCH"); isDirective {
			if words, err = appendWords(words, rest); err != nil {
				return nil, err
			}
		} else if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			break
		}
	}
	return words, nil
}

// appendWords splits a line at blanks, and stops at a #. Quotes and backslashes work much as in a shell.
func appendWords(words []string, line string) ([]string, error) {
	var word []byte
	var quote byte
	inWord, escaped := false, false
	for _, c := range []byte(strings.TrimSuffix(line, "\n") + "\n") {
		switch {
		case escaped && c != '\n':
			word, escaped = append(word, c), false
		case c == '\\':
			inWord, escaped = true, true
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
			word = append(word, c)
		case c == '"' || c == '\'':
			inWord, quote = true, c
		case strings.IndexByte(" \t\r\n#", c) < 0:
			word, inWord = append(word, c), true
		default:
			if inWord {
				words, word, inWord = append(words, string(word)), nil, false
			}
			if c == '#' {
				return words, nil
			}
		}
	}
	if quote != 0 {
		return nil, errors.New("a #SBATCH line has an unmatched quote: #SBATCH" + strings.TrimSuffix(line, "\n"))
	}
	return words, nil
}
