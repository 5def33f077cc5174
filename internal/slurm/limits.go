package slurm

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

const unlimited = time.Duration(math.MaxInt64)

// parseTime reads [[DAYS-]HOURS:]MINUTES:SECONDS, as squeue and sinfo print it. Anything else is no limit.
func parseTime(text string) time.Duration {
	parts := strings.FieldsFunc(text, func(r rune) bool { return r == '-' || r == ':' })
	units := []time.Duration{time.Second, time.Minute, time.Hour, 24 * time.Hour}
	if len(parts) < 2 || len(parts) > len(units) {
		return unlimited
	}
	var total time.Duration
	for i, part := range parts {
		count, _ := strconv.Atoi(part)
		total += time.Duration(count) * units[len(parts)-1-i]
	}
	return total
}

// TimeFor is the limit to ask for so that a job gets the time it needs, or as much as its partition allows. With
// orDefault, it also gets no less than usual. It is 0 if there is nothing to ask, or the user has chosen a limit.
func (c Client) TimeFor(ctx context.Context, needed time.Duration, orDefault bool, userArgs []string) time.Duration {
	if _, chosen := option(userArgs, "-t", "--time"); chosen || needed == 0 || c.Programs.Getenv("SBATCH_TIMELIMIT") != "" {
		return 0
	}
	given, _ := option(userArgs, "-p", "--partition")
	partitions, most := cmp.Or(given, c.Programs.Getenv("SBATCH_PARTITION")), unlimited
	listing, _ := c.output(ctx, "", "sinfo", "--noheader", "--all", "--format=%P %l %L") // without it, sbatch is the judge
	for line := range strings.Lines(listing) {
		var name, limit, usual string
		_, _ = fmt.Sscan(line, &name, &limit, &usual)
		name, isDefault := strings.CutSuffix(name, "*")
		if partitions == "" && isDefault || slices.Contains(strings.Split(partitions, ","), name) {
			most = min(most, parseTime(limit))
			if orDefault {
				needed = max(needed, parseTime(usual))
			}
		}
	}
	if needed = min(needed, most); needed == unlimited {
		return 0
	}
	return needed
}

// HasTimeFor reports whether a running element can take on work that needs so long. If that is not known,
// it must have nearly all the time of a new job. Where Slurm cannot be asked, the answer is yes.
func (c Client) HasTimeFor(ctx context.Context, element string, needed time.Duration) bool {
	answer, _ := c.output(ctx, "", "squeue", "--noheader", "--jobs="+element, "--format=%L %l")
	leftText, limitText, _ := strings.Cut(answer, " ")
	if leftText == "INVALID" { // past its limit, as OverTimeLimit allows
		return false
	}
	left, limit := parseTime(leftText), parseTime(limitText)
	return left >= limit/10*9 || needed > 0 && left >= needed
}

// Requeue gives an element a new turn, with a whole time limit. Unlike a new job, that needs no free place in the queue.
func (c Client) Requeue(ctx context.Context, element string) error {
	_, err := c.output(ctx, "", "scontrol", "requeue", element)
	return err
}
