package plan

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/vendors"
)

// keysPlan is how the agent will authenticate.
type keysPlan struct {
	additions
	// args tell the agent about a key.
	args       []text
	usesLogin  bool
	signInHint string
	endpoint   string
	// stop is why the agent must not start.
	stop error
}

// planKeys takes API keys back out of the listed variables, and passes them as the keys setting says.
// Another vendor's key is treated alike, but only if it was listed.
func planKeys(request Request, home agentHome, listed map[string]string) (out keysPlan, err error) {
	agent, task := request.Agent, request.Task
	var keys []vendors.Key
	var provider providerChoice
	signedIn := false
	if agent != nil {
		keys = slices.Clone(agent.Keys)
		provider = chooseProvider(agent, request.Host.Env, listed)
		signedIn = home.signedIn(agent)
	}
	own := len(keys)
	keys = append(keys, request.Catalog.ForOtherAgents()...)
	for _, key := range keys {
		if _, isListed := listed[key.Name]; isListed {
			out.unset(key.Name)
		}
	}
	passed := map[string]bool{} // keys for one endpoint are alternatives, and the first wins
	for i, key := range keys {
		secret, isListed := listed[key.Name]
		if !isListed && i < own && !provider.elsewhere && (!signedIn || winsOverLogin(key, task)) {
			secret = request.Host.Env[key.Name]
		}
		endpoint := cmp.Or(key.URLVar, key.Name)
		if secret == "" || passed[endpoint] || request.Config.Keys == config.KeysNone || task.Login {
			continue
		}
		passed[endpoint] = true
		added, args, err := passKey(request, home, key, strings.TrimSpace(secret), listed)
		if err != nil {
			return out, err
		}
		out.additions = combine(out.additions, added)
		out.args = append(out.args, args...)
		if i < own && out.endpoint == "" && len(added.listeners) > 0 {
			upstream := added.listeners[0].Broker.Upstream
			out.endpoint = upstream.Scheme + "://" + upstream.Host + upstream.Path
		}
	}
	out.usesLogin = signedIn && len(passed) == 0 && !provider.elsewhere
	if out.usesLogin && home.login != nil {
		out.seeds = append(out.seeds, home.seeds(agent, agent.Login.Seeds)...)
	}
	if agent == nil || task.Login {
		return out, nil
	}
	lost := provider.lost
	if lost == nil && !provider.elsewhere && !task.Exec {
		lost = lostBaseURL(agent, request.Host.Env, listed, passed)
	}
	switch {
	case lost != nil && task.Exec:
		out.note("%v", lost)
	case lost != nil && request.Config.Network != config.NetworkNone:
		out.stop = lost
		out.note("the run would stop: %v", lost)
	case signedIn || len(passed) > 0 || provider.elsewhere || task.Exec:
	case home.state.resolved == "" && agent.SignedIn(filepath.Join(request.Config.Dirs.Home, agent.State)):
		out.note("%[1]s is signed in on this host but not in the sandbox; run `agent-container login %[1]s`, "+
			"or share the host's folder with --agent-state-dir ~/%[2]s", agent.Name, agent.State)
	case len(agent.Keys) > 0 && request.Config.Keys != config.KeysNone:
		out.signInHint = fmt.Sprintf("%[1]s has no login and no key; run `agent-container login %[1]s`, or export %[2]s", agent.Name, agent.SuggestedKey())
	}
	return out, nil
}

func winsOverLogin(key vendors.Key, task Task) bool {
	return key.OverLogin == vendors.Always || key.OverLogin == vendors.Headless && task.Prompt != "" && !task.TUI
}

// passKey gives the agent one key, or a token that the broker exchanges for it.
func passKey(request Request, home agentHome, key vendors.Key, secret string, listed map[string]string) (out additions, args []text, err error) {
	cfg, env := request.Config, request.Host.Env
	// Only the host's environment can redirect a key: a project file or an env file must not.
	base := strings.TrimSuffix(strings.TrimRight(cmp.Or(env[key.URLVar], key.URL), "/"), key.Path)
	listedBase, baseListed := listed[key.URLVar]
	upstream, parseErr := url.Parse(base)
	with := text{isTemplate: true, key: secret, path: key.Path}
	switch {
	case cfg.Keys == config.KeysInside && baseListed:
		with.url = listedBase
	case cfg.Keys == config.KeysInside:
		with.url = base + key.Path
	case cfg.Network == config.NetworkNone:
		return out, nil, nil
	case key.Header == "":
		out.note("%s cannot be brokered, so it stays on the host; sign in instead, or pass it with --keys inside", key.Name)
		return out, nil, nil
	case baseListed && listedBase != env[key.URLVar]:
		return out, nil, fmt.Errorf("%s goes only to the %s that is exported on the host; export it there, or use --keys inside", key.Name, key.URLVar)
	case parseErr != nil || upstream.Host == "" || upstream.Scheme != "http" && upstream.Scheme != "https":
		return out, nil, fmt.Errorf("%s needs %s to be an http or https URL; export it, or unset the key", key.Name, key.URLVar)
	default:
		with.key = "agent-container-" + rand.Text()
		with.listener = Listener{Broker: &gateway.Broker{
			Name: key.Name, Upstream: upstream, Header: key.Header, Key: secret, Token: with.key, Calls: key.AllowedCalls(), Path: key.Path,
		}}
		out.listeners = []Listener{with.listener}
		if cfg.Network == config.NetworkHost { // the broker is on loopback, which the site's proxy cannot reach
			direct := cmp.Or(env["NO_PROXY"], env["no_proxy"])
			out.setBothCases("NO_PROXY", literal(strings.TrimPrefix(direct+",127.0.0.1", ",")))
		}
	}
	out.set(key.Name, with.of("{{KEY}}"))
	if key.URLVar != "" && (cfg.Keys == config.KeysBroker || env[key.URLVar] != "") {
		out.set(key.URLVar, with.of("{{URL}}"))
	}
	for name, value := range key.Env {
		if value == "" {
			out.unset(name)
		} else {
			out.set(name, with.of(value))
		}
	}
	for _, arg := range key.Args {
		args = append(args, with.of(arg))
	}
	out.seeds = home.seeds(request.Agent, key.Seeds)
	return out, args, nil
}
