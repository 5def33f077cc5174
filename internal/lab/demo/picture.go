package main

import (
	"fmt"
	"html"
	"strings"
)

// draw sets a transcript in a terminal's window.
func draw(transcript string) []byte {
	const lineHeight, charWidth, margin = 19, 8.5, 16
	lines := strings.Split(strings.TrimSpace(transcript), "\n")
	var body strings.Builder
	widest := 0
	for i, line := range lines {
		colour := "#c9d1d9"
		for prefix, special := range map[string]string{"$ ": "#7ee787", "> ": "#79c0ff", "  ": "#8b949e", "done": "#8b949e", "agent-container:": "#8b949e"} {
			if strings.HasPrefix(line, prefix) {
				colour = special
			}
		}
		widest = max(widest, len([]rune(line)))
		fmt.Fprintf(&body, `<text x="%d" y="%d" fill="%s" xml:space="preserve">%s</text>`+"\n", margin, margin+(i+1)*lineHeight-5, colour, html.EscapeString(line))
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%d" font-family="monospace" font-size="14">
<rect width="100%%" height="100%%" rx="8" fill="#0d1117"/>
%s</svg>
`, float64(widest)*charWidth+2*margin, len(lines)*lineHeight+2*margin, body.String())
}
