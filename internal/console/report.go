package console

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// Table writes rows in aligned columns. No cell can control the terminal.
func Table(out io.Writer, rows [][]string) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Line(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush()
	for line := range strings.Lines(text.String()) {
		if _, err := fmt.Fprintln(out, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}

// JSON writes one value for programs, indented for people.
func JSON(out io.Writer, value any) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Listing puts names, which an agent may have chosen, on lines of their own.
func Listing(names []string) string {
	const shown = 40
	var out strings.Builder
	for _, name := range names[:min(len(names), shown)] {
		out.WriteString("\n  " + Line(name))
	}
	if len(names) > shown {
		fmt.Fprintf(&out, "\n  and %d more", len(names)-shown)
	}
	return out.String()
}

// Few puts the first of some names, which an agent may have chosen, on one line.
func Few(names []string) string {
	const shown = 4
	line := Line(strings.Join(names[:min(len(names), shown)], ", "))
	if len(names) > shown {
		line += fmt.Sprintf(" and %d more", len(names)-shown)
	}
	return line
}
