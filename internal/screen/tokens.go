package screen

import (
	"bytes"
	"strconv"
	"strings"
)

const (
	bel = 0x07
	can = 0x18
	sub = 0x1a
	esc = 0x1b

	// maxSequence bounds one that never ends. The longest real ones are pictures.
	maxSequence = 1 << 20
)

// tokenizer cuts terminal output into runs of text and whole escape sequences.
type tokenizer struct {
	// sequence is the start of one that the next write completes.
	sequence []byte
}

// cut calls emit with each token, which is valid only during the call.
func (t *tokenizer) cut(data []byte, emit func(token []byte)) {
	for len(data) > 0 {
		if len(t.sequence) == 0 && data[0] != esc {
			text, _, _ := bytes.Cut(data, []byte{esc})
			emit(text)
			data = data[len(text):]
			continue
		}
		char := data[0]
		if last := len(t.sequence) - 1; last > 0 && t.sequence[last] == esc && char != '\\' && char != esc && t.sequence[1] != 'P' {
			t.sequence = t.sequence[:1] // another sequence has cut this one short; only tmux's passthrough holds others
		}
		if t.sequence, data = append(t.sequence, char), data[1:]; isWhole(t.sequence) {
			emit(t.sequence)
			t.sequence = t.sequence[:0]
		}
	}
}

func isWhole(sequence []byte) bool {
	length := len(sequence)
	switch last := sequence[length-1]; {
	case length == 1:
		return false
	case last == can || last == sub || length == maxSequence:
		return true
	case sequence[1] == '[':
		return length > 2 && last >= '@'
	case isString(sequence):
		return last == '\\' && sequence[length-2] == esc || last == bel && sequence[1] == ']'
	default:
		return last >= '0'
	}
}

// isString is true of a sequence that carries text, such as a title, a picture or the clipboard.
func isString(sequence []byte) bool { return strings.IndexByte("]P_^X", sequence[1]) >= 0 }

// csi is a control sequence. name is what is left of it without its parameters, such as "?h".
type csi struct{ name, parameters string }

func parseCSI(token []byte) (c csi, ok bool) {
	body, ok := bytes.CutPrefix(token, []byte("\x1b["))
	if !ok {
		return c, false
	}
	const digits = "0123456789;:"
	rest := bytes.TrimLeft(body, "<=>?")
	end := bytes.TrimLeft(rest, digits)
	return csi{name: string(body[:len(body)-len(rest)]) + string(end), parameters: string(rest[:len(rest)-len(end)])}, true
}

// count is the parameter of a sequence that repeats something.
func (c csi) count() int {
	count, _ := strconv.Atoi(c.parameters)
	return max(1, count)
}
