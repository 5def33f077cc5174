package audit

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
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

func recordConfig(root *os.Root, name, text string) *configFile {
	config := &configFile{Mode: 0o600, text: text}
	if info, err := root.Lstat(name); err == nil {
		config.Mode = info.Mode().Perm()
	}
	section := ""
	for _, line := range configLines(text) {
		trimmed := strings.TrimSpace(line)
		inside, isHeader := strings.CutPrefix(trimmed, "[")
		key, value, _ := strings.Cut(trimmed, "=")
		everyday := trimmed == "" || trimmed == "../.." || // the whole of a commondir
			slices.Contains(everydayKeys[section], strings.ToLower(strings.TrimSpace(key))) && isPlain(value, section == "user")
		if isHeader {
			inside, isClosed := strings.CutSuffix(inside, "]")
			word, subsection, _ := strings.Cut(inside, " ")
			section = strings.ToLower(word)
			everyday = isClosed && everydayKeys[section] != nil && isPlain(strings.Trim(subsection, `"`), false)
		}
		if everyday {
			config.Lines = append(config.Lines, configLine{Text: line, IsHeader: isHeader})
		} else {
			config.Lines = append(config.Lines, configLine{Digest: lineDigest(line), IsHeader: isHeader})
		}
	}
	return config
}

// isPlain is false of a value with a login, a query, a comment, or a word as long as a token.
func isPlain(value string, mayBeEmail bool) bool {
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

// restore puts the file back whole or not at all, given the text that was set aside.
func (c *configFile) restore(root *os.Root, name, setAside string) error {
	text, lost := c.oldText(setAside)
	staged := name + setAsideMark + "restoring"
	_ = root.RemoveAll(staged)
	file, err := root.OpenFile(staged, os.O_WRONLY|os.O_CREATE|os.O_EXCL, c.Mode)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	_ = file.Chmod(c.Mode) // not every filesystem has modes
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := root.Rename(staged, name); err != nil {
		return err
	}
	if lost > 0 {
		return fmt.Errorf("it was put back without %d of its lines, which the run removed and which may have held a secret, so no copy was kept; set them again", lost)
	}
	return nil
}
