package plan

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/host"
)

// alwaysPassed are the host variables that get in unlisted.
var alwaysPassed = []string{
	"TERM", "COLORTERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "NO_COLOR", "TZ", "LANGUAGE", "AWS_PROFILE", "AWS_REGION",
	// How much of the machine is this run's. Slurm's variables about nodes and tasks stay out, or MPI would try to start its ranks with srun.
	"SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID", "SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE",
	"SLURM_MEM_PER_CPU", "SLURM_MEM_PER_NODE", "SLURM_GPUS_ON_NODE", "SLURM_JOB_END_TIME",
	"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS", "JULIA_NUM_THREADS",
}

// windowedEditors cannot open inside, even where the image has them.
var windowedEditors = []string{"code", "code-insiders", "codium", "cursor", "subl", "zed", "gedit", "kate", "gvim", "emacsclient"}

// planVariables sets the variables that every run has, and then the listed ones.
func planVariables(facts host.Facts, home string, listed map[string]string) (out additions) {
	for _, name := range alwaysPassed {
		if value, set := facts.Env[name]; set {
			out.set(name, literal(value))
		}
	}
	for _, name := range []string{"EDITOR", "VISUAL"} { // the guest replaces one that the image lacks
		switch words := strings.Fields(facts.Env[name]); {
		case len(words) == 0:
		case slices.Contains(windowedEditors, filepath.Base(words[0])):
			out.set(name, literal("nano"))
		default:
			out.set(name, literal(facts.Env[name]))
		}
	}
	out.set("HOME", literal(home))
	out.set("USER", literal(facts.User.Name))
	out.set("LOGNAME", literal(facts.User.Name))
	for name, value := range listed {
		out.set(name, literal(value))
	}
	return out
}

// locale lists the host's locale variables.
func locale(env map[string]string) []string {
	variables := []string{"LANG=" + cmp.Or(env["LANG"], "C.UTF-8")}
	for _, category := range []string{"ALL", "CTYPE", "COLLATE", "MESSAGES", "MONETARY", "NUMERIC", "TIME"} {
		if value := env["LC_"+category]; value != "" {
			variables = append(variables, "LC_"+category+"="+value)
		}
	}
	return variables
}

// listedVariables returns the values that env_files and env_vars give.
func listedVariables(request Request) (map[string]string, error) {
	var given []string
	for _, path := range request.Config.EnvFiles {
		if request.Unapproved {
			continue
		}
		lines, err := config.ReadEnvFile(path)
		if err != nil {
			return nil, err
		}
		given = append(given, lines...)
	}
	listed := map[string]string{}
	for _, variable := range append(given, request.Config.EnvVars...) {
		name, value, hasValue := strings.Cut(variable, "=")
		if !hasValue {
			value, hasValue = request.Host.Env[name]
		}
		if hasValue {
			listed[name] = value
		}
	}
	return listed, nil
}

// secrets picks the listed values and the agent's keys. A shorter value, such as 1 or true, would also match ordinary text.
func secrets(request Request, listed map[string]string) map[string]string {
	const shortest = 8
	values := map[string]string{}
	if request.Agent != nil {
		for _, key := range request.Agent.Keys {
			values[key.Name] = strings.TrimSpace(request.Host.Env[key.Name])
		}
	}
	maps.Copy(values, listed)
	maps.DeleteFunc(values, func(_, value string) bool { return len(value) < shortest })
	return values
}
