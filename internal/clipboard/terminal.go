package clipboard

import (
	"io"
	"os"

	"github.com/agent-container/agent-container/internal/console"
)

// Guard filters what is written to w if that is a terminal. Anything else is returned as it is.
func Guard(w io.Writer) io.Writer {
	return wrap(w, NewFilter(w))
}

// Exempt marks a terminal that Guard must leave alone, since its output is guarded further on if need be.
func Exempt(w io.Writer) io.Writer { return wrap(w, w) }

func wrap(w, through io.Writer) io.Writer {
	if file, ok := w.(*os.File); ok && console.IsTerminal(file) {
		return terminal{Writer: through, file: file}
	}
	return w
}

type terminal struct {
	io.Writer
	file *os.File
}

// Fd lets console.IsTerminal see through the wrapper.
func (t terminal) Fd() uintptr { return t.file.Fd() }
