package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/agent-container/agent-container/internal/textfile"
)

// ReadEnvFile returns the variables of a .env file, each as NAME=VALUE.
func ReadEnvFile(path string) ([]string, error) {
	text, err := textfile.Read(path, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("env_files: %w", err)
	}
	return ParseEnvFile(path, text)
}

// ParseEnvFile is ReadEnvFile for text. A name with no value is kept only if the host sets it.
func ParseEnvFile(path, text string) ([]string, error) { return parseEnv(path, text, os.LookupEnv) }

// importedNames lists the host variables that an env file asks for.
func importedNames(envFile string) string {
	var names []string
	text, _ := textfile.Read(envFile, maxFileSize)
	_, _ = parseEnv(envFile, text, func(name string) (string, bool) {
		names = append(names, name)
		return "", true
	})
	return strings.Join(names, ", ")
}

var (
	envName      = regexp.MustCompile(`^[ \t]*(?:export[ \t]+)?([^\s=#]*)[ \t]*`)
	envLineEnd   = regexp.MustCompile(`^[ \t]*(?:#.*)?(?:\n|$)`)
	envQuoted    = regexp.MustCompile(`^[ \t]*(?:'([^']*)'|"((?s:[^"\\]|\\.)*)")`)
	envComment   = regexp.MustCompile(`[\t\p{Zs}]#.*`)
	envReference = regexp.MustCompile(`\\[nrt"\\$]|\$\{([A-Za-z_]\w*)(:-[^}]*)?\}`)
	envEscapes   = map[string]string{`\n`: "\n", `\r`: "\r", `\t`: "\t", `\"`: `"`, `\\`: `\`, `\$`: "$"}
)

// envParser reads what .env libraries agree on. Its errors quote no text of the file, which holds secrets.
type envParser struct {
	rest      string
	host      func(name string) (string, bool)
	defined   map[string]string
	variables []string
}

func parseEnv(path, text string, host func(name string) (string, bool)) ([]string, error) {
	text = textfile.Unix(text)
	p := envParser{rest: text, host: host, defined: map[string]string{}}
	for p.rest != "" {
		start := len(text) - len(p.rest)
		if err := p.assignment(); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, 1+strings.Count(text[:start], "\n"), err)
		}
	}
	return p.variables, nil
}

// take consumes a match, and returns it with its groups, or nil.
func (p *envParser) take(pattern *regexp.Regexp) []string {
	match := pattern.FindStringSubmatch(p.rest)
	if match != nil {
		p.rest = p.rest[len(match[0]):]
	}
	return match
}

func (p *envParser) assignment() error {
	if p.take(envLineEnd) != nil {
		return nil
	}
	name := p.take(envName)[1]
	var hasValue bool
	if p.rest, hasValue = strings.CutPrefix(p.rest, "="); !IsVariableName(name) || !hasValue && p.take(envLineEnd) == nil {
		return errors.New("this line does not set a variable; write NAME=VALUE, or start it with #")
	}
	if !hasValue {
		if value, set := p.host(name); set {
			p.variables = append(p.variables, name+"="+value)
		}
		return nil
	}
	value, err := p.value()
	if err == nil && (!utf8.ValidString(value) || strings.ContainsRune(value, 0)) {
		err = errors.New("the value is not text; save the file as UTF-8")
	}
	p.defined[name], p.variables = value, append(p.variables, name+"="+value)
	return err
}

func (p *envParser) value() (string, error) {
	if quoted := p.take(envQuoted); quoted != nil {
		if p.take(envLineEnd) == nil {
			return "", errors.New("text follows the closing quote; put the whole value in one pair of quotes")
		}
		expanded, err := p.expand(quoted[2], true)
		return quoted[1] + expanded, err
	}
	var line string
	line, p.rest, _ = strings.Cut(p.rest, "\n")
	line = strings.TrimSpace(envComment.ReplaceAllString(line, ""))
	if strings.IndexAny(line, `"'`) == 0 {
		return "", errors.New("the quote is not closed; close it, or put the value in quotes of the other kind")
	}
	return p.expand(line, false)
}

// expand replaces ${NAME} and ${NAME:-DEFAULT}. $NAME stays, since passwords and hashes hold dollar signs.
func (p *envParser) expand(value string, withEscapes bool) (expanded string, err error) {
	expanded = envReference.ReplaceAllStringFunc(value, func(match string) string {
		if escaped, isEscape := envEscapes[match]; isEscape && withEscapes {
			return escaped
		} else if isEscape {
			return match
		}
		name, fallback, hasFallback := strings.Cut(match[2:len(match)-1], ":-")
		found, set := p.defined[name]
		if !set {
			found, set = p.host(name)
		}
		if !set && !hasFallback {
			err = fmt.Errorf("${%s} is not set; set it, or put the value in single quotes to keep it as it is", name)
		}
		return cmp.Or(found, fallback)
	})
	if len(expanded) > maxFileSize {
		return "", errors.New("the value is over 1 MiB; shorten it")
	}
	return expanded, err
}
