// Package slurm builds and runs Slurm's own commands. It schedules nothing.
package slurm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
)

// jobOptions come before the user's, which may override them. Keys and modules travel in the environment.
var jobOptions = []string{"--nodes=1", "--ntasks=1", "--export=ALL"}

// Srun is the command that runs program once on a compute node. --wait=0 keeps a site's WaitTime from
// ending it when further tasks, which the user's options may ask for, have exited.
func Srun(userArgs []string, terminal bool, program ...string) []string {
	mode := "--unbuffered"
	if terminal {
		mode = "--pty"
	}
	return slices.Concat([]string{"srun", "--job-name=agent-container", "--chdir=/", "--quit-on-interrupt", "--wait=0", mode}, jobOptions, userArgs, program)
}

// Client runs Slurm's commands.
type Client struct{ Programs host.Programs }

// Attend runs srun on the user's streams, and returns its exit code.
func (c Client) Attend(ctx context.Context, argv []string, con console.Console) (int, error) {
	cmd := c.Programs.Command(context.WithoutCancel(ctx), argv[0], argv[1:]...)
	if asksForOwnJob(argv[1:]) {
		cmd.Env = outsideAllocation(cmd.Env)
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = con.In, con.Out, con.Err
	endWithParent(cmd)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGINT)
	defer signal.Stop(signals)
	if err := cmd.Start(); err != nil {
		return 0, explain(argv[0], err)
	}
	go func() { _ = cmd.Process.Signal(<-signals) }()
	err := cmd.Wait()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
			return 128 + int(status.Signal()), nil
		}
		return exit.ExitCode(), nil
	}
	return 0, err
}

func explain(program string, err error) error {
	if errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("%s is not on PATH; use a Slurm login node (try `module load slurm`), or drop --slurm", program)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return fmt.Errorf("%s: %s", program, strings.TrimSpace(string(exit.Stderr)))
	}
	return err
}

func (c Client) output(ctx context.Context, input string, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	out, err := c.command(ctx, input, argv).Output()
	return strings.TrimSpace(string(out)), explain(argv[0], err)
}

const patience = 2 * time.Minute

func (c Client) command(ctx context.Context, input string, argv []string) *exec.Cmd {
	cmd := c.Programs.Command(ctx, argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(input)
	// SQUEUE_STATES and the like would hide jobs from us.
	cmd.Env = slices.DeleteFunc(outsideAllocation(cmd.Env), func(variable string) bool { return startsAny(variable, "SQUEUE_", "SCANCEL_", "SINFO_") })
	return cmd
}

// Result is what a command printed, and its exit code.
type Result struct {
	Out, Err string
	Code     int
}

// Call runs a command for an agent. Of the user's own defaults, only those apply that cannot change what a job costs.
func (c Client) Call(ctx context.Context, input string, argv ...string) (Result, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	cmd := c.command(ctx, input, argv)
	cmd.Env = append(slices.DeleteFunc(cmd.Env, func(variable string) bool {
		return startsAny(variable, "SBATCH_", "SACCT_", "SCONTROL_", "SLURM_TIME_FORMAT=", "SLURM_HOSTFILE=") &&
			!startsAny(variable, "SBATCH_ACCOUNT=", "SBATCH_QOS=", "SBATCH_RESERVATION=", "SBATCH_CONSTRAINT=", "SBATCH_WCKEY=")
	}), "SLURM_BITSTR_LEN=0") // or a long list of an array's indexes is cut short
	var out, said strings.Builder
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = "/", &out, &said, time.Second // ours may be the agent's to change
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}                          // Ctrl-C is the agent's
	err := cmd.Run()
	result := Result{Out: out.String(), Err: said.String()}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		result.Code, err = exit.ExitCode(), nil
	}
	switch {
	case errors.Is(err, exec.ErrNotFound):
		err = fmt.Errorf("%s is not on the host's PATH; the user has to start the run on a Slurm login node, perhaps after `module load slurm`", argv[0])
	case err != nil:
		err = fmt.Errorf("%s did not answer: %w", argv[0], err)
	}
	return result, err
}

// Cluster names the cluster that commands go to, without asking it. It is empty where no configuration file says.
func (c Client) Cluster() string {
	for _, path := range []string{c.Programs.Getenv("SLURM_CONF"), "/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"} {
		conf, _ := os.ReadFile(path)
		if match := regexp.MustCompile(`(?im)^\s*ClusterName\s*=\s*"?([\w.-]+)`).FindSubmatch(conf); match != nil {
			return strings.ToLower(string(match[1]))
		}
	}
	return ""
}

// Ping returns what the controller says of itself.
func (c Client) Ping(ctx context.Context) (string, error) {
	return c.output(ctx, "", "scontrol", "ping")
}
