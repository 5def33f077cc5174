// Package vendors loads the folders that say how to install and run each agent.
// docs/agents.md documents the format.
package vendors

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/agentconfig"
)

// Vendor is one agent.toml. Paths are relative to the agent's home unless said otherwise.
type Vendor struct {
	Name    string   `toml:"-"`
	Title   string   `toml:"title"`
	Aliases []string `toml:"aliases"`

	State        string   `toml:"state"`
	Skills       string   `toml:"skills"`
	Instructions string   `toml:"instructions"`
	Hosts        []string `toml:"hosts"`
	// Protect lists files in a project that the agent runs on its own.
	Protect []string `toml:"protect"`
	// StateProtect lists such files inside State.
	StateProtect []string `toml:"state_protect"`
	// SavesAnswers is the protected file where the agent saves the user's "don't ask again".
	SavesAnswers string   `toml:"saves_answers"`
	RTK          []string `toml:"rtk"`
	// Pass matches the exported variables that choose a model or shape a request, and hold no secret.
	Pass []string `toml:"pass"`
	// HeadersVar holds more headers for the model's API, as "Name: value" on each line.
	HeadersVar string `toml:"headers_var"`

	EnvFile  string            `toml:"env_file"`
	Env      map[string]string `toml:"env"`
	LocalEnv map[string]string `toml:"local_env"`
	Seeds    map[string]string `toml:"seeds"`

	Install Install `toml:"install"`
	Args    Args    `toml:"args"`
	Modes   Modes   `toml:"modes"`
	Resume  Resume  `toml:"resume"`
	Login   Login   `toml:"login"`
	Keys    []Key   `toml:"keys"`
	Events  []Event `toml:"events"`

	Providers []Provider `toml:"providers"`
	Upgrade   *Upgrade   `toml:"upgrade"`
	Setup     Setup      `toml:"setup"`
	Managed   Managed    `toml:"managed"`
}

// Install says how the agent gets into the cache.
type Install struct {
	NPM    string   `toml:"npm"`
	Script string   `toml:"script"`
	Needs  []string `toml:"needs"` // programs that Script calls
	Env    []string `toml:"env"`   // host variables that the installer may see
	Binary string   `toml:"binary"`
	Prune  []string `toml:"prune"` // what is installed but never used
}

// Args are added in every mode.
type Args struct {
	Common  []string `toml:"common"`
	Yolo    []string `toml:"yolo"`
	Verbose string   `toml:"verbose"`
	Model   string   `toml:"model"` // a flag, which is given as FLAG=NAME, or else a variable
	// Instructions add the text of {{FILE}}, where no file can be mounted.
	Instructions []string `toml:"instructions"`
}

// Resume holds the arguments that go on with a conversation. Named has {{ID}}, and Pick lets the user choose.
type Resume struct {
	Latest []string `toml:"latest"`
	Named  []string `toml:"named"`
	Pick   []string `toml:"pick"`
}

// Modes are the ways to start the agent.
type Modes struct {
	Interactive Mode `toml:"interactive"`
	TUI         Mode `toml:"tui"`
	Headless    Mode `toml:"headless"`
	Stream      Mode `toml:"stream"`
}

// Mode is the arguments before and after the user's own, and how the prompt travels.
type Mode struct {
	Command  []string `toml:"command"` // a subcommand that must precede every flag
	Args     []string `toml:"args"`
	Last     []string `toml:"last"`
	Stdin    string   `toml:"stdin"`
	Terminal bool     `toml:"terminal"`
}

// TakesPrompt reports whether the mode is declared with a place for the prompt.
func (m Mode) TakesPrompt() bool {
	return strings.Contains(strings.Join(slices.Concat(m.Args, m.Last), " ")+m.Stdin, "{{PROMPT")
}

// Key is an API key that the broker can hold for the agent.
type Key struct {
	Name   string `toml:"name"`
	URL    string `toml:"url"`
	URLVar string `toml:"url_var"`
	Path   string `toml:"path"` // what the agent expects its base URL to end in
	// Header carries the key; Authorization gets the Bearer scheme. Empty means it cannot be brokered.
	Header string            `toml:"header"`
	Env    map[string]string `toml:"env"`
	Args   []string          `toml:"args"`
	Seeds  map[string]string `toml:"seeds"`
	// Calls are what the broker passes on: "METHOD /pattern", below the base URL that the agent is given.
	Calls []string `toml:"calls"`
	// OverLogin says when the agent prefers this key to a login: Always, or only when Headless.
	OverLogin string `toml:"over_login"`
	Suggested bool   `toml:"suggested"`
	// URLIf has other values of URL, each for a VARIABLE=VALUE.
	URLIf map[string]string `toml:"url_if"`
	// When is a variable that must be on for the key to count.
	When string `toml:"when"`
	// BrokerEnv is Env for when the key is brokered, and URLArgs are Args for a base URL with no key.
	BrokerEnv map[string]string `toml:"broker_env"`
	URLArgs   []string          `toml:"url_args"`
	// FetchesPolicy means that with this key, and no base URL, the agent asks its vendor for the organisation's settings.
	FetchesPolicy bool `toml:"fetches_policy"`
	// WholeURL gives the agent the base URL's own path, and makes Calls start at the root.
	WholeURL bool `toml:"whole_url"`
	// EscapedSlashes lets one segment of a call hold %2F. Routes send the calls below a path to another URL, unless URLVar is set.
	EscapedSlashes bool              `toml:"escaped_slashes"`
	Routes         map[string]string `toml:"routes"`
}

// Event maps a line of the agent's JSON stream to an event of ours. Strings are gjson paths.
type Event struct {
	When         map[string]string `toml:"when"`
	Each         string            `toml:"each"`
	Where        map[string]string `toml:"where"`
	Type         string            `toml:"type"`
	Text         []string          `toml:"text"`
	Tool         string            `toml:"tool"`
	Partial      bool              `toml:"partial"`
	InputTokens  []string          `toml:"input_tokens"`
	OutputTokens []string          `toml:"output_tokens"`
	Cost         []string          `toml:"cost"`
}

var eventTypes = []string{"text", "tool_call", "tool_result", "usage", "warning", "error"}

func (v *Vendor) validate() error {
	problems := []error{v.validateHome(), v.validateSetup()}
	check := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	check((v.Install.NPM == "") != (v.Install.Script == ""), "install: set either npm or script")
	check(v.Install.Binary != "", "install.binary: name the program, relative to $PREFIX")
	check(v.State != "", "state: name the agent's folder in its home, such as .%s", v.Name)
	for _, path := range slices.Concat([]string{v.State, v.Skills, v.Instructions, v.Login.File, v.EnvFile, v.Install.Binary},
		v.Protect, v.StateProtect, slices.Collect(maps.Keys(v.Seeds))) {
		check(path == "" || filepath.IsLocal(path), "%q: write a relative path with no ..", path)
	}
	for _, host := range v.Hosts {
		_, _, err := config.ParseHost(host)
		check(err == nil, "hosts: %v", err)
	}
	for i, key := range v.AllKeys() {
		_, err := url.ParseRequestURI(agentconfig.Expand(key.URL, func(string) string { return "x" }))
		check(config.IsVariableName(key.Name) || key.Name == "" && i >= len(v.Keys), "keys: name %q is not a variable name", key.Name)
		check(!strings.Contains(strings.Join(key.Args, " "), "{{KEY}}"), "keys: other users can read arguments; pass {{KEY}} in env")
		check(key.Header == "" || err == nil || key.URL == "" && key.URLVar != "", "keys: %s needs the url of its API", key.Name)
		check(slices.Contains([]string{"", Always, Headless}, key.OverLogin), "keys: over_login is %q; write always or headless", key.OverLogin)
		for _, call := range key.Calls {
			check(isCall(call), "keys: %q is not a call; write a method and a path, as in \"GET /v1/models/*\"", call)
		}
	}
	for _, provider := range v.Providers {
		check(provider.Title != "" && (len(provider.Variables) > 0 || provider.Chosen != ""), "providers: give each a title and its variables")
	}
	for _, event := range v.Events {
		check(slices.Contains(eventTypes, event.Type), "events: type %q is not one of %s", event.Type, strings.Join(eventTypes, ", "))
	}
	return errors.Join(problems...)
}
