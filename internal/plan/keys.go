package plan

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/vendors"
)

// planKeys takes API keys back out of the listed variables, and passes them as the keys setting says.
// Another vendor's key is treated alike, but only if it was listed.
func (p *planner) planKeys() error {
	var keys []vendors.Key
	signedIn := false
	if p.Agent != nil {
		keys = p.Agent.Keys
		signedIn = p.Agent.SignedIn(p.homePath(p.Request, p.Agent.State))
	}
	own := len(keys)
	for _, vendor := range p.Catalog {
		for _, key := range vendor.Keys {
			keys = append(keys, vendors.Key{Name: key.Name, URL: key.URL, URLVar: key.URLVar, Header: key.Header})
		}
	}
	for _, key := range keys {
		if _, listed := p.listedVariables[key.Name]; listed {
			delete(p.command.env, key.Name)
		}
	}
	passed := map[string]bool{} // keys for one endpoint are alternatives, and the first wins
	for i, key := range keys {
		secret, listed := p.listedVariables[key.Name]
		if !listed && i < own && !signedIn {
			secret = p.Host.Env[key.Name]
		}
		endpoint := cmp.Or(key.URLVar, key.Name)
		if secret == "" || passed[endpoint] || p.Config.Keys == "none" || p.Task.Login {
			continue
		}
		passed[endpoint] = true
		if err := p.passKey(key, strings.TrimSpace(secret)); err != nil {
			return err
		}
	}
	p.UsesLogin = signedIn && len(passed) == 0
	if p.Agent != nil && !signedIn && len(passed) == 0 && !p.Task.Login && !p.Task.Exec {
		p.adviseSignIn()
	}
	return nil
}

func (p *planner) adviseSignIn() {
	agent := p.Agent
	switch {
	case p.state.resolved == "" && agent.SignedIn(filepath.Join(p.Config.Dirs.Home, agent.State)):
		p.Notes = append(p.Notes, fmt.Sprintf("%[1]s is signed in on this host but not in the sandbox; run `agent-container login %[1]s`, "+
			"or share the host's folder with --agent-state-dir ~/%[2]s", agent.Name, agent.State))
	case len(agent.Keys) > 0 && p.Config.Keys != "none":
		p.SignInHint = fmt.Sprintf("%[1]s has no login and no key; run `agent-container login %[1]s`, or export %[2]s", agent.Name, agent.Keys[0].Name)
	}
}

func (p *planner) passKey(key vendors.Key, secret string) error {
	// Only the host's environment can redirect a key: a project file or an env file must not.
	base := strings.TrimSuffix(strings.TrimRight(cmp.Or(p.Host.Env[key.URLVar], key.URL), "/"), key.Path)
	listedBase, baseListed := p.listedVariables[key.URLVar]
	with := text{isTemplate: true, key: secret, path: key.Path}
	if p.Config.Keys == "inside" {
		if with.url = base + key.Path; baseListed {
			with.url = listedBase
		}
	} else {
		upstream, err := url.Parse(base)
		switch {
		case p.Network == "none":
			return nil
		case key.Header == "":
			p.Notes = append(p.Notes, key.Name+" cannot be brokered, so it stays on the host; sign in instead, or pass it with --keys inside")
			return nil
		case baseListed && listedBase != p.Host.Env[key.URLVar]:
			return fmt.Errorf("%s goes only to the %s that is exported on the host; export it there, or use --keys inside", key.Name, key.URLVar)
		case err != nil || upstream.Host == "" || upstream.Scheme != "http" && upstream.Scheme != "https":
			return fmt.Errorf("%s needs %s to be an http or https URL; export it, or unset the key", key.Name, key.URLVar)
		}
		with.key, with.listener = "agent-container-"+rand.Text(), len(p.Listeners)
		p.Listeners = append(p.Listeners, Listener{Broker: &gateway.Broker{Upstream: upstream, Header: key.Header, Key: secret, Token: with.key}})
		if p.Network == "host" { // the broker is on loopback, which the site's proxy cannot reach
			direct := cmp.Or(p.Host.Env["NO_PROXY"], p.Host.Env["no_proxy"])
			p.command.setBothCases("NO_PROXY", literal(strings.TrimPrefix(direct+",127.0.0.1", ",")))
		}
	}
	p.command.set(key.Name, with.of("{{KEY}}"))
	if key.URLVar != "" && (p.Config.Keys == "broker" || p.Host.Env[key.URLVar] != "") {
		p.command.set(key.URLVar, with.of("{{URL}}"))
	}
	for name, value := range key.Env {
		if p.command.set(name, with.of(value)); value == "" {
			delete(p.command.env, name)
		}
	}
	for _, arg := range key.Args {
		p.keyArgs = append(p.keyArgs, with.of(arg))
	}
	p.seed(key.Seeds)
	return nil
}
