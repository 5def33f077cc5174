package merge

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/hostgit"
)

// conversion is what the attributes say about a file.
type conversion struct {
	// filtered files change in ways that only git can tell.
	filtered bool
	// Line endings are converted always for text, never for binary, and otherwise by git's guess.
	text, binary, guessed bool
}

// writeBlobs stores the contents as `git add` would, and sets the entries' ids.
//
// The agent's files are never laid out by name: a filter would run among them, and git would read their attributes.
func (r Repository) writeBlobs(ctx context.Context, set *changes.Set, entries []*indexEntry) error {
	conversions, err := r.conversions(ctx, entries)
	if err != nil {
		return err
	}
	var plain []*indexEntry
	for i, e := range entries {
		converts, err := r.converts(ctx, set, e, conversions[i])
		switch {
		case err != nil:
		case converts:
			e.id, err = r.writeConverted(ctx, set, e)
		default:
			plain = append(plain, e)
		}
		if err != nil {
			return failedAt(e.name, err)
		}
	}
	return r.writePlain(ctx, set, plain)
}

func (r Repository) conversions(ctx context.Context, entries []*indexEntry) ([]conversion, error) {
	attributes := []string{"text", "eol", "filter", "ident", "working-tree-encoding"}
	const fields = 3 // path, attribute, value
	conversions, n := make([]conversion, len(entries)), 0
	err := r.stream(ctx, func(w io.Writer) error {
		out := bufio.NewWriter(w)
		for _, e := range entries {
			fmt.Fprint(out, e.name, "\x00")
		}
		return out.Flush()
	}, 0, func(value string) {
		c, attribute := &conversions[n/fields/len(attributes)], attributes[n/fields%len(attributes)]
		switch n++; {
		case n%fields != 0:
		case attribute == "text":
			c.text, c.binary, c.guessed = value == "set", value == "unset", value == "auto"
		case attribute == "eol": // which implies text
			c.text = c.text || !c.guessed && (value == "lf" || value == "crlf")
		case value != "unspecified" && value != "unset":
			c.filtered = true
		}
	}, append([]string{"check-attr", "--stdin", "-z"}, attributes...)...)
	return conversions, err
}

// converts reports whether git might change the content. Most files then need no process of their own.
func (r Repository) converts(ctx context.Context, set *changes.Set, e *indexEntry, c conversion) (bool, error) {
	var content, indexed lineEndings
	if err := copyVersion(&content, set, e.version); err != nil || isLink(e.version) {
		return false, err
	}
	switch {
	case c.filtered:
		return true, nil
	case c.binary, !content.hasCRLF:
		return false, nil
	case c.text:
		return true, nil
	case content.hasNUL:
		return false, nil
	case e.baseID == "":
		return true, nil
	}
	// `git add` leaves the line endings of a file that was committed with CRLF, but hash-object reads no index.
	err := r.Blob(ctx, e.baseID, &indexed)
	return !indexed.hasCRLF || indexed.hasNUL, err
}

// lineEndings looks at what is written to it.
type lineEndings struct{ hasCRLF, hasNUL, afterCR bool }

func (l *lineEndings) Write(data []byte) (int, error) {
	if len(data) > 0 {
		l.hasCRLF = l.hasCRLF || l.afterCR && data[0] == '\n' || bytes.Contains(data, []byte("\r\n"))
		l.hasNUL = l.hasNUL || bytes.IndexByte(data, 0) >= 0
		l.afterCR = data[len(data)-1] == '\r'
	}
	return len(data), nil
}

func copyVersion(w io.Writer, set *changes.Set, v *changes.Version) error {
	content, err := set.Open(v)
	if err != nil {
		return err
	}
	defer content.Close()
	_, err = io.Copy(w, io.LimitReader(content, v.Size+1)) // the limit lets Copy take a small buffer
	return err
}

// writeConverted passes a file, since git reads all of its standard input into memory.
func (r Repository) writeConverted(ctx context.Context, set *changes.Set, e *indexEntry) (string, error) {
	content, err := set.Open(e.version)
	if err != nil {
		return "", err
	}
	defer content.Close()
	file, err := spool(content)
	if err != nil {
		return "", err
	}
	defer file.Close()
	cmd := r.command(ctx, "hash-object", "-w", "--path="+e.name, "/dev/fd/3")
	cmd.ExtraFiles = []*os.File{file}
	return hostgit.Output(cmd)
}

func (r Repository) writePlain(ctx context.Context, set *changes.Set, entries []*indexEntry) error {
	n := 0
	return r.stream(ctx, func(w io.Writer) error {
		out := bufio.NewWriter(w)
		for _, e := range entries {
			fmt.Fprintf(out, "blob\nmark :1\ndata %d\n", e.version.Size)
			if err := copyVersion(out, set, e.version); err != nil {
				return err
			}
			fmt.Fprint(out, "\nget-mark :1\n")
		}
		return out.Flush()
	}, '\n', func(id string) {
		entries[n].id = id
		n++
	}, "fast-import", "--quiet", "--depth=0")
}
