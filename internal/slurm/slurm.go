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
	"strconv"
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
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	cmd := c.Programs.Command(ctx, argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(input)
	// SQUEUE_STATES and the like would hide jobs from us.
	cmd.Env = slices.DeleteFunc(outsideAllocation(cmd.Env), func(variable string) bool {
		return strings.HasPrefix(variable, "SQUEUE_") || strings.HasPrefix(variable, "SCANCEL_")
	})
	out, err := cmd.Output()
	return strings.TrimSpace(string(out)), explain(argv[0], err)
}

// MaxArraySize is the most elements that the site allows in one array.
func (c Client) MaxArraySize(ctx context.Context) (int, error) {
	config, err := c.output(ctx, "", "scontrol", "show", "config")
	if err != nil {
		return 0, err
	}
	limit := 0
	for _, match := range regexp.MustCompile(`(?i)(?:MaxArraySize\s*= |max_array_tasks=)(\d+)`).FindAllStringSubmatch(config, -1) {
		if size, _ := strconv.Atoi(match[1]); limit == 0 || size < limit {
			limit = size
		}
	}
	if limit == 0 {
		return 0, errors.New("this cluster allows no job arrays; run the batch with --jobs inside one job")
	}
	return limit, nil
}

// Array is a job array to submit.
type Array struct {
	Name     string
	Size     int
	Parallel int    // 0 leaves it to Slurm
	LogDir   string // also the working directory
	After    string // a job to wait for
	UserArgs []string
	// Program gets the element's index as its last argument.
	Program []string
}

// Command is the sbatch command, which reads the script from standard input.
func (a Array) Command() []string {
	indexes := fmt.Sprintf("--array=0-%d", a.Size-1)
	if a.Parallel > 0 {
		indexes += "%" + strconv.Itoa(a.Parallel)
	}
	if a.After != "" {
		a.UserArgs = append(slices.Clip(a.UserArgs), "--dependency=afterany:"+a.After)
	}
	// Ours come last: Slurm follows links when it opens a log, so logs must stay out of the agent's reach.
	return slices.Concat([]string{"sbatch"}, jobOptions, a.UserArgs, []string{
		"--parsable", "--job-name=" + a.Name, indexes, "--chdir=" + a.LogDir,
		"--output=slurm-%A.out", "--error=slurm-%A.out", "--open-mode=append",
	})
}

// Job is a submitted array. Cluster is set if it was sent to one by name, as with --clusters.
type Job struct {
	ID      string `json:"job"`
	Cluster string `json:"cluster,omitempty"`
}

// Submit queues the array. The script holds no text of the user's but paths.
func (c Client) Submit(ctx context.Context, a Array) (job Job, err error) {
	answer, err := c.output(ctx, "#!/bin/sh\nexec "+console.QuoteSh(a.Program...)+` "$SLURM_ARRAY_TASK_ID"`+"\n", a.Command()...)
	if err != nil {
		return job, fmt.Errorf("%w\ncheck slurm_args against your site's partitions and limits", err)
	}
	job.ID, job.Cluster, _ = strings.Cut(answer[strings.LastIndex(answer, "\n")+1:], ";")
	return job, nil
}

// selecting is the options that pick the user's jobs of that name, on whichever clusters took them.
func selecting(name string, jobs []Job) []string {
	options := []string{"--name=" + name, "--user=" + strconv.Itoa(os.Getuid())}
	var clusters []string
	for _, job := range jobs {
		if job.Cluster != "" && !slices.Contains(clusters, job.Cluster) {
			clusters = append(clusters, job.Cluster)
		}
	}
	if clusters != nil {
		options = append(options, "--clusters="+strings.Join(clusters, ","))
	}
	return options
}

// Live returns which elements of the named arrays are queued or running, as JOB_INDEX.
func (c Client) Live(ctx context.Context, name string, jobs []Job) (map[string]bool, error) {
	listing, err := c.output(ctx, "", append([]string{"squeue", "--noheader", "--array", "--all", "--format=%F_%K"}, selecting(name, jobs)...)...)
	live := map[string]bool{}
	for element := range strings.FieldsSeq(listing) {
		live[element] = true
	}
	return live, err
}

// Cancel ends the named arrays.
func (c Client) Cancel(ctx context.Context, name string, jobs []Job) error {
	_, err := c.output(ctx, "", append([]string{"scancel"}, selecting(name, jobs)...)...)
	return err
}

// Ping returns what the controller says of itself.
func (c Client) Ping(ctx context.Context) (string, error) {
	return c.output(ctx, "", "scontrol", "ping")
}
