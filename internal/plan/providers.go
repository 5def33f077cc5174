package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/agentconfig"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/vendors"
)

// Variables that stand in for what the user's settings give directly.
const (
	definedURL    = "AGENT_CONTAINER_PROVIDER_URL"
	definedKey    = "AGENT_CONTAINER_PROVIDER_KEY"
	definedHeader = "AGENT_CONTAINER_PROVIDER_HEADER_"
)

// providerChoice is the provider that the bare agent would use.
type providerChoice struct {
	// served is nil for the usual provider, and for one that the user has to pass in.
	served *vendors.Provider
	// reason says what chose it, and without how to undo that.
	reason, without string
	// isListed is set if the user, or the organisation, passes its variable in.
	isListed bool
	// elsewhere is set if the bare agent would not use its usual keys.
	elsewhere bool
}

func (k *keyPlanner) stopFor(format string, args ...any) {
	k.lost = errors.Join(k.lost, fmt.Errorf(format, args...))
}

// chooseProvider takes the first provider that is on, which is the one that the agent prefers.
func (k *keyPlanner) chooseProvider() (choice providerChoice) {
	agent, declared := k.request.Agent, k.request.Agent.Setup.Provider
	chosen := agentconfig.Get[string](k.user.settings, declared.Name)
	for _, provider := range agent.Providers {
		for _, name := range provider.Variables {
			value, isListed := k.listed[name]
			if _, isManaged := k.user.managed[name]; isManaged || !isListed {
				value, isListed = k.user.env[name], isManaged
			}
			if !provider.IsOn(value) {
				continue
			}
			reason, without := k.user.source(name), "add --env-var "+name+"="
			switch {
			case provider.API != nil && !choice.elsewhere:
				choice = providerChoice{served: &provider, reason: reason, without: without, isListed: isListed}
				k.out.set(name, literal(value))
			case provider.API == nil && !isListed:
				k.stopFor("%s, so outside the sandbox %s may use %s; inside it would not, and your prompt could go elsewhere\nto use it, add --env-var %s\nto do without it, %s",
					reason, agent.Name, provider.Title, strings.TrimSuffix(name+", and "+provider.Needs, ", and "), without)
			}
			choice.elsewhere = choice.elsewhere || !provider.KeepsKeys
		}
	}
	if len(agentconfig.Get[agentconfig.Table](k.user.settings, declared.Unserved)) > 0 && !config.On(k.request.Config.InheritConfig) {
		k.stopFor("%s sets up providers for %s; inside they would be missing, and your prompt could go elsewhere\n"+
			"to use them, add --inherit-config\nto do without them, add --no-inherit-config", k.user.file(), agent.Name)
	}
	if chosen == "" || choice.served != nil {
		return choice
	}
	if i := slices.IndexFunc(agent.Providers, func(p vendors.Provider) bool { return p.Chosen == chosen && p.API != nil }); i >= 0 {
		choice.served = &agent.Providers[i]
		if len(choice.served.Variables) > 0 {
			k.out.set(choice.served.Variables[0], literal("true"))
		}
	} else if entry, isDefined := agentconfig.Get[agentconfig.Table](k.user.settings, declared.Table)[chosen].(agentconfig.Table); isDefined {
		choice.served = k.definedProvider(chosen, maps.Clone(entry))
	} else {
		return choice
	}
	choice.reason, choice.without, choice.elsewhere = k.user.file()+" chooses it", "add --no-inherit-config", true
	for _, key := range append([]string{declared.Name}, declared.With...) {
		if value := k.user.settings[key]; value != nil && declared.Override != "" {
			k.out.args = append(k.out.args, literals(declared.Override, key+"="+agentconfig.Inline(value))...)
		}
	}
	return choice
}

// definedProvider turns the user's own definition into a provider. The agent gets it as arguments, so variables take its secrets.
func (k *keyPlanner) definedProvider(name string, entry agentconfig.Table) *vendors.Provider {
	agent, declared := k.request.Agent, k.request.Agent.Setup.Provider
	fields, usual := declared.Entry, append(slices.Clone(agent.Keys), vendors.Key{})[0]
	provider := &vendors.Provider{Title: "the provider " + console.Line(name)}
	key := vendors.Key{Name: agentconfig.Get[string](entry, fields.KeyVariable), Header: "Authorization"}
	switch secret := agentconfig.Get[string](entry, fields.Key); {
	case key.Name != "":
		provider.Needs = "export " + console.Line(key.Name)
	case secret != "":
		key.Name, k.user.env[definedKey] = definedKey, secret
	case entry[fields.Helper] != nil:
		key.Name, provider.Needs = usual.Name, "export what its command prints as "+usual.Name
	}
	if key.Name != "" {
		entry[fields.KeyVariable] = key.Name
	}
	delete(entry, fields.Key)
	delete(entry, fields.Helper)
	k.providerUsesLogin = key.Name == "" && agentconfig.Get[bool](entry, fields.UsesLogin)

	variables := agentconfig.Merge(nil, agentconfig.Get[agentconfig.Table](entry, fields.HeaderVariables))
	for i, header := range slices.Sorted(maps.Keys(agentconfig.Get[agentconfig.Table](entry, fields.Headers))) {
		if variable := fmt.Sprint(definedHeader, i); k.user.env[fmt.Sprint(variables[header])] == "" {
			variables[header], k.user.env[variable] = variable, fmt.Sprint(entry[fields.Headers].(agentconfig.Table)[header])
		}
	}
	for header, variable := range variables {
		k.addHeader(header, k.user.env[fmt.Sprint(variable)], fmt.Sprint(variable))
	}
	delete(entry, fields.Headers)
	entry[fields.HeaderVariables] = variables
	for parameter := range agentconfig.Get[agentconfig.Table](entry, fields.Query) {
		if agentconfig.IsSecretName(parameter) {
			k.stopFor("%s has a secret in %s, which other users could see among the agent's arguments; send it as a header", k.user.file(), fields.Query)
			delete(entry, fields.Query)
		}
	}

	k.user.env[definedURL], entry[fields.URL] = cmp.Or(agentconfig.Get[string](entry, fields.URL), usual.URL), "{{URL}}"
	provider.Keys, provider.API = []vendors.Key{key}, &vendors.Key{
		URLVar: definedURL, Calls: usual.Calls, Args: []string{declared.Override, declared.Table + "=" + agentconfig.Inline(agentconfig.Table{name: entry})},
	}
	return provider
}

// pass sets the variables that match, unless the user lists them.
func (k *keyPlanner) pass(patterns []string) {
	for name, value := range k.user.env {
		if _, isListed := k.listed[name]; !isListed && matchesAny(patterns, name) {
			k.out.set(name, literal(value))
		}
	}
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		if prefix, _, _ := strings.Cut(pattern, "*"); !strings.HasPrefix(name, prefix) { // most names, and quicker
			return false
		}
		matched, _ := path.Match(pattern, name)
		return matched
	})
}

// serve connects the agent to a provider: with the first of its keys that is set, or else with the credentials that are inside.
func (k *keyPlanner) serve(choice providerChoice) error {
	provider, cfg := choice.served, k.request.Config
	k.pass(provider.Pass)
	isInside := choice.isListed || len(provider.Credentials) > 0 && len(cfg.AuthPaths) > 0
	for _, key := range provider.FullKeys() {
		if key.When != "" {
			if !provider.IsOn(k.inside(key.When)) {
				continue
			}
			k.out.set(key.When, literal(k.inside(key.When)))
		}
		secret := k.inside(key.Name)
		if k.listed[key.Name] != "" && !k.isUsualKey(key.Name) { // the user's own programs may need the real one
			isInside = true
			break
		}
		if key.Name == "" || secret != "" && cfg.Keys != config.KeysNone {
			return k.connect(key, secret, true)
		}
	}
	var flags []string
	for _, name := range provider.Credentials {
		if isInside = isInside || k.listed[name] != ""; k.user.env[name] != "" {
			flags = append(flags, "--env-var "+name)
		}
	}
	if !isInside {
		needs := provider.Needs
		if len(flags) > 0 {
			needs = "add " + strings.Join(flags, " ") + "; or " + needs
		}
		k.stopFor("%s would use %s, since %s, but there is no key for it that the broker can hold\nto use it, %s\nto do without it, %s",
			k.request.Agent.Name, provider.Title, choice.reason, needs, choice.without)
		k.out.endpoint = shownURL(k.baseURL(*provider.API))
		return nil
	}
	for _, name := range provider.Hosts {
		k.out.publicHosts = append(k.out.publicHosts, k.expand(name))
	}
	api := *provider.API
	if k.inside(api.URLVar) == "" {
		api.Args = nil // they only give the address
	}
	k.direct(api, "", true)
	return nil
}

func (k *keyPlanner) isUsualKey(name string) bool {
	return slices.ContainsFunc(k.others, func(key vendors.Key) bool { return key.Name == name })
}
