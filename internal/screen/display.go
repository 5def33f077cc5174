package screen

import (
	"fmt"
	"io"
	"strings"

	"github.com/agent-container/agent-container/internal/wire"
)

// Display is the attached terminal's end. It follows the modes itself, so it can take them back even if the run is lost.
type Display struct {
	out       io.Writer
	tokenizer tokenizer
	modes     modes
}

// NewDisplay scrolls what the terminal shows into its history.
func NewDisplay(out io.Writer, size wire.Size) *Display {
	fmt.Fprint(out, strings.Repeat("\n", int(size.Rows)))
	return &Display{out: out}
}

// Show draws one message.
func (d *Display) Show(frame Output) {
	if frame.Fresh {
		fmt.Fprint(d.out, d.modes.reset(), "\x1b[H\x1b[J")
		d.modes = modes{}
	}
	d.tokenizer.cut(frame.Data, func(token []byte) { d.modes.follow(token) })
	_, _ = d.out.Write(frame.Data) // a terminal that is gone also ends the input
}

// Close leaves the terminal fit for a shell, with the cursor below whatever was drawn.
func (d *Display) Close(size wire.Size) {
	fmt.Fprintf(d.out, "%s\x1b[%dH\r\n", d.modes.reset(), size.Rows)
}
