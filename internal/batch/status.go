package batch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/slurm"
)

// Status returns every task's result. It asks Slurm at most once.
func (b *Batch) Status(ctx context.Context) ([]Result, error) {
	// First, so that a task that ends in between is not taken for killed.
	live, err := b.liveTasks(ctx)
	if err != nil {
		return nil, err
	}
	results := make([]Result, len(b.Tasks))
	for i, task := range b.Tasks {
		result := Result{Format: format, Name: task.Name, Agent: task.Agent, State: Pending}
		if err := readJSON(b.File(i, "json"), &result); err != nil && !errors.Is(err, fs.ErrNotExist) {
			result.State, result.Error = Failed, err.Error()
		}
		if !live[i] && result.State == Running {
			result.State = Killed
		} else if !live[i] && result.State == Pending {
			result.State = NotRun
		}
		results[i] = result
	}
	return results, nil
}

// liveTasks returns the tasks that some process or job still answers for.
func (b *Batch) liveTasks(ctx context.Context) (map[int]bool, error) {
	a, err := b.attempt()
	if err != nil {
		return nil, err
	}
	live := map[int]bool{}
	// An owner on another node cannot be asked, so it counts as alive until some time after a cancel.
	info, err := os.Stat(b.attemptPath())
	givenUp := a.Cancelled && err == nil && time.Since(info.ModTime()) > 2*time.Minute
	if a.Owner != "" && host.Process(a.Owner).Liveness() != host.Dead && !givenUp {
		for _, index := range a.Tasks {
			live[index] = true
		}
		return live, nil
	}
	if !a.Slurm {
		return live, nil
	}
	elements, err := slurm.Live(ctx, b.jobName(), a.jobs())
	for _, job := range a.Arrays {
		for i := range job.Size {
			live[a.Tasks[job.Offset+i]] = elements[job.ID+"_"+strconv.Itoa(i)]
		}
	}
	return live, err
}

// Live reports whether any task is waiting or running.
func Live(results []Result) bool {
	return slices.ContainsFunc(results, func(r Result) bool { return r.State == Pending || r.State == Running })
}

func (r Result) summary(err error) string {
	text := fmt.Sprintf("%s in %.0f s, %d file(s) changed", r.State, r.Seconds, r.FilesChanged)
	if err != nil {
		return text + ": " + err.Error()
	}
	return strings.TrimSuffix(text+": "+r.note(), ": ")
}

func (r Result) note() string {
	const width = 100
	line, _, _ := strings.Cut(r.Error, "\n")
	if r.Applied {
		return "applied"
	}
	return fmt.Sprintf("%.*s", width, line)
}

// WriteStatus prints the chosen tasks as a table, or as JSON with the paths of their files.
func (b *Batch) WriteStatus(out io.Writer, results []Result, indexes []int, asJSON bool) error {
	type located struct {
		Result
		Log   string `json:"log"`
		Patch string `json:"patch"`
	}
	var tasks []located
	rows := [][]string{{"TASK", "AGENT", "STATE", "TIME", "TOKENS", "FILES", ""}}
	counts := map[State]int{}
	for _, i := range indexes {
		r := results[i]
		tasks = append(tasks, located{r, b.File(i, "log"), b.File(i, "patch")})
		row := []string{r.Name, r.Agent, string(r.State), "-", "-", "-", r.note()}
		if r.ExitCode != nil {
			row[3], row[4], row[5] = (time.Duration(r.Seconds) * time.Second).String(), fmt.Sprint(r.InputTokens+r.OutputTokens), fmt.Sprint(r.FilesChanged)
		}
		rows = append(rows, row)
		counts[r.State]++
	}
	if asJSON {
		return console.JSON(out, map[string]any{"id": b.ID, "workspace": b.Workspace, "tasks": tasks})
	}
	var totals []string
	for _, state := range []State{Done, CheckFailed, Failed, TimedOut, Killed, Running, Pending, NotRun} {
		if counts[state] > 0 {
			totals = append(totals, fmt.Sprint(counts[state], " ", state))
		}
	}
	err := console.Table(out, rows)
	fmt.Fprintf(out, "\nbatch %s: %s\n", b.ID, strings.Join(totals, ", "))
	return err
}

// WriteFiles prints the log or patch of each chosen task; on a terminal, without control characters.
func (b *Batch) WriteFiles(con console.Console, indexes []int, kind string) error {
	for _, i := range indexes {
		content, err := os.ReadFile(b.File(i, kind))
		if errors.Is(err, fs.ErrNotExist) {
			con.Say("%s has no %s; `agent-container batch status` shows why", console.Line(b.Tasks[i].Name), kind)
			continue
		} else if err != nil {
			return err
		}
		if len(indexes) > 1 { // git apply skips such a line
			fmt.Fprintf(con.Out, "==> %s <==\n", console.Line(b.Tasks[i].Name))
		}
		if console.IsTerminal(con.Out) {
			content = []byte(console.Text(string(content)))
		}
		if _, err := con.Out.Write(content); err != nil {
			return err
		}
	}
	return nil
}
