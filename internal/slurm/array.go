package slurm

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/console"
)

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
	// Time is the limit to ask for, or 0 to leave it to UserArgs and the site.
	Time     time.Duration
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
	options := []string{"sbatch", "--requeue"} // which a preempted job needs, and one that has more to do than its time allows
	if a.Time > 0 {
		options = append(options, fmt.Sprintf("--time=%.0f", math.Ceil(a.Time.Minutes())))
	}
	// Ours come last: Slurm follows links when it opens a log, so logs must stay out of the agent's reach.
	return slices.Concat(options, jobOptions, a.UserArgs, []string{
		"--parsable", "--job-name=" + a.Name, indexes, "--chdir=" + a.LogDir,
		"--output=slurm-%A.out", "--error=slurm-%A.out", "--open-mode=append",
	})
}

// Job is a submitted array. Cluster is set if it was sent to one by name, as with --clusters.
type Job struct {
	ID      string `json:"job"`
	Cluster string `json:"cluster,omitempty"`
}

// ErrTooManyJobs means that the array would pass a limit on the user's jobs in the queue, where each element counts.
var ErrTooManyJobs = errors.New("Slurm allows you no more jobs in its queue") //nolint:staticcheck // Slurm is a name

// Submit queues the array. The script holds no text of the user's but paths.
func (c Client) Submit(ctx context.Context, a Array) (job Job, err error) {
	answer, err := c.output(ctx, "#!/bin/sh\nexec "+console.QuoteSh(a.Program...)+` "$SLURM_ARRAY_TASK_ID"`+"\n", a.Command()...)
	if err != nil && strings.Contains(err.Error(), "SubmitJob") { // MaxSubmitJobs or GrpSubmitJobs, of an account or a QOS
		return job, fmt.Errorf("%w: %w", ErrTooManyJobs, err)
	} else if err != nil {
		return job, fmt.Errorf("%w\ncheck slurm_args against your site's partitions and limits", err)
	}
	job.ID, job.Cluster, _ = strings.Cut(answer[strings.LastIndex(answer, "\n")+1:], ";")
	return job, nil
}

// Element names one element of the array, as Slurm's commands do.
func (j Job) Element(index int) string { return j.ID + "_" + strconv.Itoa(index) }

// onClusters is the option that reaches whichever clusters took the jobs, if one is needed.
func onClusters(jobs []Job) []string {
	var clusters []string
	for _, job := range jobs {
		if job.Cluster != "" && !slices.Contains(clusters, job.Cluster) {
			clusters = append(clusters, job.Cluster)
		}
	}
	if clusters == nil {
		return nil
	}
	return []string{"--clusters=" + strings.Join(clusters, ",")}
}

// selecting is the options that pick the user's jobs of that name.
func selecting(name string, jobs []Job) []string {
	return append([]string{"--name=" + name, "--user=" + strconv.Itoa(os.Getuid())}, onClusters(jobs)...)
}

// Queued is an element that Slurm has not finished with.
type Queued struct {
	Pending bool
	// Reason is Slurm's word for why it is pending, such as Priority.
	Reason string
}

// Queue returns the elements of the named arrays that are pending or running, by Job.Element.
func (c Client) Queue(ctx context.Context, name string, jobs []Job) (map[string]Queued, error) {
	listing, err := c.output(ctx, "", append([]string{"squeue", "--noheader", "--array", "--all", "--format=%F_%K|%T|%r"}, selecting(name, jobs)...)...)
	queue := map[string]Queued{}
	for line := range strings.Lines(listing) {
		if fields := strings.SplitN(strings.TrimSpace(line), "|", 3); len(fields) == 3 { // --clusters adds headings
			pending := fields[1] == "PENDING" || strings.HasPrefix(fields[1], "REQUEUE")
			queue[fields[0]] = Queued{Pending: pending, Reason: fields[2]}
		}
	}
	return queue, err
}

// Cancel ends the named arrays.
func (c Client) Cancel(ctx context.Context, name string, jobs []Job) error {
	_, err := c.output(ctx, "", append([]string{"scancel"}, selecting(name, jobs)...)...)
	return err
}
