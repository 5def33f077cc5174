package plan

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/wire"
)

// planJobs puts Slurm's commands inside. Each is a file that names the guest as its interpreter.
func planJobs(request Request) (out additions) {
	cfg := request.Config
	script := "#!" + backend.GuestPath + " " + wire.SlurmFlag + "\n"
	refuse := func(why string) string {
		return "#!/bin/sh\necho \"${0##*/}: error: " + why + "\" >&2\nexit 1\n"
	}
	switch {
	case request.Task.HomeOnly:
		return out
	case !config.On(cfg.Sbatch) && !hasSlurm(request.Host.Env): // programs that look for srun should go on running locally
		return out
	case !config.On(cfg.Sbatch):
		script = refuse("Slurm is switched off in this sandbox; the user can switch it on with --sbatch")
	case request.Copy.Dir != "":
		script = refuse("a run on a copy cannot submit jobs, since other nodes do not see the copy; the user can run it with --sbatch and without --copy or batch")
		out.note("--sbatch does not apply to a run on a copy, which other nodes do not see")
		out.tellAgent("You cannot submit Slurm jobs, since you work on a copy.")
	default:
		out.listeners = []Listener{{Service: wire.SlurmService}}
		limits := fmt.Sprintf("at most %s jobs, %s CPU hours and %s GPU hours, in %s", cfg.MaxJobs, cfg.MaxCPUHours, cfg.MaxGPUHours,
			cmp.Or(strings.Join(cfg.Partitions, " or "), "the default partition"))
		out.detail("jobs", limits)
		out.tellAgent("You may use Slurm: sbatch, srun, squeue, sacct, scancel, sinfo and scontrol show job. A job runs on one node, in a sandbox like this one, " +
			"with its own /tmp. You have " + limits + ". Each array element counts, for the whole of its --time, so ask for little.")
	}
	for _, name := range wire.SlurmCommands {
		out.generate("bin/"+name, script)
	}
	out.searchFirst("PATH", insideFiles+"/bin")
	return out
}

func hasSlurm(env map[string]string) bool {
	return slices.ContainsFunc(filepath.SplitList(env["PATH"]), func(dir string) bool { return paths.Exists(filepath.Join(dir, "sbatch")) })
}
