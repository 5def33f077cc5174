package console

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"mvdan.cc/sh/v3/syntax"
)

// Quote joins words into a line, fit to show, that bash splits back into the same words.
func Quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		var err error
		if quoted[i], err = syntax.Quote(word, syntax.LangBash); err != nil {
			quoted[i] = fmt.Sprintf("%q", word) // holds a NUL, so it can only be shown
		}
	}
	return strings.Join(quoted, " ")
}

// QuoteSh is Quote for a script that /bin/sh runs, which has no escapes for control characters.
func QuoteSh(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'"'"'`) + "'"
	}
	return strings.Join(quoted, " ")
}

// Closest returns the candidate that word is most likely a misspelling of, or "".
func Closest(word string, candidates []string) string {
	const longestName = 64
	if len(word) > longestName {
		return ""
	}
	best, bestDistance := "", max(2, len([]rune(word))/3)+1
	for _, candidate := range candidates {
		if distance := levenshtein.ComputeDistance(word, candidate); distance < bestDistance {
			best, bestDistance = candidate, distance
		}
	}
	return best
}

// Size spells a number of bytes for people.
func Size(bytes int64) string {
	switch {
	case bytes >= 1e9:
		return fmt.Sprintf("%.1f GB", float64(bytes)/1e9)
	case bytes >= 1e6:
		return fmt.Sprintf("%d MB", bytes/1e6)
	}
	return fmt.Sprintf("%d kB", bytes/1e3)
}
