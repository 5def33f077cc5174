package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/console"
)

// layer is one source of settings, as messages name it.
type layer struct {
	name     string
	settings Settings
}

const (
	defaultLayer   = "default"
	variablesLayer = "variables"
)

// sourceOf names the strongest layer that gives a value. A stored config does not know.
func (c *Config) sourceOf(d setting, value string) string {
	for _, l := range slices.Backward(c.layers) {
		if !slices.Contains(d.get(&l.settings), value) {
			continue
		}
		if l.name == variablesLayer {
			return d.variable()
		}
		return l.name
	}
	return ""
}

// Print renders the settings as a config file, with where each value is from, and the site's rules, in comments.
func (c *Config) Print() string {
	var out strings.Builder
	for _, above := range c.Above {
		if above.Exists {
			fmt.Fprintf(&out, "# with %s\n", console.Line(above.String()))
		}
	}
	lines := strings.Split(c.Settings.Print(), "\n")
	for i, d := range declared {
		values := d.get(&c.Settings)
		var sources []string
		for _, value := range values {
			sources = append(sources, console.Line(cmp.Or(c.sourceOf(d, value), defaultLayer)))
		}
		switch distinct := slices.Compact(slices.Clone(sources)); {
		case d.isSwitch() && len(values) == 0:
			fmt.Fprintln(&out, lines[i])
		case len(distinct) <= 1:
			fmt.Fprintf(&out, "%-31s # %s\n", lines[i], cmp.Or(strings.Join(distinct, ""), defaultLayer))
		default:
			fmt.Fprintf(&out, "%s = [\n", d.key)
			for j, value := range values {
				fmt.Fprintf(&out, "  %-29s # %s\n", encodeString(d.shown(value))+",", sources[j])
			}
			fmt.Fprintln(&out, "]")
		}
	}
	if c.Site.SharedCache != "" {
		fmt.Fprintf(&out, "# %s\n", console.Line(sharedCacheKey+" = "+encodeString(c.Site.SharedCache)))
	}
	for _, rule := range c.Site.Rules {
		fmt.Fprintf(&out, "# %s\n", console.Line(rule.Place+" enforces "+rule.String()))
	}
	return out.String()
}

// Print renders the settings as a config file, one on each line, without the values of variables.
func (s Settings) Print() string {
	var out strings.Builder
	s.Agent = cmp.Or(s.Agent, DefaultAgent)
	for _, d := range declared {
		var values []string
		for _, value := range d.get(&s) {
			values = append(values, d.shown(value))
		}
		if d.isSwitch() && values == nil {
			fmt.Fprintf(&out, "# %s is not set\n", d.key)
			continue
		}
		fmt.Fprintf(&out, "%s = %s\n", d.key, d.encode(values))
	}
	return out.String()
}

func (d setting) shown(value string) string { return d.portable(d.withoutSecret(value), origin{}) }

func (d setting) withoutSecret(value string) string {
	if d.form == "variable" {
		value, _, _ = strings.Cut(value, "=")
	}
	return value
}
