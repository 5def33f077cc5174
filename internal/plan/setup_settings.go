package plan

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/agentconfig"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
	"github.com/agent-container/agent-container/vendors"
)

func (s *setupPlanner) settingsFiles(declared vendors.Settings) (files []string) {
	if !strings.Contains(declared.File, "*") {
		return []string{setupPath(s.request, declared.File)}
	}
	for _, name := range s.matches(declared.File) {
		files = append(files, filepath.Join(s.from, name))
	}
	return files
}

// selected returns the part of the user's settings that the agent is to get.
func (s *setupPlanner) selected(declared vendors.Settings, table agentconfig.Table) agentconfig.Table {
	if declared.Only != nil {
		whole := table
		table = agentconfig.Table{}
		for _, project := range slices.Compact([]string{s.home.own.Project, s.project.workdir}) {
			for _, written := range declared.Only {
				path := strings.Split(written, ".")
				if i := slices.Index(path, "{{PROJECT}}"); i >= 0 {
					path[i] = project
				}
				agentconfig.Each(whole, path, func(parent agentconfig.Table, key string) {
					entries, _ := parent[key].(agentconfig.Table)
					for name, entry := range entries { // a later one replaces its namesake whole
						table = agentconfig.Merge(agentconfig.Merge(table, agentconfig.Table{key: agentconfig.Table{name: nil}}), agentconfig.Table{key: agentconfig.Table{name: entry}})
					}
				})
			}
		}
	}
	for _, path := range declared.Drop {
		agentconfig.Each(table, strings.Split(path, "."), func(parent agentconfig.Table, key string) { delete(parent, key) })
	}
	// The provider is planned apart, and these would undo the broker.
	variables := agentconfig.Get[agentconfig.Table](table, s.request.Agent.Setup.Provider.Env)
	for name := range variables {
		if _, isListed := s.variables[name]; isListed || s.isPlannedApart(name) {
			delete(variables, name)
		}
	}
	return table
}

// isPlannedApart reports whether a variable is about the provider, or about the host's way to the network.
func (s *setupPlanner) isPlannedApart(name string) bool {
	agent := s.request.Agent
	_, isVendors := agent.Env[name]
	return isVendors || slices.Contains(providerVariables(agent.Vendor), name) || matchesAny(agent.Pass, name) ||
		slices.ContainsFunc(agent.Providers, func(p vendors.Provider) bool { return matchesAny(p.Pass, name) }) ||
		slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "PATH", "HOME", "TMPDIR"}, strings.ToUpper(name))
}

// bringSettings gives the agent a copy of one file of settings.
func (s *setupPlanner) bringSettings(declared vendors.Settings, path string) {
	whole, _, err := readTable(path)
	if s.problems = appendProblem(s.problems, inheritReason, err); err != nil {
		return
	}
	s.out.sources = append(s.out.sources, path)
	s.seedSharedState(declared, path, whole)
	table := s.selected(declared, whole)
	if len(table) == 0 {
		return
	}
	s.yield(declared, table)
	s.showPaths(declared, table, filepath.Dir(path))
	s.withholdSecrets(table)
	table = s.translate(table).(agentconfig.Table)
	if declared.At != "" { // the organisation's file of that name is the weaker one
		base, _, err := readTable(declared.At)
		table, s.problems = agentconfig.Merge(base, table), appendProblem(s.problems, inheritReason, err)
	}
	content, err := agentconfig.Format(path, table)
	s.problems, s.brought = appendProblem(s.problems, inheritReason+": "+path, err), append(s.brought, filepath.Base(path))

	name := "setup/" + paths.Digest(path) + "/" + filepath.Base(path)
	source, fill := s.out.generate(name, content), strings.NewReplacer("{{FILE}}", filepath.Join(insideFiles, name))
	for _, arg := range declared.Args {
		s.out.args = append(s.out.args, literal(fill.Replace(arg)))
	}
	for variable, value := range declared.Env {
		s.out.set(variable, literal(fill.Replace(value)))
	}
	target := declared.At
	if target != "" {
		s.generateFolder(filepath.Dir(target), inheritReason)
	} else if declared.Args == nil && declared.Env == nil {
		target = filepath.Join(s.to, paths.Rel(path, s.from))
		s.seed(target, declared.Empty)
		root, rest := s.home.locate(paths.Rel(target, s.home.inside))
		s.out.covers[filepath.Join(root, rest)] = name
	}
	if target != "" && !s.isTaken(target) {
		s.out.mountOwn(backend.Mount{Source: source, Target: target, ReadOnly: true, Reason: inheritReason + ": a copy of " + path + ", without secrets"})
	}
}

// answerFirstRun adds the first-run answers to the copies that cover the files they were meant for.
func (p setupPlan) answerFirstRun(seeds []Seed) {
	for _, seed := range seeds {
		if name := p.covers[filepath.Join(seed.Root, seed.Name)]; name != "" {
			answers, _ := agentconfig.Parse(name, seed.Content)
			table, _ := agentconfig.Parse(name, p.files[name])
			p.files[name], _ = agentconfig.Format(name, agentconfig.Merge(answers, table))
		}
	}
}

// seedSharedState starts the agent's copy of a file that it looks for in its folder here, but beside that folder on the host.
func (s *setupPlanner) seedSharedState(declared vendors.Settings, path string, table agentconfig.Table) {
	if !s.home.sharesHostState || declared.Seeds == nil {
		return
	}
	seeded := agentconfig.Table{}
	for _, key := range declared.Seeds {
		if value, has := table[key]; has {
			seeded[key] = value
		}
	}
	content, _ := agentconfig.Format(path, seeded)
	s.seed(filepath.Join(s.to, filepath.Base(path)), content)
}

// yield lets the project's settings, and those that the agent has saved, win as they would outside.
func (s *setupPlanner) yield(declared vendors.Settings, table agentconfig.Table) {
	for _, written := range declared.YieldsTo {
		root, name := s.project.workdir, strings.TrimPrefix(written, "{{WORKSPACE}}/")
		if rest, inState := strings.CutPrefix(written, "{{STATE}}/"); inState {
			root, name = s.home.locate(filepath.Join(s.request.Agent.State, rest))
		}
		text, err := textfile.ReadIn(root, name, textfile.MiB)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		stronger, _ := agentconfig.Parse(name, text) // the agent reports a malformed one itself
		agentconfig.Yield(table, stronger)
	}
}

// withholdSecrets keeps only the secrets that the user names.
func (s *setupPlanner) withholdSecrets(table agentconfig.Table) {
	isNamed := func(name string) bool {
		_, isListed := s.variables[name]
		return isListed || slices.Contains(s.request.Config.EnvVars, name)
	}
	withheld, referred := agentconfig.Withhold(table, func(name, secret string) (string, bool) {
		given, isListed := s.variables[name]
		// A model's key is brokered, and a server inherits the token.
		isBrokered := isListed && s.request.Config.Keys != config.KeysInside &&
			slices.ContainsFunc(s.request.Catalog.ForOtherAgents(), func(key vendors.Key) bool { return key.Name == name })
		if !isNamed(name) || isListed && given == "" || isBrokered {
			return "", false
		}
		s.out.secrets[name] = secret
		return secret, true
	})
	referred = slices.DeleteFunc(referred, func(name string) bool { return s.request.Host.Env[name] == "" || s.isPlannedApart(name) })
	s.withheld = append(s.withheld, slices.DeleteFunc(append(withheld, referred...), isNamed)...)
}
