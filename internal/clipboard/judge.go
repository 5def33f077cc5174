package clipboard

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
)

type verdict int

const (
	undecided verdict = iota
	harmless
	// question is also any clipboard command that is not plainly a copy.
	question
	// malformed has no plain number, though a lenient terminal might find one in it.
	malformed
)

const base64Alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="

// judge decides on an OSC from its start, as early as it can. ended means that there is no more of it.
func judge(header string, ended bool) verdict {
	if len(header) == 1 && unicode.IsLetter(rune(header[0])) { // as for the Linux console's palette
		return harmless
	}
	digits, text, hasText := strings.Cut(header, ";")
	number, err := strconv.ParseUint(digits, 10, 16) // a larger one may wrap around to 52
	switch {
	case err != nil:
		return malformed
	case len(header) > maxHeader:
		return question
	case !hasText && !ended:
		return undecided
	case number == 52:
		return judgeSelection(text, ended)
	case number == 5522:
		return judgeKitty(text, ended)
	case number == 1337 || number == 50: // iTerm2 has used both
		return judgeITerm(text, ended)
	}
	return harmless
}

// judgeSelection reads xterm's "SELECTION;DATA". A copy has base64 there, and "!" or nothing clears.
func judgeSelection(text string, ended bool) verdict {
	selection, data, hasData := strings.Cut(text, ";")
	switch {
	case !isMadeOf(selection, base64Alphabet), !isMadeOf(data, base64Alphabet+"!"), ended && !hasData:
		return question
	case data == "" && !ended:
		return undecided
	}
	return harmless
}

// judgeKitty reads "KEY=VALUE:...;DATA", and passes only the types that write.
func judgeKitty(text string, ended bool) verdict {
	metadata, _, hasData := strings.Cut(text, ";")
	if !hasData && !ended {
		return undecided
	}
	types := slices.DeleteFunc(strings.Split(metadata, ":"), func(field string) bool { return !strings.HasPrefix(field, "type=") })
	if isMadeOf(metadata, base64Alphabet+":-_.") && len(types) == 1 && slices.Contains([]string{"type=write", "type=wdata", "type=walias"}, types[0]) {
		return harmless
	}
	return question
}

// judgeITerm stops the report of a variable, since one of them holds the selected text.
func judgeITerm(text string, ended bool) verdict {
	const report = "reportvariable"
	switch text = strings.ToLower(strings.TrimSpace(text)); {
	case text == report:
		return question
	case strings.HasPrefix(report, text) && !ended:
		return undecided
	}
	return harmless
}

func isMadeOf(text, alphabet string) bool { return strings.TrimLeft(text, alphabet) == "" }
