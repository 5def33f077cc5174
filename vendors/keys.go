package vendors

import (
	"path"
	"slices"
	"strings"
)

// The values of Key.OverLogin.
const (
	Always   = "always"
	Headless = "headless"
)

// Provider is a provider or a credential other than the agent's usual ones. Any of its Variables turns it on.
// One with no API cannot be set up inside, so the user has to pass it in.
type Provider struct {
	Title     string   `toml:"title"`
	Variables []string `toml:"variables"`
	// Values turn it on. If there are none, any value does but those that mean off.
	Values []string `toml:"values"`
	// Needs tells the user what else to pass in.
	Needs string `toml:"needs"`
	// KeepsKeys means that it does not replace the agent's keys, which stay in use beside it.
	KeepsKeys bool `toml:"keeps_keys"`
	// Chosen is its name in the user's settings, which also turns it on.
	Chosen string `toml:"chosen"`
	// Pass matches the variables that go with it, and hold no secret.
	Pass []string `toml:"pass"`
	// API is what its Keys have in common. A key with no name means that none is needed.
	API  *Key  `toml:"api"`
	Keys []Key `toml:"keys"`
	// Credentials are the variables that work only inside, and Hosts are what the agent needs to use them.
	Credentials []string `toml:"credentials"`
	Hosts       []string `toml:"hosts"`
}

// FullKeys completes each of Keys from API.
func (p Provider) FullKeys() (keys []Key) {
	for _, key := range p.Keys {
		if p.API != nil {
			full := *p.API
			full.Name, full.Header, full.When, full.OverLogin = key.Name, key.Header, key.When, Always
			keys = append(keys, full)
		}
	}
	return keys
}

// AllKeys lists the usual keys, and then those of each provider.
func (v *Vendor) AllKeys() []Key {
	keys := slices.Clone(v.Keys)
	for _, provider := range v.Providers {
		keys = append(keys, provider.FullKeys()...)
	}
	return keys
}

// IsOn reports whether one of the provider's variables selects it by having this value.
func (p Provider) IsOn(value string) bool {
	value = strings.ToLower(strings.TrimSpace(value))
	if len(p.Values) > 0 {
		return slices.Contains(p.Values, value)
	}
	return !slices.Contains([]string{"", "0", "false", "no", "off"}, value)
}

// AgentReadsURLVar is false for an agent that ignores URLVar, and has to be told the address in another way.
func (k Key) AgentReadsURLVar() bool {
	told := slices.Clone(k.Args)
	for name, value := range k.Env {
		if name != k.URLVar {
			told = append(told, value)
		}
	}
	return k.URLVar != "" && !strings.Contains(strings.Join(told, " "), "{{URL}}")
}

// AllowedCalls is Calls or, for a key that lists none, the usual calls for inference.
func (k Key) AllowedCalls() []string {
	if k.Calls != nil {
		return k.Calls
	}
	var calls []string
	for _, call := range []string{
		"POST /messages", "POST /messages/count_tokens", "POST /chat/completions", "POST /completions", "POST /fim/completions",
		"POST /responses", "POST /responses/compact", "POST /responses/input_tokens", "WEBSOCKET /responses", "POST /embeddings",
		"POST /models/*:generateContent", "POST /models/*:streamGenerateContent", "POST /models/*:countTokens",
		"POST /models/*:embedContent", "POST /models/*:batchEmbedContents", "GET /models", "GET /models/*",
	} {
		for _, version := range []string{"", "/v1", "/v1beta", "/api/v1", "/openai/v1"} { // the base URL may or may not hold it
			calls = append(calls, strings.Replace(call, " ", " "+version, 1))
		}
	}
	return calls
}

// isCall leaves out TRACE, whose answer would hold the key.
func isCall(call string) bool {
	method, pattern, _ := strings.Cut(call, " ")
	_, err := path.Match(pattern, "")
	return err == nil && strings.HasPrefix(pattern, "/") &&
		slices.Contains([]string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "WEBSOCKET"}, method)
}

// SuggestedKey names the key that a user with none should export. The vendor must have one.
func (v *Vendor) SuggestedKey() string {
	return v.Keys[max(0, slices.IndexFunc(v.Keys, func(key Key) bool { return key.Suggested }))].Name
}

// ForOtherAgents returns every vendor's keys without what only its own agent needs.
// Vendors that share a key and its base URL pool their calls.
func (c Catalog) ForOtherAgents() (keys []Key) {
	for _, vendor := range c {
		for _, key := range vendor.Keys {
			i := slices.IndexFunc(keys, func(k Key) bool { return k.Name == key.Name && k.URL == key.URL && k.Path == key.Path })
			if i < 0 {
				i, keys = len(keys), append(keys, Key{Name: key.Name, URL: key.URL, URLVar: key.URLVar, Path: key.Path, Header: key.Header, Calls: []string{}})
			}
			keys[i].Calls = append(keys[i].Calls, key.AllowedCalls()...)
		}
	}
	return keys
}
