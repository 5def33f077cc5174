package plan

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/agentconfig"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/textfile"
	"github.com/agent-container/agent-container/vendors"
)

// userChoice is all that the bare agent would choose its provider by.
type userChoice struct {
	additions
	// env is what is exported, with the variables of the agent's settings on top. origins has the file of each of those.
	env, origins map[string]string
	// managed are the organisation's variables, which the agent inside sets by itself.
	managed  map[string]string
	settings agentconfig.Table
	// files are where the settings came from, the strongest last.
	files []string
	stop  error
}

// setupPath is the host path of a name in the user's setup.
func setupPath(request Request, name string) string {
	expand := func(template string) string {
		path := agentconfig.Expand(template, func(name string) string { return request.Host.Env[name] })
		if rest, inHome := strings.CutPrefix(path, "~"); inHome {
			return filepath.Join(request.Config.Dirs.Home, rest)
		}
		return path
	}
	if path := expand(name); filepath.IsAbs(path) {
		return path
	}
	from := expand(cmp.Or(request.Agent.Setup.From, "~/"+request.Agent.State))
	if !filepath.IsAbs(from) {
		from = filepath.Join(request.Config.Dirs.Cwd, from)
	}
	return filepath.Join(from, name)
}

// readTable returns a nil table for a missing file, and the text even if it is malformed.
func readTable(path string) (table agentconfig.Table, text string, err error) {
	text, err = textfile.Read(path, 64*textfile.MiB)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	if table, err = agentconfig.Parse(path, text); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return table, text, err
}

// readsOwnSettings is false where the agent reads the host's folder itself, and so could also write what we would read.
func readsOwnSettings(request Request, home agentHome) bool {
	refused := request.Config.InheritConfig != nil && !*request.Config.InheritConfig
	return request.Agent != nil && !request.Task.HomeOnly && !request.Unapproved && !home.sharesHostState && !refused
}

func readChoice(request Request, home agentHome) (u userChoice) {
	u.env, u.origins, u.managed = maps.Clone(request.Host.Env), map[string]string{}, map[string]string{}
	if u.env == nil {
		u.env = map[string]string{}
	}
	if request.Agent == nil {
		return u
	}
	declared := request.Agent.Setup.Provider
	if readsOwnSettings(request, home) {
		u.readEnvFile(request)
		profile := flagValue(slices.Concat(request.Config.CLIOptions, request.Config.AgentArgs, request.Task.Args), declared.Flags)
		for _, name := range declared.Files {
			if !strings.Contains(name, "{{PROFILE}}") || config.IsName(profile) {
				u.read(request.Agent.Vendor, setupPath(request, strings.ReplaceAll(name, "{{PROFILE}}", profile)))
			}
		}
	}
	if managed := request.Agent.Managed; managed.Settings != "" && len(managed.Dirs) > 0 {
		path := filepath.Join(managedSource(managed, 0), managed.Settings)
		table, _, _ := readTable(path) // the agent judges this file itself
		for name, value := range agentconfig.Get[agentconfig.Table](table, declared.Env) {
			u.managed[name], u.env[name], u.origins[name] = fmt.Sprint(value), fmt.Sprint(value), path
		}
	}
	return u
}

// flagValue returns the last value that args give to one of flags.
func flagValue(args, flags []string) (value string) {
	for i, arg := range args {
		if flag, attached, has := strings.Cut(arg, "="); has && slices.Contains(flags, flag) {
			value = attached
		} else if slices.Contains(flags, arg) && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}

// readEnvFile adds the variables of the agent's own .env file that are not exported.
func (u *userChoice) readEnvFile(request Request) {
	if request.Agent.Setup.Provider.EnvFile == "" {
		return
	}
	path := setupPath(request, request.Agent.Setup.Provider.EnvFile)
	text, err := textfile.Read(path, textfile.MiB)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return
	}
	lines, parseErr := config.ParseEnvFile(path, text)
	if err = cmp.Or(err, parseErr); err != nil {
		u.note("%v; any provider that it chooses is not used", err)
	}
	for _, line := range lines {
		if name, value, _ := strings.Cut(line, "="); u.env[name] == "" && value != "" {
			u.env[name], u.origins[name] = value, path
		}
	}
	u.files = append(u.files, path)
}

func (u *userChoice) read(agent *vendors.Vendor, path string) {
	declared := agent.Setup.Provider
	table, text, err := readTable(path)
	if err != nil {
		signs := slices.Concat(providerVariables(agent), slices.Collect(maps.Values(declared.Variables)), []string{declared.Table, declared.Unserved})
		if slices.ContainsFunc(signs, func(sign string) bool { return sign != "" && strings.Contains(text, sign) }) {
			u.stop = fmt.Errorf("%w; it may choose a provider, so correct it, or do without it by --no-inherit-config", err)
		} else {
			u.note("%v; any provider that it chooses is not used", err)
		}
	}
	if table == nil {
		return
	}
	u.settings, u.files = agentconfig.Merge(u.settings, table), append(u.files, path)
	for name, value := range agentconfig.Get[agentconfig.Table](table, declared.Env) {
		u.env[name], u.origins[name] = fmt.Sprint(value), path
	}
	for name, key := range declared.Variables {
		if value := agentconfig.Get[string](table, key); value != "" {
			u.env[name], u.origins[name] = value, path
		}
	}
}

// file names the strongest file that was read.
func (u *userChoice) file() string { return console.Line(u.files[len(u.files)-1]) }

// source says how a variable got its value.
func (u *userChoice) source(name string) string {
	if file := u.origins[name]; file != "" {
		return name + " is set in " + console.Line(file)
	}
	return name + " is exported"
}

// completeListed gives the variables that were named, but are not exported, the values that the settings have.
func (u *userChoice) completeListed(cfg *config.Config, listed map[string]string) {
	for _, name := range cfg.EnvVars {
		if _, has := listed[name]; !has && u.origins[name] != "" {
			listed[name] = u.env[name]
		}
	}
}

// providerVariables lists the variables that select a provider, or give its address or its secrets.
func providerVariables(agent *vendors.Vendor) []string {
	names := []string{agent.HeadersVar}
	for _, key := range agent.AllKeys() {
		names = append(names, key.Name, key.URLVar, key.When)
	}
	for _, provider := range agent.Providers {
		names = append(names, provider.Variables...)
	}
	return names
}
