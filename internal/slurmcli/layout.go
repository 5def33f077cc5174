package slurmcli

import (
	"cmp"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"github.com/agent-container/agent-container/internal/jobs"
)

// column is one field of a --format or --Format, as squeue and sinfo take them.
type column struct {
	field          string
	width          int
	right          bool
	before, suffix string
}

// maxWidth keeps a mistyped width from filling the memory.
const maxWidth = 10_000

// parseFormat reads fields of the form %[.][WIDTH]LETTER[SUFFIX].
func parseFormat(format string) (columns []column, ok bool) {
	parts := strings.Split(format, "%")
	form, before := regexp.MustCompile(`(?s)^(\.?)(\d*|#)([A-Za-z])(.*)$`), parts[0]
	for _, part := range parts[1:] {
		match := form.FindStringSubmatch(part)
		if part == "" {
			continue
		} else if match == nil {
			return nil, false
		}
		width, _ := count(match[2])
		columns = append(columns, column{field: match[3], width: min(width, maxWidth), right: match[1] != "", before: before, suffix: match[4]})
		before = ""
	}
	return columns, len(columns) > 0
}

// parseNamedFormat reads a list of NAME[:[.][WIDTH][SUFFIX]].
func parseNamedFormat(format string) (columns []column) {
	const usualWidth = 20
	form := regexp.MustCompile(`(?s)^(\.?)(\d*)(.*)$`)
	for _, part := range list(format) {
		name, layout, hasLayout := strings.Cut(part, ":")
		c := column{field: name, width: usualWidth}
		if match := form.FindStringSubmatch(layout); hasLayout && match != nil {
			width, _ := count(match[2])
			c.width, c.right, c.suffix = min(width, maxWidth), match[1] != "", match[3]
		}
		columns = append(columns, c)
	}
	return columns
}

// layOut makes one line. value gives the text of each column.
func layOut(columns []column, value func(i int) string) string {
	var line strings.Builder
	for i, c := range columns {
		text := value(i)
		if c.width > 0 {
			text = fit(text, c.width, c.right)
		}
		line.WriteString(c.before + text + c.suffix)
	}
	return line.String() + "\n"
}

// fit cuts or pads text to a number of bytes, as C does.
func fit(text string, width int, right bool) string {
	text = text[:min(len(text), width)]
	padding := strings.Repeat(" ", width-len(text))
	if right {
		return padding + text
	}
	return text + padding
}

// table is the layout of sacct and sacctmgr.
type table struct {
	columns  []column
	headings []string
	// delimiter is empty for columns of fixed width. With closed, it also ends each line.
	delimiter string
	closed    bool
}

// newTable reads a list of NAME[%[-]WIDTH]. Any start of a name will do, in any case, and widths has the usual ones that are not 10.
func newTable(format string, fields []string, widths map[string]int, given options) (t table, invalid string) {
	for _, part := range list(format) {
		name, size, hasSize := strings.Cut(strings.TrimSpace(part), "%")
		field := ""
		for _, known := range fields {
			if strings.EqualFold(known, name) || field == "" && name != "" && strings.HasPrefix(strings.ToLower(known), strings.ToLower(name)) {
				field = known
			}
		}
		if field == "" {
			return t, name
		}
		width := cmp.Or(widths[field], 10)
		if given, _ := strconv.Atoi(size); hasSize && given != 0 {
			width = max(-maxWidth, min(given, maxWidth))
		}
		t.columns, t.headings = append(t.columns, column{field: field, width: max(width, -width), right: width > 0, suffix: " "}), append(t.headings, field)
	}
	if given.has("parsable") || given.has("parsable2") {
		t.delimiter, t.closed = cmp.Or(given.get("delimiter"), "|"), !given.has("parsable2")
	}
	return t, ""
}

func (t table) write(out io.Writer, rows []jobs.Row, withHeadings bool) {
	var text strings.Builder
	line := func(value func(i int) string) {
		if t.delimiter == "" {
			text.WriteString(layOut(t.columns, value))
			return
		}
		for i := range t.columns {
			if text.WriteString(value(i)); t.closed || i < len(t.columns)-1 {
				text.WriteString(t.delimiter)
			}
		}
		text.WriteString("\n")
	}
	if withHeadings {
		if line(func(i int) string { return t.headings[i] }); t.delimiter == "" {
			line(func(i int) string { return strings.Repeat("-", t.columns[i].width) })
		}
	}
	for _, row := range rows {
		line(func(i int) string {
			value, width := row[t.columns[i].field], t.columns[i].width
			if t.delimiter == "" && len(value) > width {
				return value[:width-1] + "+"
			}
			return value
		})
	}
	fmt.Fprint(out, text.String())
}
