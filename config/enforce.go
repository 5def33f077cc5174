package config

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/agent-container/agent-container/internal/console"
)

// How a list in [enforce] restricts. A rule with one value is the loosest that its setting may have.
const (
	// allowedValues are the only ones that the setting may have.
	allowedValues = "allowed"
	// addedValues are added to the setting.
	addedValues = "restriction"
	// refusedPaths are judged by planning, which knows every mount.
	refusedPaths = "refused"
)

// The keys of the rules that are about mounts.
const (
	NeverMount = "never_mount"
	NeverWrite = "never_write"
)

// enforceable declares the keys of [enforce]. It is built on demand, since most hosts have no site file.
func enforceable() (all []setting) {
	for key := range strings.FieldsSeq("engine git network keys undo ssh_agent inherit_config inherit_tools gpu relay sbatch max_jobs max_cpu_hours max_gpu_hours hide deny_hosts") {
		d, _ := lookup(key)
		all = append(all, d)
	}
	for _, list := range [][2]string{
		{"image", "glob"}, {"packages", "glob"}, {"unprotect", "pattern"}, {"allow_hosts", "host"}, {"publish", "port range"}, {"host_ports", "port range"},
		{"partitions", "name"}, {"docker_args", "glob"}, {"apptainer_args", "glob"},
	} {
		all = append(all, setting{key: list[0], form: list[1], kind: reflect.Slice, trust: allowedValues})
	}
	for _, key := range []string{NeverMount, NeverWrite} {
		all = append(all, setting{key: key, form: "pattern", kind: reflect.Slice, trust: refusedPaths})
	}
	return all
}

func lookupRule(key string) (setting, bool) { return find(enforceable(), key) }

func ruleKeys() []string { return keysOf(enforceable()) }

// strictSwitch is the value of a switch that restricts.
func (d setting) strictSwitch() string { return fmt.Sprint(d.base == "true") }

// Find returns the rules with a key.
func (s Site) Find(key string) []Rule {
	return slices.DeleteFunc(slices.Clone(s.Rules), func(r Rule) bool { return r.Key != key })
}

// bound is a rule as it applies to one setting.
type bound struct {
	key    string
	values []string
	rule   Rule
}

// bounds lists the rules, and closes the ways around them. A rule that a file spells out replaces what its others imply.
func (s Site) bounds() (all []bound) {
	for _, rule := range s.Rules {
		all = append(all, bound{rule.Key, rule.Values, rule})
		imply := func(key string, values ...string) {
			if values != nil || !slices.ContainsFunc(s.Find(key), rule.inSameFile) {
				all = append(all, bound{key, values, rule})
			}
		}
		imply("docker_args")
		imply("apptainer_args")
		switch {
		case rule.Key == "image":
			all = append(all, bound{"toolbox_base", rule.Values, rule})
		case rule.Key == "allow_hosts":
			imply("network", string(NetworkAllowlist))
			imply("host_ports") // one may lead to a proxy
		case rule.Key == "network" && rule.Values[0] == string(NetworkNone):
			imply("host_ports")
		case rule.Key == "deny_hosts", rule.Key == "publish", rule.Key == "host_ports":
			imply("network", string(NetworkOpen))
		}
	}
	return all
}

func (r Rule) inSameFile(other Rule) bool {
	file := func(place string) string { return place[:max(strings.LastIndexByte(place, ':'), 0)] }
	return file(r.Place) == file(other.Place)
}

// allows judges one value of the setting.
func (b bound) allows(value string) bool {
	d, _ := lookupRule(b.key)
	switch {
	case d.isRanked():
		return !d.looser(value, b.values[0])
	case d.key == "engine":
		return b.values[0] == "auto" || value == b.values[0]
	case d.isSwitch():
		return value == b.values[0]
	case d.trust == addedValues:
		return true
	}
	return slices.ContainsFunc(b.values, func(allowed string) bool {
		switch d.form {
		case "host":
			return coversHost(allowed, value)
		case "port range":
			low, high, _ := parsePortRange(allowed)
			ports, _ := ParsePorts(value)
			return low <= ports.Host && ports.Host <= high
		case "pattern", "name":
			return allowed == value
		}
		matches, _ := doublestar.Match(strings.TrimPrefix(allowed, "docker://"), strings.TrimPrefix(value, "docker://"))
		return matches
	})
}

// coversHost reports whether one value of allow_hosts allows all that another does.
func coversHost(allowed, wanted string) bool {
	name, only, _ := ParseHost(allowed)
	host, port, _ := ParseHost(wanted)
	suffix, wildcard := strings.CutPrefix(name, "*")
	return (only == 0 || only == port) && (name == host || wildcard && strings.HasSuffix(host, suffix))
}

// tighten brings the settings within the rules, but for those that the user chose: CheckSite refuses these.
// It returns what it changed.
func (c *Config) tighten(chosen Settings) (changed Settings) {
	for _, b := range c.Site.bounds() {
		d, isSetting := lookup(b.key)
		if !isSetting {
			continue
		}
		rule, _ := lookupRule(b.key)
		now := d.get(&c.Settings)
		var values []string
		switch {
		case rule.trust == addedValues:
			values = slices.DeleteFunc(slices.Clone(b.values), func(value string) bool { return slices.Contains(now, value) })
		case d.key == "partitions" && len(now) == 0 && On(c.Sbatch): // the default partition may not be among them
			values = b.values[:min(1, len(b.values))]
		case d.key == "engine":
			if c.Engine == "auto" {
				values = b.values
			}
		case d.key == "gpu" && len(now) == 0: // the only switch that can be on without being set
			values = b.values
		case (d.isRanked() || d.isSwitch()) && len(now) > 0 && len(d.get(&chosen)) == 0 && !b.allows(now[0]):
			values = b.values
		}
		var layer Settings
		d.set(&layer, values)
		c.Settings, changed = overlay(c.Settings, layer), overlay(changed, layer)
	}
	return changed
}

// CheckSite refuses the settings that a site's rules do not allow.
func (c *Config) CheckSite() error {
	for _, rule := range c.Site.Rules {
		if _, known := lookupRule(rule.Key); !known {
			return fmt.Errorf("the restriction %s is from a later agent-container; upgrade", rule.Key)
		}
	}
	if rules := c.Site.Find("image"); len(rules) > 0 && c.Image == "" {
		return rules[0].Refuse("the default image", "choose one of those with --image")
	}
	return c.check(c.Settings)
}

// CheckWidening refuses hosts and ports that may not be added to a live run, by its own rules or the site's current ones.
func (c *Config) CheckWidening(added Settings) error {
	current, err := c.UnderCurrentSite(FindSiteFiles())
	if err != nil {
		return err
	}
	if len(added.AllowHosts) > 0 {
		added.Network = NetworkAllowlist // the strictest mode in which a host can be reached
	}
	current.layers = nil
	return current.check(added)
}

// CheckHost refuses a HOST[:PORT] that the sandbox is to reach for some purpose.
func (c *Config) CheckHost(host, purpose string) error {
	for _, b := range c.Site.bounds() {
		if !b.allowsHost(host) {
			return b.rule.Refuse(host+", "+purpose+",", "use another")
		}
	}
	return nil
}

// allowsHost also takes a name for this host's loopback as the host port that it is.
func (b bound) allowsHost(wanted string) bool {
	host, port, _ := ParseHost(wanted)
	address, _ := netip.ParseAddr(host)
	if b.key == "host_ports" && (host == "localhost" || address.Unmap().IsLoopback() || address.Unmap().IsUnspecified()) {
		return b.rule.Key == "allow_hosts" || port != 0 && b.allows(fmt.Sprint(port))
	}
	return b.key != "allow_hosts" || b.allows(wanted)
}

func (c *Config) check(s Settings) error {
	var problems []error
	refused := map[[2]string]bool{}
	refuse := func(d setting, value string, b bound) {
		if once := [2]string{d.key, value}; !refused[once] {
			refused[once] = true
			problems = append(problems, c.refusal(d, value, b))
		}
	}
	hosts, _ := lookup("allow_hosts")
	for _, b := range c.Site.bounds() {
		if d, isSetting := lookup(b.key); isSetting && !isForOtherEngine(d, s) {
			for _, value := range d.get(&s) {
				if !b.allows(value) {
					refuse(d, value, b)
				}
			}
		}
		for _, host := range s.AllowHosts {
			if !b.allowsHost(host) {
				refuse(hosts, host, b)
			}
		}
	}
	return errors.Join(problems...)
}

// isForOtherEngine is true of raw options that this run is sure not to use.
func isForOtherEngine(d setting, s Settings) bool {
	engine, isRaw := strings.CutSuffix(d.key, "_args")
	return isRaw && s.Engine != engine && s.Engine != "auto"
}

func (c *Config) refusal(d setting, value string, b bound) error {
	what := d.key + " = " + console.Quote(value)
	if source := c.sourceOf(d, value); source != "" {
		what += " (from " + source + ")"
	}
	switch {
	case strings.HasSuffix(d.key, "_args") && b.rule.Key != d.key:
		return b.rule.Refuse(what, "a raw option could undo that, so leave it out")
	case d.isRanked() || d.key == "engine":
		return b.rule.Refuse(what, "use --"+strings.ReplaceAll(d.key, "_", "-")+" "+b.values[0])
	}
	return b.rule.Refuse(what, "leave it out")
}

// Refuse is the error for something that the rule forbids.
func (r Rule) Refuse(what, advice string) error {
	return errors.New(console.Line(fmt.Sprintf("%s is not allowed at this site, which enforces %s (%s); %s, or ask your administrator", what, r, r.Place, advice)))
}
