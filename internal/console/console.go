// Package console is how the launcher speaks to the user, on standard error.
package console

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

// Console holds the standard streams of one invocation.
type Console struct {
	In       io.Reader
	Out, Err io.Writer
	// Interrupted, once closed, keeps a message from waiting for ever on a pipe that nobody reads.
	Interrupted <-chan struct{}
}

// Standard is the process's own streams.
func Standard() Console { return Console{In: os.Stdin, Out: os.Stdout, Err: os.Stderr} }

// Say prints one message. Its text cannot control the terminal.
func (c Console) Say(format string, args ...any) { _ = c.Tell(fmt.Sprintf(format, args...)) }

// Tell is Say for a message that must not be lost.
func (c Console) Tell(message string) error {
	_, err := fmt.Fprintf(Abandonable(c.Err, c.Interrupted), "%s %s\n", Paint(c.Err, Dim, "agent-container:"), Text(message))
	return err
}

// CanAsk reports whether someone is there to answer.
func (c Console) CanAsk() bool { return IsTerminal(c.In) && IsTerminal(c.Err) }

// Confirm asks a question whose default answer is no.
func (c Console) Confirm(ctx context.Context, question string) bool {
	fmt.Fprintf(c.Err, "%s [y/N] ", question)
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.In).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}

// IsTerminal reports whether stream is open on a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(interface{ Fd() uintptr })
	return ok && term.IsTerminal(int(file.Fd()))
}

// Style is a terminal text attribute.
type Style string

// The styles in use.
const (
	Bold Style = "1"
	Dim  Style = "2"
	Red  Style = "31"
)

// Paint styles text if w is a terminal that wants colour.
func Paint(w io.Writer, style Style, text string) string {
	if !IsTerminal(w) || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + "\x1b[0m"
}

// Text escapes every control character but newline and tab.
func Text(s string) string { return escape(s, "\n\t") }

// Line escapes every control character, so a name cannot forge a line of its own.
func Line(s string) string { return escape(s, "") }

func escape(s, keep string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		control := unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) || r == utf8.RuneError && size == 1
		if control && !strings.ContainsRune(keep, r) {
			out.WriteString(strings.Trim(strconv.QuoteToASCII(s[:size]), `"`))
		} else {
			out.WriteString(s[:size])
		}
		s = s[size:]
	}
	return out.String()
}
