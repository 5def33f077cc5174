package slurm

import (
	"context"
	"os/exec"
	"slices"
	"strings"
	"syscall"
)

// Beside prepares a program to run in a job that is under way, on one of its nodes, sharing what the job has.
func (c Client) Beside(job, node string, program ...string) *exec.Cmd {
	options := []string{"--jobid=" + job, "--nodelist=" + node, "--job-name=agent-container-connect", "--chdir=/", "--unbuffered", "--quiet"}
	cmd := c.Programs.Command(context.Background(), "srun", slices.Concat(options, jobOptions, program)...)
	// The user's defaults for srun could label or redirect the streams. Slurm before 20.11 always overlaps, and would refuse the flag.
	cmd.Env = append(slices.DeleteFunc(cmd.Env, func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		findsCluster := slices.Contains([]string{"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "SLURM_SACK_SOCKET"}, name)
		return (strings.HasPrefix(name, "SLURM_") || strings.HasPrefix(name, "SRUN_")) && !findsCluster
	}), "SLURM_OVERLAP=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C is for the caller to pass on
	return cmd
}
