package screen

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

const (
	enterAlternate = "\x1b[?1049h"
	leaveAlternate = "\x1b[?1049l"
	maxKeyboards   = 16
)

// privateModes are those that a terminal must be told again, each with whether it is on at first.
// They are the cursor keys, wrapping, the cursor, the mouse, focus, pasting, graphemes and the theme.
var privateModes = map[string]bool{
	"1": false, "7": true, "25": true, "1000": false, "1002": false, "1003": false, "1004": false, "1005": false,
	"1006": false, "1007": false, "1015": false, "1016": false, "2004": false, "2027": false, "2031": false,
}

// modes are what a program has set in its terminal.
type modes struct {
	alternate bool
	// changed holds the settings that differ from a new terminal's.
	changed map[string]setting
	// keyboards are the flags of kitty's keyboard protocol. Each of the two screens has a stack of them.
	keyboards [2][]string
}

// setting is the sequences that make a change, and take it back.
type setting struct{ set, reset string }

// screen is 1 while the alternate screen is shown, and else 0.
func (m *modes) screen() int {
	if m.alternate {
		return 1
	}
	return 0
}

func (m *modes) change(name, set, reset string) {
	if m.changed == nil {
		m.changed = map[string]setting{}
	}
	if m.changed[name] = (setting{set, reset}); set == reset {
		delete(m.changed, name)
	}
}

// follow takes note of a sequence, and reports whether it sets a mode.
func (m *modes) follow(token []byte) bool {
	const longest = 64
	if token[0] != esc || len(token) > longest {
		return false
	}
	c, _ := parseCSI(token)
	stack := &m.keyboards[m.screen()]
	switch text := string(token); {
	case text == "\x1bc":
		*m = modes{}
	case text == "\x1b=" || text == "\x1b>":
		m.change("keypad", text, "\x1b>")
	case c.name == " q":
		m.change("cursor", text, "\x1b[0 q")
	case c.name == ">m":
		m.change("keys", text, "\x1b[>4m")
	case c.name == ">u" || c.name == "=u" && len(*stack) == 0:
		flags, _, _ := strings.Cut(c.parameters, ";")
		*stack = append((*stack)[:min(len(*stack), maxKeyboards-1)], flags)
	case c.name == "=u":
		(*stack)[len(*stack)-1], _, _ = strings.Cut(c.parameters, ";")
	case c.name == "<u":
		*stack = (*stack)[:max(0, len(*stack)-c.count())]
	case c.name == "?h" || c.name == "?l":
		m.followPrivate(c)
	default:
		return false
	}
	return true
}

func (m *modes) followPrivate(c csi) {
	for number := range strings.SplitSeq(c.parameters, ";") {
		if number == "47" || number == "1047" || number == "1049" {
			m.alternate = c.name == "?h"
		} else if on, known := privateModes[number]; known {
			m.change(number, "\x1b[?"+number+c.name[1:], "\x1b[?"+number+map[bool]string{true: "h", false: "l"}[on])
		}
	}
}

func (m *modes) keyboard(screen int) (pushes string) {
	for _, flags := range m.keyboards[screen] {
		pushes += "\x1b[>" + cmp.Or(flags, "0") + "u"
	}
	return pushes
}

// settings puts a new terminal into these modes, apart from those of one screen.
func (m *modes) settings() (sequences string) {
	for _, name := range slices.Sorted(maps.Keys(m.changed)) {
		sequences += m.changed[name].set
	}
	return sequences
}

// reset takes a terminal out of these modes, and out of any colour, frame or scrolling region.
func (m *modes) reset() string {
	const pop = "\x1b[<u"
	sequences := []string{"\x1b[?2026l\x1b[m\x1b7\x1b[r\x1b8"}
	if m.alternate {
		sequences = append(sequences, strings.Repeat(pop, len(m.keyboards[1])), leaveAlternate)
	}
	for _, changed := range m.changed {
		sequences = append(sequences, changed.reset)
	}
	return strings.Join(sequences, "") + strings.Repeat(pop, len(m.keyboards[0]))
}
