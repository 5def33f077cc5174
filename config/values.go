package config

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
)

// GitMode is the agent's access to git.
type GitMode string

// The git modes, strictest first.
const (
	GitHidden   GitMode = "hidden"
	GitReadOnly GitMode = "read-only"
	GitWrite    GitMode = "write"
)

// NetworkMode is what the agent can connect to.
type NetworkMode string

// The network modes, strictest first.
const (
	NetworkNone      NetworkMode = "none"
	NetworkAllowlist NetworkMode = "allowlist"
	NetworkOpen      NetworkMode = "open"
	NetworkHost      NetworkMode = "host"
)

// KeysMode is how API keys reach the agent.
type KeysMode string

// The modes for keys, strictest first.
const (
	KeysNone   KeysMode = "none"
	KeysBroker KeysMode = "broker"
	KeysInside KeysMode = "inside"
)

// Role is the kind of work that the agent is asked for.
type Role string

// Only RoleCoder may change files.
const (
	RoleDesign Role = "design"
	RoleSpec   Role = "spec"
	RoleCoder  Role = "coder"
)

// Mount is a value of the mounts setting.
type Mount struct {
	Source, Target string
	ReadOnly       bool
}

// ParseMount reads SRC:DST[:ro]. Either path may hold colons, since DST starts at the first ":/".
// With an error, the result's String is still value.
func ParseMount(value string) (Mount, error) {
	rest, readOnly := strings.CutSuffix(value, ":ro")
	if !readOnly {
		rest = strings.TrimSuffix(rest, ":rw")
	}
	source, target, found := strings.Cut(rest, ":/")
	if err := expect(found && source != "", value, "SRC:DST or SRC:DST:ro with an absolute DST"); err != nil {
		return Mount{Source: value}, err
	}
	return Mount{Source: source, Target: filepath.Clean("/" + target), ReadOnly: readOnly}, nil
}

func (m Mount) String() string {
	switch {
	case m.Target == "":
		return m.Source
	case m.ReadOnly:
		return m.Source + ":" + m.Target + ":ro"
	case strings.HasSuffix(m.Target, ":ro") || strings.HasSuffix(m.Target, ":rw"):
		return m.Source + ":" + m.Target + ":rw"
	}
	return m.Source + ":" + m.Target
}

// Ports is a port on the host's loopback, and the port inside that it is joined to.
type Ports struct {
	Host, Inside uint16
	// spelling is set if the user wrote the value in an unusual way, such as 3000:3000.
	// An approval is a digest of the text, so the text must not change.
	spelling string
}

// ParsePorts reads PORT or HOST_PORT:INSIDE_PORT. The result's String is value, even with an error.
func ParsePorts(value string) (Ports, error) {
	first, second, found := strings.Cut(value, ":")
	if !found {
		second = first
	}
	host, hostErr := parsePort(first)
	inside, insideErr := parsePort(second)
	ports := Ports{Host: host, Inside: inside}
	if ports.String() != value {
		ports.spelling = value
	}
	return ports, expect(hostErr == nil && insideErr == nil, value, "PORT or HOST_PORT:INSIDE_PORT, each from 1 to 65535")
}

// Canonical drops the user's spelling, so that == compares only the numbers.
func (p Ports) Canonical() Ports { return Ports{Host: p.Host, Inside: p.Inside} }

func (p Ports) String() string {
	switch {
	case p.spelling != "" || p.Host == 0:
		return p.spelling
	case p.Host == p.Inside:
		return strconv.Itoa(int(p.Host))
	}
	return fmt.Sprintf("%d:%d", p.Host, p.Inside)
}

// List is a repeatable flag whose value may start with a dash and hold commas.
type List []string

// MountList is a repeatable flag of mounts.
type MountList []Mount

// PortList is a repeatable flag of ports.
type PortList []Ports

// Decode implements kong.MapperValue.
func (l *List) Decode(ctx *kong.DecodeContext) error {
	token := ctx.Scan.Pop()
	if token.IsEOL() {
		return fmt.Errorf("needs a value, as in --%s %s", ctx.Value.Name, ctx.Value.Flag.PlaceHolder)
	}
	*l = append(*l, fmt.Sprint(token.Value))
	return nil
}

// Decode implements kong.MapperValue.
func (l *MountList) Decode(ctx *kong.DecodeContext) error {
	var values List
	err := values.Decode(ctx)
	*l = append(*l, parseEach(values, ParseMount)...)
	return err
}

// Decode implements kong.MapperValue.
func (l *PortList) Decode(ctx *kong.DecodeContext) error {
	var values List
	err := values.Decode(ctx)
	*l = append(*l, parseEach(values, ParsePorts)...)
	return err
}

// Strings returns each mount as a file has it.
func (l MountList) Strings() []string { return formatEach(l) }

// Strings returns each value as the user wrote it.
func (l PortList) Strings() []string { return formatEach(l) }

// Sources returns the host path of each mount.
func (l MountList) Sources() (sources []string) {
	for _, mount := range l {
		sources = append(sources, mount.Source)
	}
	return sources
}

// parseEach ignores errors. A bad value keeps its text, and Load reports it together with every other problem.
func parseEach[T any](values []string, parse func(string) (T, error)) (parsed []T) {
	for _, value := range values {
		item, _ := parse(value)
		parsed = append(parsed, item)
	}
	return parsed
}

func formatEach[T fmt.Stringer](items []T) (values []string) {
	for _, item := range items {
		values = append(values, item.String())
	}
	return values
}

// Number is a setting that has been checked to be one.
type Number string

// Value is 0 if the setting is not given.
func (n Number) Value() float64 {
	value, _ := strconv.ParseFloat(string(n), 64)
	return value
}
