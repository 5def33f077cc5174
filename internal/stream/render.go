package stream

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/agent-container/agent-container/internal/console"
)

// JSON writes each event on a line.
func JSON(out io.Writer) Renderer {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return func(event Event) error { return encoder.Encode(event) }
}

// Pretty writes events for a person. Nothing in them can control the terminal.
func Pretty(out io.Writer) Renderer {
	const resultLines, lineWidth = 6, 200
	midLine := false
	return func(event Event) error {
		text := console.Text(strings.ReplaceAll(event.Text, "\r\n", "\n"))
		if midLine && !event.Partial {
			fmt.Fprintln(out)
		}
		if midLine = event.Partial && !strings.HasSuffix(text, "\n"); event.Partial {
			_, err := fmt.Fprint(out, text)
			return err
		}
		text = strings.TrimRight(text, "\n")
		switch event.Type {
		case "tool_call":
			text = console.Paint(out, console.Bold, "> "+console.Line(event.Tool)) + " " + clip(strings.ReplaceAll(text, "\n", " ⏎ "), lineWidth)
		case "tool_result":
			lines := strings.Split(text, "\n")
			if more := len(lines) - resultLines; more > 1 {
				lines = append(lines[:resultLines], fmt.Sprintf("… %d more lines", more))
			}
			for i, line := range lines {
				lines[i] = "  " + clip(line, lineWidth)
			}
			text = console.Paint(out, console.Dim, strings.Join(lines, "\n"))
		case "warning":
			text = console.Paint(out, console.Dim, "warning: "+text)
		case "error":
			text = console.Paint(out, console.Red, "error: "+text)
		case "end":
			text = console.Paint(out, console.Dim, event.Line())
		}
		_, err := fmt.Fprintln(out, text)
		return err
	}
}

// Line sums the run up.
func (s Summary) Line() string {
	line := fmt.Sprintf("done in %.1f s", s.Seconds)
	if s.ExitCode != 0 {
		line = fmt.Sprintf("failed (exit %d) after %.1f s", s.ExitCode, s.Seconds)
	}
	if s.InputTokens+s.OutputTokens > 0 {
		line += fmt.Sprintf(", %d tokens in, %d out", s.InputTokens, s.OutputTokens)
	}
	if s.CostUSD >= 0.0001 {
		line += fmt.Sprintf(", $%.4f", s.CostUSD)
	}
	return line
}
