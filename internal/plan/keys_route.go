package plan

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/agentconfig"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/vendors"
)

// header is one that the user adds to the model's requests. The agent reads it from variable.
type header struct {
	name, value, variable string
	isSecret              bool
}

func (k *keyPlanner) addHeader(name, value, variable string) {
	if _, isListed := k.listed[variable]; !isListed && value != "" {
		k.headers = append(k.headers, header{name: name, value: value, variable: variable, isSecret: !agentconfig.IsPlain(name, value)})
	}
}

func (k *keyPlanner) readHeaders() {
	variable := k.request.Agent.HeadersVar
	if _, isManaged := k.user.managed[variable]; isManaged {
		return
	}
	for line := range strings.Lines(strings.ReplaceAll(k.user.env[variable], `\n`, "\n")) {
		name, value, _ := strings.Cut(line, ":")
		k.addHeader(strings.TrimSpace(name), strings.TrimSpace(value), variable)
	}
}

// setHeaders gives the agent the headers, once, with token in place of each secret. It returns those secrets.
func (k *keyPlanner) setHeaders(token string) map[string]string {
	held, values := map[string]string{}, map[string]string{}
	for _, h := range k.headers {
		switch {
		case !h.isSecret:
		case token != "":
			held[h.name], h.value = h.value, token
		case k.request.Config.Keys == config.KeysInside:
			k.out.secrets[h.name] = h.value
		default:
			k.stopFor("the header %s may be a secret, and no broker is on its way\nto send it from inside, add --keys inside\nto do without it, add --env-var %s=",
				console.Line(h.name), console.Line(h.variable))
			continue
		}
		if h.variable == k.request.Agent.HeadersVar {
			h.value = strings.TrimPrefix(values[h.variable]+"\n"+h.name+": "+h.value, "\n")
		}
		values[h.variable] = h.value
	}
	for variable, value := range values {
		k.out.set(variable, literal(value))
	}
	k.headers = nil
	return held
}

func (k *keyPlanner) expand(template string) string {
	return agentconfig.Expand(template, func(name string) string { return k.user.env[name] })
}

// inside is a variable as the agent will have it.
func (k *keyPlanner) inside(name string) string {
	if value, isListed := k.listed[name]; isListed {
		return value
	}
	return k.user.env[name]
}

// baseURL is a key's API. Only the host can redirect a key: a project file or an env file must not.
func (k *keyPlanner) baseURL(key vendors.Key) string {
	usual := key.URL
	for condition, other := range key.URLIf {
		if name, value, _ := strings.Cut(condition, "="); k.user.env[name] == value {
			usual = other
		}
	}
	return strings.TrimSuffix(strings.TrimRight(cmp.Or(k.user.env[key.URLVar], k.expand(usual)), "/"), key.Path)
}

// redirected returns the listed variable that would give a key another address than the host does, or "".
func (k *keyPlanner) redirected(key vendors.Key) (variable string) {
	agentconfig.Expand("${"+key.URLVar+"}"+key.URL, func(name string) string {
		if value, isListed := k.listed[name]; isListed && value != k.user.env[name] {
			variable = name
		}
		return ""
	})
	return variable
}

// shownURL leaves out the parts of an address that may hold a secret.
func shownURL(address string) string {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" {
		return ""
	}
	return parsed.Scheme + "://" + parsed.Host + parsed.EscapedPath()
}

// connect gives the agent one API: through the broker, or else directly. secret is empty where the API needs no key.
func (k *keyPlanner) connect(key vendors.Key, secret string, isOwn bool) error {
	cfg := k.request.Config
	secret = strings.TrimSpace(secret)
	k.connected[key.Name], k.connected[key.URLVar], k.connected[""] = true, true, false
	k.hasKey = k.hasKey || secret != ""
	hasSecrets := secret != "" || isOwn && slices.ContainsFunc(k.headers, func(h header) bool { return h.isSecret })
	upstream, parseErr := url.Parse(k.baseURL(key))
	switch redirected := k.redirected(key); {
	case cfg.Keys == config.KeysInside, !hasSecrets && (cfg.Network == config.NetworkHost || redirected != ""):
		k.direct(key, secret, isOwn)
	case cfg.Network == config.NetworkNone:
	case k.user.managed[key.Name] != "", k.user.managed[key.URLVar] != "" && secret == "":
		k.direct(key, "", isOwn)
	case k.user.managed[key.URLVar] != "":
		k.stopFor("%s, so the broker cannot come between; to use %s, add --keys inside", k.user.source(key.URLVar), key.Name)
	case key.Header == "" && secret != "":
		k.out.note("%s cannot be brokered, so it stays on the host; sign in instead, or pass it with --keys inside", key.Name)
	case redirected != "":
		return fmt.Errorf("%s goes only to the %s that is exported on the host; export it there, or use --keys inside", cmp.Or(key.Name, "a secret header"), redirected)
	case parseErr != nil || upstream.Host == "" || upstream.Host[0] == '.' || upstream.Scheme != "http" && upstream.Scheme != "https":
		if key.URLVar == definedURL {
			return fmt.Errorf("%s: the provider's address is not an http or https URL; correct it", k.user.file())
		}
		return fmt.Errorf("%s needs %s to be an http or https URL; export it, or unset the key", cmp.Or(key.Name, "the agent"), key.URLVar)
	default:
		k.broker(key, secret, upstream, hasSecrets, isOwn)
	}
	return nil
}

// broker gives the agent a loopback address, and a token that the broker exchanges for the secrets.
func (k *keyPlanner) broker(key vendors.Key, secret string, upstream *url.URL, hasSecrets, isOwn bool) {
	isUsualURL := k.user.env[key.URLVar] == ""
	b := &gateway.Broker{
		Name: cmp.Or(key.Name, key.URLVar), Upstream: upstream, Header: key.Header, Key: secret, Calls: key.AllowedCalls(), Path: key.Path,
		EscapedSlashes: key.EscapedSlashes, Routes: map[string]*url.URL{},
	}
	if hasSecrets {
		b.Token = "agent-container-" + rand.Text()
	}
	if isOwn {
		b.Headers = k.setHeaders(b.Token)
		k.out.endpoint = cmp.Or(k.out.endpoint, shownURL(upstream.String()))
		if key.FetchesPolicy && isUsualURL {
			k.out.policyKey = key.Name
		}
	}
	for prefix, template := range key.Routes {
		if other, err := url.Parse(k.expand(template)); err == nil && isUsualURL {
			b.Routes[prefix] = other
		}
	}
	with := text{isTemplate: true, key: b.Token, path: key.Path, listener: Listener{Broker: b}}
	if key.WholeURL {
		with.path, upstream.Path, upstream.RawPath = upstream.EscapedPath(), "", ""
	}
	k.out.listeners = append(k.out.listeners, with.listener)
	if env := k.request.Host.Env; k.request.Config.Network == config.NetworkHost { // the broker is on loopback, which the site's proxy cannot reach
		k.out.setBothCases("NO_PROXY", literal(strings.TrimPrefix(cmp.Or(env["NO_PROXY"], env["no_proxy"])+",127.0.0.1", ",")))
	}
	k.tell(key, with, secret != "", true)
	k.setAll(key.BrokerEnv, with)
}

// direct gives the agent the API's own address and the real key, if there is one.
func (k *keyPlanner) direct(key vendors.Key, secret string, isOwn bool) {
	with := text{isTemplate: true, key: secret, url: k.baseURL(key) + key.Path}
	isCustom := k.inside(key.URLVar) != ""
	if k.redirected(key) != "" { // it is for the user to allow that address
		with.url = cmp.Or(k.inside(key.URLVar), agentconfig.Expand(key.URL, k.inside))
	} else if isOwn {
		k.reach(with.url, isCustom || strings.HasPrefix(key.URL, "http://localhost"))
	}
	if isOwn {
		k.setHeaders("")
		k.out.endpoint = cmp.Or(k.out.endpoint, shownURL(with.url))
	}
	if secret != "" {
		k.out.secrets[key.Name] = secret
	}
	k.tell(key, with, secret != "", isCustom)
}

// reach lets the agent connect to an API. One that the user chose may be private, or on the host's loopback.
func (k *keyPlanner) reach(address string, isUsersOwn bool) {
	parsed, err := url.Parse(address)
	if mode := k.request.Config.Network; err != nil || parsed.Host == "" || mode == config.NetworkNone || mode == config.NetworkHost {
		return
	}
	port, _ := strconv.ParseUint(parsed.Port(), 10, 16)
	switch name := parsed.Hostname(); {
	case !isUsersOwn:
		if !slices.Contains(k.request.Agent.Hosts, name) {
			k.out.publicHosts = append(k.out.publicHosts, name)
		}
	case (name == "localhost" || name == "127.0.0.1") && port >= 1024:
		k.out.hostPorts = append(k.out.hostPorts, config.Ports{Host: uint16(port), Inside: uint16(port)})
	default:
		k.out.hosts = append(k.out.hosts, gateway.WithPort(parsed))
	}
}

// tell adds the variables, arguments and first-run files that make the agent use a key.
func (k *keyPlanner) tell(key vendors.Key, with text, hasKey, hasURL bool) {
	if hasKey {
		k.out.set(key.Name, with.of("{{KEY}}"))
	}
	if hasURL && key.URLVar != "" {
		k.out.set(key.URLVar, with.of("{{URL}}"))
	}
	k.setAll(key.Env, with)
	for _, arg := range key.Args {
		k.out.args = append(k.out.args, with.of(arg))
	}
	k.out.seeds = append(k.out.seeds, k.home.seeds(k.request.Agent, key.Seeds)...)
}

func (k *keyPlanner) setAll(variables map[string]string, with text) {
	for name, value := range variables {
		if value == "" {
			k.out.unset(name)
		} else {
			k.out.set(name, with.of(value))
		}
	}
}
