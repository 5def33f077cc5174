// Package clipboard keeps a program's output from asking the terminal for the user's clipboard.
//
// Terminals and multiplexers disagree about malformed sequences, so the filter does not try to follow their state.
// Wherever an operating system command (OSC) could start, it holds the start back until that is known to be harmless.
// No write ends in the middle of such a start, so two filtered streams can share a terminal.
package clipboard

import (
	"io"
	"strings"
	"unicode/utf8"
)

const (
	bel = 0x07
	can = 0x18
	sub = 0x1a
	esc = 0x1b
	del = 0x7f
	st  = 0x9c
	osc = 0x9d

	// maxEscapes allows for six nested multiplexers, each of which doubles ESC.
	maxEscapes = 64
	maxHeader  = 1024
)

type state int

const (
	inText state = iota
	inEscape
	inHeader
	inQuestion
)

// Filter drops the questions from what is written to it, and passes on the rest at once. It is for one goroutine.
type Filter struct {
	to    io.Writer
	state state
	// introducer and header are the start of a sequence that is held back.
	introducer, header []byte
	// partial is the start of a character that the next write completes.
	partial []byte
	out     []byte
}

// NewFilter returns a filter that writes to a terminal. A sequence that is never finished is never written.
func NewFilter(terminal io.Writer) *Filter { return &Filter{to: terminal} }

func (f *Filter) Write(data []byte) (int, error) {
	rest := data
	if len(f.partial) > 0 {
		rest = append(f.partial, data...) //nolint:gocritic // partial is replaced below
	}
	f.out = f.out[:0]
	for utf8.FullRune(rest) {
		char, size := utf8.DecodeRune(rest)
		if size == 1 { // outside a UTF-8 character, a byte may be an 8-bit control
			char = rune(rest[0])
		}
		f.take(char, rest[:size])
		rest = rest[size:]
	}
	f.partial = append([]byte(nil), rest...)
	if len(f.out) == 0 {
		return len(data), nil
	}
	if _, err := f.to.Write(f.out); err != nil {
		return 0, err
	}
	return len(data), nil
}

func (f *Filter) take(char rune, raw []byte) {
	switch f.state {
	case inText:
		f.takeText(char, raw)
	case inEscape:
		f.takeEscaped(char, raw)
	case inHeader:
		f.takeHeader(char, raw)
	case inQuestion:
		f.skipQuestion(char, raw)
	}
}

func (f *Filter) takeText(char rune, raw []byte) {
	switch char {
	case esc:
		f.state, f.introducer = inEscape, append(f.introducer[:0], raw...)
	case osc:
		f.state, f.introducer, f.header = inHeader, append(f.introducer[:0], raw...), f.header[:0]
	default:
		f.state, f.out = inText, append(f.out, raw...)
	}
}

func (f *Filter) takeEscaped(char rune, raw []byte) {
	switch {
	case char == esc:
		f.introducer = append(f.introducer[:min(len(f.introducer), maxEscapes-1)], esc)
	case char == ']':
		f.state, f.introducer, f.header = inHeader, append(f.introducer, raw...), f.header[:0]
	case char == can || char == sub || char > del: // some terminals would skip it, and stay in the sequence
		f.takeText(char, raw)
	case isControl(char): // terminals act on it, and stay in the sequence
		f.out = append(f.out, raw...)
	case char == '\\' && len(f.introducer) > 1:
		f.closeWrappers()
	default:
		f.out = append(f.out, f.introducer...)
		f.takeText(char, raw)
	}
}

// closeWrappers ends a string inside tmux's passthrough, and the passthrough with it. GNU screen reads the same
// bytes as a lone ESC for its terminal, which plain text could then complete, so it is given a CAN to pass on too.
func (f *Filter) closeWrappers() {
	for escapes := len(f.introducer); escapes > 0; escapes /= 2 {
		f.out = append(f.out, strings.Repeat("\x1b", escapes)+`\`...)
	}
	f.state, f.out = inText, append(f.out, "\x1bP\x18\x1b\\"...)
}

func (f *Filter) takeHeader(char rune, raw []byte) {
	ended := char == bel || char == st || char == esc
	switch {
	case char == can || char == sub:
		f.state = inText
		return
	case !ended && isControl(char): // terminals skip it
		return
	case !ended:
		f.header = append(f.header, raw...)
	}
	switch judge(string(f.header), ended) {
	case undecided:
	case harmless:
		f.state, f.out = inText, append(append(f.out, f.introducer...), f.header...)
		if char == esc { // it may only end a multiplexer's wrapper, and the next wrapper could extend the header
			f.out = append(f.out, bel)
		}
		if ended {
			f.takeText(char, raw)
		}
	case malformed:
		f.takeText(char, raw)
	case question:
		f.state = inQuestion
		f.skipQuestion(char, raw)
	}
}

// skipQuestion keeps an ESC \ at the end, which does nothing alone and may close a wrapper.
func (f *Filter) skipQuestion(char rune, raw []byte) {
	switch char {
	case bel, st, can, sub:
		f.state = inText
	case esc, '\n':
		f.takeText(char, raw)
	}
}

func isControl(char rune) bool { return char < ' ' || char == del }
