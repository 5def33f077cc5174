package slurm

import (
	"bufio"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// Ending is why Slurm ended a job, in words for the user.
type Ending string

// The endings that are Slurm's doing.
const (
	TimeLimit   Ending = "Slurm's time limit ended it; resume with a longer --slurm-arg=--time=..."
	OutOfMemory Ending = "it ran out of memory; resume with a larger --slurm-arg=--mem=..."
	Preempted   Ending = "Slurm preempted it"
	Requeued    Ending = "Slurm requeued it"
	NodeFailed  Ending = "its node failed"
	Cancelled   Ending = "its Slurm job was cancelled"
)

var (
	byAccountingState = map[string]Ending{
		"TIMEOUT": TimeLimit, "DEADLINE": TimeLimit, "OUT_OF_MEMORY": OutOfMemory, "PREEMPTED": Preempted,
		"REQUEUED": Requeued, "NODE_FAIL": NodeFailed, "BOOT_FAIL": NodeFailed, "CANCELLED": Cancelled,
	}
	byLogWords = map[string]Ending{
		"DUE TO TIME LIMIT": TimeLimit, "DUE TO PREEMPTION": Preempted, "DUE TO JOB REQUEUE": Requeued, "DUE TO NODE FAILURE": NodeFailed,
		"exceeded memory limit": OutOfMemory, "oom-kill": OutOfMemory, "oom_kill": OutOfMemory,
	}
)

// Endings says why jobs ended, by the id that each knew itself by. It leaves out those that ended by themselves.
// Accounting is asked once. The logs in logDir serve where there is none, it does not answer, or it knows less.
func (c Client) Endings(ctx context.Context, ids []string, arrays []Job, logDir string) map[string]Ending {
	endings := map[string]Ending{}
	logs, _ := fs.Glob(os.DirFS(logDir), "slurm-*.out") // also of an array whose submitter was killed before it heard the id
	for _, log := range logs {
		readEndings(filepath.Join(logDir, log), endings)
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	listing, _ := c.output(ctx, "", append([]string{"sacct", "--noheader", "--parsable2", "--format=JobIDRaw,State", "--jobs=" + strings.Join(ids, ",")}, onClusters(arrays)...)...)
	for line := range strings.Lines(listing) {
		step, state, _ := strings.Cut(strings.TrimSpace(line), "|")
		id, _, isStep := strings.Cut(step, ".")
		state, _, _ = strings.Cut(state, " ") // as in "CANCELLED by 1000"
		// A step says "cancelled" whatever ended its job, but may alone know of memory.
		if ending := byAccountingState[state]; ending == OutOfMemory || ending != "" && !isStep && (ending != Cancelled || endings[id] == "") {
			endings[id] = ending
		}
	}
	return endings
}

func readEndings(log string, endings map[string]Ending) {
	file, err := os.Open(log)
	if err != nil {
		return
	}
	defer file.Close()
	job := regexp.MustCompile(`error: .*(?:\*\*\* JOB |StepId=)(\d+)`)
	for lines := bufio.NewScanner(file); lines.Scan(); {
		match := job.FindStringSubmatch(lines.Text())
		if match == nil {
			continue
		}
		if strings.Contains(lines.Text(), " CANCELLED AT ") && endings[match[1]] != OutOfMemory {
			endings[match[1]] = Cancelled
		}
		for words, ending := range byLogWords {
			if strings.Contains(lines.Text(), words) {
				endings[match[1]] = ending
			}
		}
	}
}
