// Package patch shows change sets as git patches, and reads the patches that format 1 of a batch holds.
package patch

import (
	"bufio"
	"bytes"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
)

// A file above either limit is treated as binary, which bounds the time and memory of a diff.
const (
	maxTextSize  = 4 << 20
	maxTextLines = 100_000
)

const (
	fileMode       = "100644"
	executableMode = "100755"
	linkMode       = "120000"
	absentID       = "0000000000000000000000000000000000000000"
	noNewline      = "\\ No newline at end of file\n"
)

// Options say what to show.
type Options struct {
	// Ignored includes ignored files.
	Ignored bool
	// Terminal makes a patch for reading, not applying: binary files are only named, and control characters are escaped.
	Terminal bool
}

// IncompleteError names the files that a patch only mentions, because their earlier content was not kept.
type IncompleteError struct{ Paths []string }

func (e *IncompleteError) Error() string {
	return "`git apply` will refuse this patch, since the earlier content of these files was not kept:" + console.Listing(e.Paths) + "\nuse `agent-container apply`"
}

// Write writes a patch that `git apply` takes. With an *IncompleteError, all the rest has been written.
func Write(w io.Writer, set *changes.Set, options Options) error {
	p := &printer{out: bufio.NewWriter(w), set: set, options: options}
	for _, c := range set.Changes {
		if c.Ignored && !options.Ignored {
			continue
		}
		var err error
		if c.Before != nil && c.After != nil && c.Before.Mode.Type() != c.After.Mode.Type() {
			err = errors.Join(p.file(c.Path, c.Before, nil), p.file(c.Path, nil, c.After))
		} else {
			err = p.file(c.Path, c.Before, c.After)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", console.Line(c.Path), err)
		}
	}
	if err := p.out.Flush(); err != nil || len(p.incomplete) == 0 || options.Terminal {
		return err
	}
	return &IncompleteError{Paths: p.incomplete}
}

type printer struct {
	// out keeps its first error, and returns it from every later call.
	out        *bufio.Writer
	set        *changes.Set
	options    Options
	binary     binaryWriter
	incomplete []string
}

func gitMode(v *changes.Version) string {
	switch {
	case v == nil:
		return ""
	case v.Mode&fs.ModeSymlink != 0:
		return linkMode
	case v.Mode&0o100 != 0:
		return executableMode
	}
	return fileMode
}

func (p *printer) file(name string, before, after *changes.Version) error {
	oldMode, newMode := gitMode(before), gitMode(after)
	sameContent := before == after || before != nil && after != nil && before.Hash == after.Hash
	if sameContent && oldMode == newMode {
		return nil
	}
	oldName, newName := quote("a/"+name), quote("b/"+name)
	fmt.Fprintf(p.out, "diff --git %s %s\n", oldName, newName)
	unchangedMode := ""
	switch {
	case before == nil:
		oldName = "/dev/null"
		fmt.Fprintf(p.out, "new file mode %s\n", newMode)
	case after == nil:
		newName = "/dev/null"
		fmt.Fprintf(p.out, "deleted file mode %s\n", oldMode)
	case oldMode != newMode:
		fmt.Fprintf(p.out, "old mode %s\nnew mode %s\n", oldMode, newMode)
	default:
		unchangedMode = " " + newMode
	}
	if sameContent {
		return nil
	}
	from, to, err := loadBoth(p.set, before, after)
	if err != nil {
		return err
	}
	oldID, oldErr := from.id()
	newID, newErr := to.id()
	if err := errors.Join(oldErr, newErr); err != nil {
		return err
	}
	fmt.Fprintf(p.out, "index %s..%s%s\n", oldID, newID, unchangedMode)
	switch {
	case from.isText && to.isText:
		p.text(oldName, newName, from.lines, to.lines)
	case from.unavailable || to.unavailable || p.options.Terminal:
		if from.unavailable || to.unavailable {
			p.incomplete = append(p.incomplete, name)
		}
		fmt.Fprintf(p.out, "Binary files %s and %s differ\n", oldName, newName)
	default:
		if err := p.binary.write(p.out, to); err != nil {
			return err
		}
	}
	_, err = p.out.Write(nil)
	return err
}

func (p *printer) text(oldName, newName string, from, to []string) {
	if len(from)+len(to) == 0 {
		return
	}
	fmt.Fprintf(p.out, "--- %s\n+++ %s\n", endName(oldName), endName(newName))
	for _, edits := range groupEdits(diffLines(from, to)) {
		first, last := edits[0], edits[len(edits)-1]
		lead, trail := min(contextLines, first.Start), min(contextLines, len(from)-last.End)
		fmt.Fprintf(p.out, "@@ -%s +%s @@\n", lineRange(first.Start-lead, last.End+trail), lineRange(first.ReplStart-lead, last.ReplEnd+trail))
		next := first.Start - lead
		for _, e := range edits {
			p.lines(" ", from[next:e.Start])
			p.lines("-", from[e.Start:e.End])
			p.lines("+", to[e.ReplStart:e.ReplEnd])
			next = e.End
		}
		p.lines(" ", from[next:next+trail])
	}
}

func (p *printer) lines(sign string, lines []string) {
	for _, line := range lines {
		if p.options.Terminal {
			line = console.Text(line)
		}
		fmt.Fprint(p.out, sign, line)
		if !strings.HasSuffix(line, "\n") {
			fmt.Fprint(p.out, "\n", noNewline)
		}
	}
}

func lineRange(start, end int) string {
	switch end - start {
	case 0:
		return fmt.Sprintf("%d,0", start)
	case 1:
		return fmt.Sprint(end)
	}
	return fmt.Sprintf("%d,%d", start+1, end-start)
}

// endName marks the end of a name that has spaces, as git does.
func endName(name string) string {
	if strings.Contains(name, " ") {
		return name + "\t"
	}
	return name
}

// quote spells a name in ASCII, as git does.
func quote(name string) string {
	const special, letters = "\a\b\t\n\v\f\r\"\\", `abtnvfr"\`
	var out strings.Builder
	for _, c := range []byte(name) {
		switch i := strings.IndexByte(special, c); {
		case i >= 0:
			out.WriteString(`\` + letters[i:i+1])
		case c < ' ' || c > '~':
			fmt.Fprintf(&out, `\%03o`, c)
		default:
			out.WriteByte(c)
		}
	}
	if out.Len() == len(name) {
		return name
	}
	return `"` + out.String() + `"`
}

// side is a file before or after a change. An absent one is empty text.
type side struct {
	set                 *changes.Set
	version             *changes.Version
	isText, unavailable bool
	lines               []string
}

func loadBoth(set *changes.Set, before, after *changes.Version) (from, to *side, err error) {
	from, to = &side{set: set, version: before}, &side{set: set, version: after}
	return from, to, errors.Join(from.load(), to.load())
}

func (s *side) size() int64 {
	if s.version == nil {
		return 0
	}
	return s.version.Size
}

func (s *side) open() (io.ReadCloser, error) {
	if s.version == nil {
		return io.NopCloser(strings.NewReader("")), nil
	}
	return s.set.Open(s.version)
}

func (s *side) load() error {
	content, err := s.open()
	if s.unavailable = errors.Is(err, changes.ErrUnavailable); s.unavailable {
		return nil
	}
	if err != nil {
		return err
	}
	defer content.Close()
	s.lines, s.isText, err = readText(content, s.size())
	return err
}

// readText returns the lines of a content, unless it is binary or above the limits.
func readText(content io.Reader, size int64) (lines []string, isText bool, err error) {
	if size > maxTextSize {
		return nil, false, nil
	}
	data := make([]byte, size)
	if _, err := io.ReadFull(content, data); err != nil {
		return nil, false, err
	}
	count := bytes.Count(data, []byte("\n"))
	if count > maxTextLines || bytes.IndexByte(data, 0) >= 0 {
		return nil, false, nil
	}
	lines = make([]string, 0, count+1)
	for line := range strings.Lines(string(data)) {
		lines = append(lines, line)
	}
	return lines, true, nil
}

// id is git's name for the content.
func (s *side) id() (string, error) {
	if s.version == nil || s.unavailable {
		return absentID, nil
	}
	content, err := s.open()
	if err != nil {
		return "", err
	}
	defer content.Close()
	return blobID(content, s.size())
}

func blobID(content io.Reader, size int64) (string, error) {
	sum := sha1.New()
	fmt.Fprintf(sum, "blob %d\x00", size)
	_, err := io.CopyN(sum, content, size)
	return hex.EncodeToString(sum.Sum(nil)), err
}
