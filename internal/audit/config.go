package audit

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"unicode"

	"github.com/agent-container/agent-container/internal/paths"
)

// configFile is a git config as it was before the run. Any line of one may hold a
// secret, so the text is never saved, and a loaded audit rebuilds it from Lines.
type configFile struct {
	Mode  fs.FileMode
	Lines []configLine
	text  string
}

// configLine has the Text of an everyday line, and only the Digest of any other.
type configLine struct {
	Text, Digest string
	IsHeader     bool
}

// everydayKeys lists, by section, the settings that hold no secret and that a repository misses most.
var everydayKeys = map[string][]string{
	"core":       {"repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "precomposeunicode", "symlinks", "worktree", "sparsecheckout"},
	"extensions": {"objectformat", "refstorage", "worktreeconfig"},
	"user":       {"name", "email"},
	"branch":     {"remote", "merge", "rebase"},
	"remote":     {"url", "fetch"},
	"submodule":  {"url", "active"},
}

func recordConfig(text string, mode fs.FileMode) *configFile {
	config := &configFile{Mode: mode, text: text}
	section := ""
	for _, line := range configLines(text) {
		trimmed := strings.TrimSpace(line)
		inside, isHeader := strings.CutPrefix(trimmed, "[")
		key, value, _ := strings.Cut(trimmed, "=")
		everyday := trimmed == "" || trimmed == "../.." || // the whole of a commondir
			slices.Contains(everydayKeys[section], strings.ToLower(strings.TrimSpace(key))) && holdsNoSecret(value, section == "user")
		if isHeader {
			inside, isClosed := strings.CutSuffix(inside, "]")
			word, subsection, _ := strings.Cut(inside, " ")
			section = strings.ToLower(word)
			everyday = isClosed && everydayKeys[section] != nil && holdsNoSecret(strings.Trim(subsection, `"`), false)
		}
		if everyday {
			config.Lines = append(config.Lines, configLine{Text: line, IsHeader: isHeader})
		} else {
			config.Lines = append(config.Lines, configLine{Digest: lineDigest(line), IsHeader: isHeader})
		}
	}
	return config
}

// holdsNoSecret is false of a value with a login, a query, a comment, or a word as long as a token.
func holdsNoSecret(value string, mayBeEmail bool) bool {
	const shortestToken = 20
	value = strings.TrimPrefix(strings.TrimSpace(value), "git@")
	isSeparator := func(r rune) bool { return strings.ContainsRune(" ./:*+~", r) || r == '@' && mayBeEmail }
	return !slices.ContainsFunc(strings.FieldsFunc(value, isSeparator), func(word string) bool {
		return len(word) >= shortestToken || strings.ContainsFunc(word, func(r rune) bool {
			return !unicode.IsLetter(r) && !unicode.IsDigit(r) && r != '-' && r != '_'
		})
	})
}

// configLines keeps a line that ends in a backslash together with the next.
func configLines(text string) (lines []string) {
	start, end := 0, 0
	for line := range strings.Lines(text) {
		end += len(line)
		if end == len(text) || !strings.HasSuffix(strings.TrimRight(line, "\r\n"), `\`) {
			lines, start = append(lines, text[start:end]), end
		}
	}
	return lines
}

// lineDigest ignores the line's end, which a last line gains when another is added.
func lineDigest(line string) string { return paths.Digest(strings.TrimSuffix(line, "\n")) }

// oldText returns the text before the run, less the lines that were not saved and that the present text lacks.
func (c *configFile) oldText(present string) (text string, lost int) {
	if c == nil {
		return "", 0
	}
	if c.text != "" {
		return c.text, 0
	}
	known := map[string]string{}
	for _, line := range configLines(present) {
		known[lineDigest(line)] = line
	}
	var old strings.Builder
	headerLost := false // its lines would fall into the section before it
	for _, line := range c.Lines {
		found := cmp.Or(line.Text, known[line.Digest])
		if line.IsHeader {
			headerLost = found == ""
		}
		if found == "" || headerLost {
			lost++
			continue
		}
		old.WriteString(strings.TrimSuffix(found, "\n") + "\n")
	}
	return old.String(), lost
}

func lostLinesError(lost int) error {
	return fmt.Errorf("it was put back without %d of its lines, which the run removed and which may have held a secret, so no copy was kept; set them again", lost)
}
