package agentconfig

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// placeholder stands for a secret that was part of a longer text.
const placeholder = "withheld"

const secretWord = `(?:token|secret|passw(?:or)?d|passphrase|(?:api|access|private|secret)[-_]?key|credentials?|authorization|cookie)`

// patterns are compiled on first use, which an ordinary run never reaches.
var patterns = sync.OnceValue(func() (p struct{ secretName, secretKey, secretFlag, plain, reference, variable, inText, address, random *regexp.Regexp }) {
	const value = `([^\s"'$&;{}()*<>` + "`" + `/~-][^\s"'&;)` + "`" + `]{3,})`
	p.secretName = regexp.MustCompile(`(?i)` + secretWord + `([^s]|$)|(^|[-_])(key|pass|pwd?|pat|pin|auth|session)($|[-_])`)
	p.secretKey = regexp.MustCompile(`(?i)` + secretWord + `$`)
	p.secretFlag = regexp.MustCompile(`(?i)^--?([\w-]*` + secretWord + `|key|pass|pat)$`)
	p.plain = regexp.MustCompile(`^(-?[\d.]{0,10}|[a-z]{1,12}|[A-Z]{1,8}|True|False|(~|\.{1,2})?/[\w.@-]+(:?/[\w.@-]*)*|https?://[\w.:-]+[\w./-]*)$`)
	p.reference = regexp.MustCompile(`^(?:Bearer |Basic |token )?(?:\$\{?(\w+)(?::-)?\}?|\{env:(\w+)\}|\{file:[^}]+\})$`)
	p.variable = regexp.MustCompile(`^[A-Z][A-Z0-9]*_[A-Z0-9_]+$`)
	p.inText = regexp.MustCompile(`(?i)://([^\s/@:]*:[^\s/@$]+|[\w-]{20,})@|\bbearer +` + value +
		`|(?:` + secretWord + `|[-_?&]key|[-_]pat)["']?(?:=|: *)["']?(?:(?:bearer|basic|token) +)?` + value + `|--[\w-]*` + secretWord + ` +["']?` + value +
		`|\b((?:sk|pk|rk|xox[a-z]|gh[opsur]|github_pat|glpat|hf)[-_][\w-]{16,})`)
	p.address = regexp.MustCompile(`https?://[^\s/"']+/[^\s"']*`)
	p.random = regexp.MustCompile(`[A-Za-z0-9]{24,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	return p
})

// IsSecretName reports whether a variable, a header or a parameter is named like one that holds a secret.
func IsSecretName(name string) bool { return patterns().secretName.MatchString(name) }

// IsPlain reports whether the value of a variable or a header is clearly no secret: a number, a word, a path or an address.
func IsPlain(name, value string) bool {
	p := patterns()
	return value == "" || !p.secretName.MatchString(name) && p.plain.MatchString(value) && maskText(value) == value
}

// maskText replaces what looks like a secret in a command line or an address.
func maskText(text string) string {
	p := patterns()
	for from := 0; ; {
		found := p.inText.FindStringSubmatchIndex(text[from:])
		if found == nil {
			break
		}
		group := 2 + slices.IndexFunc(found[2:], func(offset int) bool { return offset >= 0 })
		start, end := from+found[group], from+found[group+1]
		if slices.Contains([]string{"bearer", "basic", "token"}, strings.ToLower(text[start:end])) { // before a variable
			from = end
			continue
		}
		text, from = text[:start]+placeholder+text[end:], start+len(placeholder)
	}
	return p.address.ReplaceAllStringFunc(text, func(address string) string {
		return p.random.ReplaceAllStringFunc(address, func(part string) string {
			if isCommit := len(part) == 40 && strings.Trim(part, "0123456789abcdef") == ""; isCommit || !strings.ContainsAny(part, "0123456789") {
				return part
			}
			return placeholder
		})
	})
}

// Withhold takes the secrets out of settings. Each has a variable's name, and stays if named returns a value for it.
// It also returns the variables with secrets' names that the settings refer to.
func Withhold(table Table, named func(name, secret string) (string, bool)) (withheld, referred []string) {
	p := patterns()
	Edit(table, func(path []string, previous, text string) (string, bool) {
		key, parent := path[len(path)-1], ""
		if len(path) > 1 {
			parent = strings.ToLower(path[len(path)-2])
		}
		owner := path[min(1, len(path)-1)] // in a table of servers, the server's name
		isVariable := slices.Contains([]string{"env", "environment", "set"}, parent)
		name, isWhole := variableName(owner, key), p.secretKey.MatchString(key) && text != ""
		switch reference := p.reference.FindStringSubmatch(text); {
		case reference != nil:
			referred = append(referred, reference[1]+reference[2])
			return text, true
		case !isVariable && strings.Contains(parent+key, "env") && p.variable.MatchString(text):
			referred = append(referred, text)
			return text, true
		case isVariable:
			name, isWhole = variableName(key), !IsPlain(key, text)
		case strings.HasSuffix(parent, "headers"):
			isWhole = !IsPlain(key, text)
		}
		masked := placeholder
		if !isWhole {
			if !p.secretFlag.MatchString(previous) || strings.HasPrefix(text, "-") {
				masked = maskText(text)
			}
			if masked == text {
				return text, true
			}
			name = variableName(owner, "secret")
		}
		if value, isNamed := named(name, text); isNamed && isWhole {
			return value, true
		} else if isNamed {
			return text, true
		}
		withheld = append(withheld, name)
		return masked, !isWhole
	})
	return withheld, slices.DeleteFunc(referred, func(name string) bool { return !p.secretName.MatchString(name) })
}

// variableName joins keys into one. A single key that is a variable's name keeps its case.
func variableName(keys ...string) string {
	name := keys[0]
	if len(keys) > 1 {
		name = strings.ToUpper(strings.Join(slices.Compact(keys), "_"))
	}
	if name == "" || name[0] >= '0' && name[0] <= '9' {
		name = "_" + name
	}
	return strings.Map(func(r rune) rune {
		if r >= '0' && r <= '9' || r >= 'A' && r <= 'Z' || r >= 'a' && r <= 'z' {
			return r
		}
		return '_'
	}, name)
}
