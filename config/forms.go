package config

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/agent-container/agent-container/internal/paths"
)

// origin is where a value was written, which decides what its paths mean.
type origin struct {
	dir, home string
	inFile    bool // no shell has expanded $VAR
}

// normalize checks one value and returns it in the form that planning uses.
func (d setting) normalize(value string, from origin) (string, error) {
	if strings.ContainsRune(value, 0) {
		return "", errors.New("holds a NUL character; remove it")
	}
	word := strings.ToLower(strings.TrimSpace(value))
	switch {
	case d.isSwitch():
		on, err := strconv.ParseBool(word)
		return strconv.FormatBool(on), expect(err == nil, value, "true or false")
	case d.key == "engine" && word == "singularity":
		return "apptainer", nil
	case d.key == "engine" && !slices.Contains(d.modes, word):
		return "", fmt.Errorf("%q is not auto, apptainer or docker; if it is an agent, use --agent %s", value, word)
	case len(d.modes) > 0:
		return word, expect(slices.Contains(d.modes, word), value, "one of "+strings.Join(d.modes, ", "))
	}
	switch d.form {
	case "path":
		return from.path(value)
	case "pattern":
		pattern, err := from.expand(value)
		if err != nil {
			return "", err
		}
		return filepath.Clean(pattern), checkPattern(value, filepath.Clean(pattern))
	case "mount":
		mount, err := ParseMount(value)
		if err == nil {
			mount.Source, err = from.path(mount.Source)
		}
		return mount.String(), err
	case "image":
		if IsImageFile(value) || IsDockerfile(value) {
			return from.path(value)
		}
		if word == "host" || word == "toolbox" {
			return word, nil
		}
		return strings.TrimSpace(value), expect(isToken(strings.TrimSpace(value), "._-/:@[]"), value, "an image reference or a .sif file")
	case "guidelines":
		if word == "none" {
			return word, nil
		}
		return from.path(value)
	case "home":
		if word == "same" {
			return word, nil
		}
		return filepath.Clean(value), expect(filepath.IsAbs(value) && filepath.Clean(value) != "/" && !strings.ContainsAny(value, ":\n"),
			value, "same, or an absolute path with no colon")
	case "agent":
		name, version, pinned := strings.Cut(word, "@")
		return word, expect(isToken(name, "-_") && (!pinned || isToken(version, ".-+")), value, "NAME or NAME@VERSION")
	case "name":
		return value, expect(IsName(value), value, "a name made of letters, digits, dots, dashes and underscores")
	case "package":
		return strings.TrimSpace(value), expect(isToken(strings.TrimSpace(value), ".+-_=:~"), value, "one package name")
	case "variable":
		name, _, _ := strings.Cut(value, "=")
		return value, expect(IsVariableName(name), name, "a variable name; write NAME or NAME=VALUE")
	case "host":
		_, _, err := ParseHost(word)
		return word, err
	case "range":
		if _, err := netip.ParsePrefix(word); err == nil || strings.Contains(word, "/") {
			return word, expect(err == nil, value, "a host, or a range such as 10.0.0.0/8")
		}
		_, _, err := ParseHost(word)
		return word, err
	case "count":
		count, err := strconv.ParseUint(word, 10, 31)
		return strconv.FormatUint(count, 10), expect(err == nil, value, "a whole number, 0 or more")
	case "hours":
		hours, err := strconv.ParseFloat(word, 64)
		return strconv.FormatFloat(math.Abs(hours), 'f', -1, 64), expect(err == nil && hours >= 0 && hours < 1e9, value, "a number of hours, 0 or more")
	case "port range":
		_, _, err := parsePortRange(word)
		return word, err
	case "glob":
		return value, expect(doublestar.ValidatePattern(value), value, `a name or glob; close each [ and {`)
	case "ports":
		_, err := ParsePorts(word)
		return word, err
	}
	return value, nil
}

// checkPattern refuses a pattern that cannot match what its author meant. clean is value, expanded.
func checkPattern(value, clean string) error {
	switch {
	case strings.TrimSpace(clean) != clean:
		return fmt.Errorf("%q starts or ends with a space; write %q, or [ ] for a space that is part of the name", value, strings.TrimSpace(value))
	case strings.HasPrefix(value, "!"):
		return fmt.Errorf(`%q: ! makes no exception here; narrow the other patterns, or write \! for a name that starts with it`, value)
	case strings.HasPrefix(value, "~") && !filepath.IsAbs(clean) && strings.Contains(clean, "/"):
		return fmt.Errorf(`%q: only ~/ is expanded; write the full path, or \~ for a name that starts with it`, value)
	}
	return expect(doublestar.ValidatePattern(clean), value, `a path or glob; close each [ and {, or write a literal one as \[ or \{`)
}

func expect(ok bool, value, wanted string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("%q is not %s", value, wanted)
}

// isToken reports whether s starts with a letter or digit and holds only those and extra.
func isToken(s, extra string) bool {
	for i, r := range s {
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) && (i == 0 || !strings.ContainsRune(extra, r)) {
			return false
		}
	}
	return s != ""
}

// IsName reports whether s is safe as one element of a path.
func IsName(s string) bool { return len(s) <= 100 && isToken(s, "._-") }

// IsVariableName reports whether a shell could set the variable.
func IsVariableName(s string) bool {
	return s != "" && !unicode.IsDigit(rune(s[0])) && isToken("x"+s, "_")
}

// IsImageFile tells an image on disk from a registry reference.
func IsImageFile(image string) bool {
	return strings.HasSuffix(strings.ToLower(image), ".sif") && !strings.Contains(image, "://") ||
		strings.IndexAny(image, "/.~$") == 0
}

var variableInPath = regexp.MustCompile(`\$(\$|[A-Za-z_]\w*|\{\w+\})`)

func (o origin) expand(value string) (expanded string, err error) {
	prefix := ""
	if value == "~" || strings.HasPrefix(value, "~/") {
		prefix, value = o.home, value[1:]
	}
	if o.inFile {
		value = variableInPath.ReplaceAllStringFunc(value, func(match string) string {
			name := strings.Trim(match[1:], "{}")
			if name == "$" {
				return name
			}
			if os.Getenv(name) == "" {
				err = fmt.Errorf("$%s is not set; set it, or write $$ for a dollar sign", name)
			}
			return os.Getenv(name)
		})
	}
	return prefix + value, err
}

func (o origin) path(value string) (string, error) {
	path, err := o.expand(value)
	if !filepath.IsAbs(path) {
		path = filepath.Join(o.dir, path)
	}
	return filepath.Clean(path), err
}

// portable is the inverse of normalize for a file: it spells paths so that the file can travel.
func (d setting) portable(value string, to origin) string {
	switch d.form {
	case "mount":
		mount, _ := ParseMount(value)
		mount.Source = to.portablePath(mount.Source)
		return mount.String()
	case "image", "guidelines":
		if !filepath.IsAbs(value) {
			return value
		}
		path := to.portablePath(value)
		if strings.IndexAny(path, "/.~") != 0 {
			path = "./" + path
		}
		return path
	case "path", "pattern":
		return to.portablePath(value)
	}
	return value
}

func (o origin) portablePath(path string) string {
	switch {
	case paths.Within(path, o.dir):
		if path = paths.Rel(path, o.dir); strings.HasPrefix(path, "~") {
			path = "./" + path
		}
	case paths.Within(path, o.home):
		path = filepath.Join("~", paths.Rel(path, o.home))
	}
	return strings.ReplaceAll(path, "$", "$$")
}

// ParseHost reads a value of allow_hosts. Port 0 stands for every port.
func ParseHost(value string) (host string, port uint16, err error) {
	host = strings.Trim(value, "[]")
	if name, digits, splitErr := net.SplitHostPort(value); splitErr == nil {
		host = name
		port, err = parsePort(digits)
	}
	host = strings.TrimSuffix(host, ".")
	_, notAddress := netip.ParseAddr(host)
	valid := err == nil && (notAddress == nil || isToken(strings.TrimPrefix(host, "*."), ".-_"))
	return host, port, expect(valid, value, "a host name, *.suffix or address, with an optional :port")
}

// parsePortRange reads PORT or LOW-HIGH.
func parsePortRange(value string) (low, high uint16, err error) {
	first, last, isRange := strings.Cut(value, "-")
	if !isRange {
		last = first
	}
	low, lowErr := parsePort(first)
	high, highErr := parsePort(last)
	return low, high, expect(lowErr == nil && highErr == nil && low <= high, value, "a port, or a range such as 8000-8999")
}

func parsePort(digits string) (uint16, error) {
	port, err := strconv.ParseUint(digits, 10, 16)
	return uint16(port), expect(err == nil && port > 0, digits, "a port")
}
