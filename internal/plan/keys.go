package plan

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/agentconfig"
	"github.com/agent-container/agent-container/vendors"
)

// keysPlan is where the agent will send its prompts, and how it will authenticate.
type keysPlan struct {
	additions
	// args tell the agent about a key.
	args       []text
	usesLogin  bool
	signInHint string
	endpoint   string
	// secrets are those that go inside, by name.
	secrets map[string]string
	// The provider's addresses, where no broker leads there.
	publicHosts, hosts []string
	hostPorts          config.PortList
	// policyKey is the brokered key with which the bare agent would fetch its organisation's settings.
	policyKey string
	// stop is why the agent must not start.
	stop error
}

type keyPlanner struct {
	request Request
	home    agentHome
	listed  map[string]string
	user    userChoice
	// others are every vendor's keys.
	others  []vendors.Key
	headers []header
	// connected holds the variables of the keys and of the addresses that are in use.
	connected         map[string]bool
	hasKey            bool
	providerUsesLogin bool
	// lost explains what the bare agent would use and this one would not.
	lost error
	out  keysPlan
}

// planKeys gives the agent the provider that it would use outside. It takes API keys back out of the listed variables,
// and passes them as the keys setting says. Another vendor's key is treated alike, but only if it was listed.
func planKeys(request Request, home agentHome, user userChoice, listed map[string]string) (keysPlan, error) {
	k := &keyPlanner{request: request, home: home, listed: listed, user: user, others: request.Catalog.ForOtherAgents(), connected: map[string]bool{}, lost: user.stop}
	k.out.secrets = map[string]string{}
	for _, key := range k.others {
		if _, isListed := listed[key.Name]; isListed {
			k.out.unset(key.Name)
		}
	}
	agent := request.Agent
	if request.Task.Login {
		return k.out, nil
	}
	var choice providerChoice
	signedIn := false
	if agent != nil {
		k.pass(agent.Pass)
		k.readHeaders()
		choice, signedIn = k.chooseProvider(), home.signedIn(agent)
		if err := k.connectAgent(choice, signedIn); err != nil {
			return k.out, err
		}
	}
	ownKey := k.hasKey
	for _, key := range k.others {
		if err := k.offer(key, listed[key.Name], false); err != nil {
			return k.out, err
		}
	}
	if agent == nil {
		return k.out, nil
	}
	k.out.usesLogin = signedIn && !ownKey && (!choice.elsewhere || k.providerUsesLogin)
	if k.out.usesLogin && home.login != nil {
		k.out.seeds = append(k.out.seeds, home.seeds(agent, agent.Login.Seeds)...)
	}
	if k.out.usesLogin && k.out.endpoint == "" {
		k.out.endpoint = agent.Login.Endpoint
	}
	k.explain(choice, signedIn || ownKey || choice.elsewhere && !k.providerUsesLogin)
	return k.out, nil
}

// connectAgent connects the agent to its own provider.
func (k *keyPlanner) connectAgent(choice providerChoice, signedIn bool) error {
	agent := k.request.Agent
	if choice.served != nil {
		return k.serve(choice)
	}
	for _, key := range agent.Keys {
		secret, isListed := k.listed[key.Name]
		if !isListed && !choice.elsewhere && (!signedIn || k.winsOverLogin(key)) {
			secret = k.user.env[key.Name]
		}
		if err := k.offer(key, secret, true); err != nil {
			return err
		}
	}
	for _, key := range agent.Keys { // a base URL with no key is a local server, or a gateway that takes the login
		base, isListed := k.listed[key.URLVar]
		isRead := key.AgentReadsURLVar() || key.URLArgs != nil && k.user.origins[key.URLVar] != ""
		switch {
		case !isRead || choice.elsewhere || k.connected[key.URLVar]:
		case isListed:
			k.out.endpoint = cmp.Or(k.out.endpoint, shownURL(base))
		case k.user.env[key.URLVar] != "":
			bare := vendors.Key{URLVar: key.URLVar, Path: key.Path, Calls: key.Calls, Args: key.URLArgs}
			if err := k.connect(bare, "", true); err != nil {
				return err
			}
		}
	}
	k.setHeaders("")
	return nil
}

// winsOverLogin also holds for a key beside a base URL, since it is then the gateway's key.
func (k *keyPlanner) winsOverLogin(key vendors.Key) bool {
	isHeadless := k.request.Task.Prompt != "" && !k.request.Task.TUI
	return key.OverLogin == vendors.Always || key.OverLogin == vendors.Headless && (isHeadless || key.AgentReadsURLVar() && k.user.env[key.URLVar] != "")
}

// offer connects a key if it is set. Keys for one endpoint are alternatives, and the first wins.
func (k *keyPlanner) offer(key vendors.Key, secret string, isOwn bool) error {
	if secret == "" || k.connected[key.Name] || k.connected[key.URLVar] || k.request.Config.Keys == config.KeysNone {
		return nil
	}
	return k.connect(key, secret, isOwn)
}

// explain says what the user should know before the agent starts.
func (k *keyPlanner) explain(choice providerChoice, canAuthenticate bool) {
	agent, cfg, isExec := k.request.Agent, k.request.Config, k.request.Task.Exec
	if helper := agent.Setup.Provider.Helper; agentconfig.Get[string](k.user.settings, helper) != "" && !k.hasKey && !choice.elsewhere && len(agent.Keys) > 0 {
		k.stopFor("%s gets a key from a command, %s, which cannot run inside\nto use it, export what it prints as %s\nto do without it, add --no-inherit-config",
			k.user.file(), helper, agent.Keys[0].Name)
	}
	if k.out.endpoint != "" && choice.served != nil {
		k.out.detail("endpoint", k.out.endpoint+" ("+choice.served.Title+", since "+choice.reason+")")
	} else if k.out.endpoint != "" {
		k.out.detail("endpoint", k.out.endpoint)
	}
	switch {
	case k.lost != nil && isExec:
		k.out.note("%v", k.lost)
	case k.lost != nil && cfg.Network != config.NetworkNone:
		k.out.stop = k.lost
		k.out.note("the run would stop: %v", k.lost)
	case canAuthenticate || isExec:
	case k.home.state.resolved == "" && agent.SignedIn(filepath.Join(cfg.Dirs.Home, agent.State)):
		k.out.note("%[1]s is signed in on this host but not in the sandbox; run `agent-container login %[1]s`, "+
			"or share the host's folder with --agent-state-dir ~/%[2]s", agent.Name, agent.State)
	case len(agent.Keys) > 0 && cfg.Keys != config.KeysNone:
		k.out.signInHint = fmt.Sprintf("%[1]s has no login and no key; run `agent-container login %[1]s`, or export %[2]s", agent.Name, agent.SuggestedKey())
	}
}

// widen returns the request as if the user had allowed the provider's addresses.
func (p keysPlan) widen(request Request) Request {
	if request.Agent == nil || len(p.publicHosts)+len(p.hosts)+len(p.hostPorts) == 0 {
		return request
	}
	cfg, vendor := *request.Config, *request.Agent.Vendor
	cfg.AllowHosts, vendor.Hosts = slices.Concat(cfg.AllowHosts, p.hosts), slices.Concat(vendor.Hosts, p.publicHosts)
	for _, ports := range p.hostPorts {
		if !slices.ContainsFunc(cfg.HostPorts, func(given config.Ports) bool { return given.Inside == ports.Inside }) {
			cfg.HostPorts = append(slices.Clip(cfg.HostPorts), ports)
		}
	}
	request.Config, request.Agent = &cfg, &vendors.Agent{Vendor: &vendor, Version: request.Agent.Version}
	return request
}

// longSecrets leaves out the values that would also match ordinary text.
func longSecrets(parts ...map[string]string) map[string]string {
	const shortest = 8
	all := map[string]string{}
	for _, part := range parts {
		maps.Copy(all, part)
	}
	maps.DeleteFunc(all, func(_, value string) bool { return len(value) < shortest })
	return all
}
