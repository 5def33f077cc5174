package screen

import (
	"bytes"
	"strings"
)

// maxHistory is how much drawing is kept for each of the two screens.
const maxHistory = 256 << 10

// history is what a new terminal is sent so that it looks like the last one. It holds nothing that a terminal would
// answer or act on a second time, such as a question, a bell or a copy to the clipboard.
type history struct {
	modes modes
	drawn [2][]byte
}

func (h *history) add(token []byte) {
	wasAlternate := h.modes.alternate
	if h.modes.follow(token) {
		if string(token) == "\x1bc" {
			h.drawn = [2][]byte{}
		} else if h.modes.alternate != wasAlternate {
			h.drawn[1] = nil
		}
		return
	}
	drawn := &h.drawn[h.modes.screen()]
	if token[0] != esc {
		*drawn = append(*drawn, bytes.ReplaceAll(token, []byte{bel}, nil)...)
	} else if draws(token) {
		*drawn = append(*drawn, token...)
	}
	if len(*drawn) > maxHistory {
		kept := (*drawn)[len(*drawn)-maxHistory*3/4:]
		*drawn = append((*drawn)[:0], kept[max(0, bytes.IndexAny(kept, "\n\x1b")):]...)
	}
}

func draws(sequence []byte) bool {
	if c, ok := parseCSI(sequence); ok {
		erasesScrollback := c.name == "J" && c.parameters == "3"
		return len(c.name) == 1 && strings.ContainsAny(c.name, "@ABCDEFGHIJKLMPSTXZ`abdefmrsu") && !erasesScrollback
	}
	return len(sequence) <= 3 && strings.IndexByte("78DEM()", sequence[1]) >= 0
}

// replay is for a blank terminal whose cursor is at the top.
func (h *history) replay() []byte {
	out := append([]byte(h.modes.settings()+h.modes.keyboard(0)), h.drawn[0]...)
	if h.modes.alternate {
		out = append(append(out, enterAlternate+"\x1b[H"+h.modes.keyboard(1)...), h.drawn[1]...)
	}
	return out
}

// transcript turns terminal output into lines of plain text. Moves of the cursor become spaces and line ends.
type transcript struct {
	inLine bool
}

func (t *transcript) add(text, token []byte) []byte {
	if c, _ := parseCSI(token); token[0] == esc {
		switch c.name {
		case "C", "G":
			if t.inLine {
				text = append(text, ' ')
			}
		case "A", "B", "E", "F", "H", "d", "f":
			text = t.endLine(text)
		}
		return text
	}
	for _, char := range token {
		switch {
		case char == '\n':
			text, t.inLine = append(text, char), false
		case char >= ' ' || char == '\t':
			text, t.inLine = append(text, char), true
		}
	}
	return text
}

func (t *transcript) endLine(text []byte) []byte {
	if t.inLine {
		text, t.inLine = append(text, '\n'), false
	}
	return text
}
