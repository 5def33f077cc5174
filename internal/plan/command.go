package plan

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/wire"
)

// text is an argument or a variable's value. Only a vendor's own text is a template,
// and it is filled in one pass, so a user's "{{PROMPT}}" stays as written.
type text struct {
	value      string
	isTemplate bool
	// {{KEY}} is key. {{URL}} is url or, if that is empty, the address of a listener and path.
	key, url, path string
	listener       Listener // the zero value is the proxy
}

func literal(value string) text  { return text{value: value} }
func template(value string) text { return text{value: value, isTemplate: true} }

func (t text) of(value string) text {
	t.value = value
	return t
}

func literals(values ...string) (texts []text) {
	for _, value := range values {
		texts = append(texts, literal(value))
	}
	return texts
}

func templates(values ...string) (texts []text) {
	for _, value := range values {
		texts = append(texts, template(value))
	}
	return texts
}

// command is a wire.Command that still waits for the ports of its listeners.
type command struct {
	wire.Command
	argv  []text
	env   map[string]text
	stdin *text
	// fill holds the placeholders that every template has, and their values.
	fill []string
}

// withEnvironment returns the command with the variables that the steps added.
func (c command) withEnvironment(variables []variable, searchDirs []searchDir) command {
	c.env, c.Prepend = map[string]text{}, map[string]string{}
	for _, v := range variables {
		if v.unset {
			delete(c.env, v.name)
		} else {
			c.env[v.name] = v.value
		}
	}
	for _, search := range searchDirs {
		rest := slices.DeleteFunc(filepath.SplitList(c.Prepend[search.variable]), func(dir string) bool { return dir == search.dir })
		c.Prepend[search.variable] = strings.Join(append([]string{search.dir}, rest...), ":")
	}
	return c
}

// Command returns what the guest runs, given the port of each listener, and its
// standard input if the plan supplies that.
func (p *Plan) Command(ports []uint16) (command wire.Command, stdin *string) {
	c := p.command
	fill := func(t text) string {
		if !t.isTemplate || !strings.Contains(t.value, "{{") {
			return t.value
		}
		if i := slices.Index(p.Listeners, t.listener); t.url == "" && i >= 0 && i < len(ports) {
			t.url = fmt.Sprintf("http://127.0.0.1:%d%s", ports[i], t.path)
		}
		return strings.NewReplacer(slices.Concat(c.fill, []string{"{{KEY}}", t.key, "{{URL}}", t.url})...).Replace(t.value)
	}
	command, command.Dir = c.Command, p.Workdir
	for _, arg := range c.argv {
		command.Argv = append(command.Argv, fill(arg))
	}
	for _, name := range slices.Sorted(maps.Keys(c.env)) {
		command.Env = append(command.Env, name+"="+fill(c.env[name]))
	}
	if c.stdin != nil {
		stdin = new(fill(*c.stdin))
	}
	return command, stdin
}

// ShownCommand is the argv, with placeholders for the prompt and for addresses.
func (p *Plan) ShownCommand() []string {
	shown := make([]string, len(p.command.argv))
	for i, arg := range p.command.argv {
		shown[i] = arg.value
	}
	return shown
}

// VariableNames lists the variables that are set inside.
func (p *Plan) VariableNames() []string {
	names := slices.Collect(maps.Keys(p.command.env))
	for _, variable := range p.command.Locale {
		name, _, _ := strings.Cut(variable, "=")
		names = append(names, name)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// AsRoot reports whether the plan builds an image.
func (p *Plan) AsRoot() bool { return p.command.FakeOwners }

// ForwardsCallbacks reports whether the plan is a login, whose ports the browser must reach.
func (p *Plan) ForwardsCallbacks() bool { return p.command.ReportListeners }
