package slurmcli

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/slurm"
)

// environment is the variables that --export hands on. Unless it is Whole, they go on top of those that a new sandbox has.
type environment struct {
	Variables map[string]string
	Whole     bool
}

func currentVariables() map[string]string { return variablesOf(os.Environ()) }

func variablesOf(environ []string) map[string]string {
	variables := map[string]string{}
	for _, variable := range environ {
		name, value, _ := strings.Cut(variable, "=")
		variables[name] = value
	}
	return variables
}

func environOf(variables map[string]string) (environ []string) {
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		environ = append(environ, name+"="+variables[name])
	}
	return environ
}

// exportedBy reads the value of --export.
func exportedBy(export string) environment {
	current, quote := currentVariables(), rune(0)
	items := strings.FieldsFunc(export, func(r rune) bool {
		if r == quote {
			quote = 0
		} else if quote == 0 && (r == '"' || r == '\'') {
			quote = r
		}
		return r == ',' && quote == 0
	})
	env := environment{Variables: map[string]string{}, Whole: export == "" || slices.ContainsFunc(items, func(item string) bool { return strings.EqualFold(item, "ALL") })}
	if env.Whole {
		env.Variables = maps.Clone(current)
	}
	for _, item := range items {
		name, value, isSet := strings.Cut(item, "=")
		if !isSet {
			value, isSet = current[name]
		}
		if isSet && name != "" {
			env.Variables[name] = value
		}
	}
	return env
}

// belongsToSandbox reports whether a value is the address of a proxy or a key broker, or a broker's token.
func belongsToSandbox(value string) bool {
	return strings.HasPrefix(value, "http://127.0.0.1:") || strings.HasPrefix(value, "agent-container-")
}

// in returns the job's variables, given those of its new sandbox. Whatever held an address or a token of the old one gets the new one's.
func (e environment) in(sandbox map[string]string) map[string]string {
	variables := map[string]string{}
	var stale []string
	for name, fresh := range sandbox {
		if belongsToSandbox(fresh) && belongsToSandbox(e.Variables[name]) {
			stale = append(stale, name)
		}
		if !e.Whole || slurm.DescribesJob(name) { // such as its choice of GPUs
			variables[name] = fresh
		}
	}
	slices.SortFunc(stale, func(a, b string) int { return len(e.Variables[b]) - len(e.Variables[a]) }) // one may start with another
	var renewals []string
	for _, name := range stale {
		renewals = append(renewals, e.Variables[name], sandbox[name])
	}
	renew := strings.NewReplacer(renewals...)
	for name, value := range e.Variables {
		if !slurm.DescribesJob(name+"=") && name != "SSH_AUTH_SOCK" {
			variables[name] = renew.Replace(value)
		}
	}
	// The node's GPU drivers are in a directory that the submitter did not have.
	const libraries = "LD_LIBRARY_PATH"
	for _, dir := range filepath.SplitList(sandbox[libraries]) {
		if !slices.Contains(filepath.SplitList(variables[libraries]), dir) {
			variables[libraries] = strings.TrimPrefix(variables[libraries]+":"+dir, ":")
		}
	}
	return variables
}
