package slurm

import (
	"slices"
	"strings"
)

// jobOnly are the options that srun ignores in a step, since only a new job can honour them.
var jobOnly = []string{
	"-A", "--account", "-b", "--begin", "-M", "--clusters", "--comment", "--deadline", "-d", "--dependency", "-H", "--hold",
	"-L", "--licenses", "--mail-type", "--mail-user", "--mincpus", "--nice", "-p", "--partition", "--prefer", "--priority",
	"-q", "--qos", "--reservation", "--time-min", "--tmp", "--wckey",
}

// option returns the value of the last of args that has one of the names.
func option(args []string, names ...string) (value string, given bool) {
	for i, arg := range args {
		name, attached, hasValue := strings.Cut(arg, "=")
		if len(arg) > 2 && arg[0] == '-' && arg[1] != '-' {
			name, attached, hasValue = arg[:2], arg[2:], true
		}
		// Slurm takes any start of a long option that is unique, and --time is an option of its own.
		if !slices.ContainsFunc(names, func(known string) bool {
			return known == name || len(name) > 4 && name != "--time" && strings.HasPrefix(known, name)
		}) {
			continue
		}
		if value, given = attached, true; !hasValue && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value, given
}

// asksForOwnJob reports whether options want more than a step of the allocation that we may be in.
func asksForOwnJob(args []string) bool {
	_, namesJob := option(args, "--jobid")
	_, needsJob := option(args, jobOnly...)
	return needsJob && !namesJob
}

// allocationVariables start the names that describe the job we are in. Slurm's commands read many of them as options.
var allocationVariables = []string{
	"SLURM_JOB", "SLURM_STEP", "SLURM_ARRAY_", "SLURM_HET_", "SLURM_NNODES", "SLURM_NODE", "SLURM_NPROCS", "SLURM_NTASKS", "SLURM_TASK",
	"SLURM_CPU", "SLURM_MEM_", "SLURM_GPU", "SLURM_TRES_", "SLURM_THREADS_", "SLURM_DISTRIBUTION", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS",
	"SLURM_SRUN_", "SLURM_PTY_", "SLURM_LAUNCH_", "SLURM_EXPORT_ENV", "SLURM_RESTART_COUNT", "SLURMD_", "SRUN_CPUS_PER_TASK",
	"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL",
}

// outsideAllocation returns the environment that a login node would have, so that a new job inherits nothing of this one.
func outsideAllocation(env []string) []string {
	if !slices.ContainsFunc(env, func(variable string) bool { return startsAny(variable, "SLURM_JOB_ID=", "SLURM_JOBID=") }) {
		return env
	}
	return slices.DeleteFunc(slices.Clone(env), func(variable string) bool { return startsAny(variable, allocationVariables...) })
}

func startsAny(variable string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(variable, prefix) })
}

// DescribesJob reports whether a variable says something of the job that it is set in, and so must not be handed on to another.
func DescribesJob(variable string) bool { return startsAny(variable, allocationVariables...) }

// JobVariables picks Slurm's description of the job that we are in. None of it leads to the scheduler, as SLURM_CONF and SLURM_JWT do.
func JobVariables(env map[string]string) (variables []string) {
	for name, value := range env {
		if strings.HasPrefix(name, "SLURM") && name != "SLURM_EXPORT_ENV" && DescribesJob(name) ||
			startsAny(name, "SLURM_CLUSTER_NAME", "SLURM_SUBMIT_HOST", "SLURM_TOPOLOGY_", "SLURM_PRIO_PROCESS") {
			variables = append(variables, name+"="+value)
		}
	}
	return variables
}
