package batch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/work"
)

func (r *Result) summary(err error) string {
	text := fmt.Sprintf("%s in %.0f s, %d file(s) changed", r.State, r.Seconds, r.FilesChanged)
	if r.IgnoredFiles > 0 {
		text += fmt.Sprintf(" and %d ignored", r.IgnoredFiles)
	}
	if err != nil {
		return text + ": " + err.Error()
	}
	return strings.TrimSuffix(text+": "+r.note(), ": ")
}

func (r *Result) note() string {
	const width = 100
	line, _, _ := strings.Cut(r.Error, "\n")
	if r.Applied && !Live([]Result{*r}) {
		return "applied"
	}
	return fmt.Sprintf("%.*s", width, line)
}

// Totals add up some tasks.
type Totals struct {
	States       map[State]int `json:"states"`
	Seconds      float64       `json:"seconds"`
	InputTokens  int64         `json:"input_tokens"`
	OutputTokens int64         `json:"output_tokens"`
	CostUSD      float64       `json:"cost_usd"`
}

func total(results []Result) Totals {
	totals := Totals{States: map[State]int{}, CostUSD: totalCost(results)}
	for _, r := range results {
		totals.States[r.State]++
		totals.Seconds += r.Seconds
		totals.InputTokens += r.InputTokens
		totals.OutputTokens += r.OutputTokens
	}
	return totals
}

func (t Totals) states() string {
	var counts []string
	for _, state := range []State{Done, CheckFailed, Failed, TimedOut, Killed, Running, Pending, NotRun} {
		if t.States[state] > 0 {
			counts = append(counts, fmt.Sprint(t.States[state], " ", state))
		}
	}
	return strings.Join(counts, ", ")
}

func dollars(cost float64) string {
	if cost == 0 {
		return "-"
	}
	return fmt.Sprintf("$%.2f", cost)
}

func duration(seconds float64) string { return (time.Duration(seconds) * time.Second).String() }

// WriteStatus prints the chosen tasks as a table, or as JSON with the paths of their files.
func (b *Batch) WriteStatus(out io.Writer, results []Result, indexes []int, asJSON bool) error {
	type located struct {
		Result
		Log   string `json:"log"`
		Patch string `json:"patch"`
	}
	var tasks []located
	var chosen []Result
	var notes []string
	rows := [][]string{{"TASK", "AGENT", "STATE", "TIME", "TOKENS", "COST", "FILES", ""}}
	for _, i := range indexes {
		r := results[i]
		tasks, chosen = append(tasks, located{r, b.File(i, "log"), b.File(i, "patch")}), append(chosen, r)
		row := []string{r.Name, strings.TrimSpace(r.Agent + " " + r.Model), string(r.State), "-", "-", dollars(r.CostUSD), "-", r.note()}
		if r.Seconds > 0 {
			row[3] = duration(r.Seconds)
		}
		if r.ExitCode != nil || r.Run != "" {
			row[4], row[6] = fmt.Sprint(r.InputTokens+r.OutputTokens), fmt.Sprint(r.FilesChanged)
		}
		rows, notes = append(rows, row), append(notes, b.notes(r)...)
	}
	totals := total(chosen)
	if asJSON {
		return console.JSON(out, map[string]any{"id": b.ID, "workspace": b.Workspace, "tasks": tasks, "totals": totals})
	}
	if err := console.Table(out, rows); err != nil {
		return err
	}
	last := fmt.Sprintf("batch %s: %s; %s, %d tokens", b.ID, totals.states(), duration(totals.Seconds), totals.InputTokens+totals.OutputTokens)
	if totals.CostUSD > 0 {
		last += ", " + dollars(totals.CostUSD)
	}
	_, err := fmt.Fprintf(out, "\n%s\n", strings.Join(append(notes, last), "\n"))
	return err
}

// notes name the work of a task that its patch does not show.
func (b *Batch) notes(r Result) (notes []string) {
	name := console.Line(r.Name)
	if r.IgnoredFiles > 0 {
		if record, err := runs.Open(b.runDir(r.Run)); err == nil && !record.Work.IgnoredApplied {
			notes = append(notes, fmt.Sprintf("%s has ignored files, which `batch apply --ignored` brings in: %s", name, record.Work.IgnoredList()))
		}
	}
	if len(r.LeftOut) > 0 {
		notes = append(notes, name+" has files that are not among its changes:"+console.Listing(r.LeftOut))
	}
	if r.Retry != nil || Live([]Result{r}) {
		return notes
	}
	for _, id := range r.Runs {
		if id == r.Run {
			continue
		}
		if record, err := runs.Open(b.runDir(id)); err == nil && record.HasUnapplied() {
			notes = append(notes, fmt.Sprintf("%s also ran as %s, whose work `agent-container diff %[2]s` shows", name, id))
		}
	}
	return notes
}

// WriteList prints one line for each batch.
func WriteList(ctx context.Context, batches []*Batch, asJSON bool, con console.Console) error {
	type listed struct {
		ID        string `json:"id"`
		Workspace string `json:"workspace"`
		Tasks     int    `json:"tasks"`
		Applied   int    `json:"applied"`
		Totals
	}
	all, rows := []listed{}, [][]string{{"BATCH", "TASKS", "APPLIED", "COST", "WORKSPACE"}}
	for _, b := range batches {
		results, err := b.Status(ctx)
		if err != nil {
			con.Say("%s: %v", b.ID, err)
			continue
		}
		entry := listed{ID: b.ID, Workspace: b.Workspace, Tasks: len(results), Totals: total(results)}
		for _, result := range results {
			if result.Applied {
				entry.Applied++
			}
		}
		all, rows = append(all, entry), append(rows, []string{b.ID, entry.states(), fmt.Sprint(entry.Applied), dollars(entry.CostUSD), b.Workspace})
	}
	if asJSON {
		return console.JSON(con.Out, all)
	}
	return console.Table(con.Out, rows)
}

// heading names a task whose text follows that of another. git apply skips such a line.
func (b *Batch) heading(out io.Writer, indexes []int, index int) {
	if len(indexes) > 1 {
		fmt.Fprintf(out, "==> %s <==\n", console.Line(b.Tasks[index].Name))
	}
}

func (b *Batch) sayMissing(con console.Console, index int, what string) {
	con.Say("%s has no %s; `agent-container batch status` shows why", console.Line(b.Tasks[index].Name), what)
}

// WriteLogs prints the log of each chosen task. To follow them, it stays with each until that task ends.
func (b *Batch) WriteLogs(ctx context.Context, indexes []int, follow bool, con console.Console) error {
	var results []Result
	var asked time.Time
	for _, i := range indexes {
		b.heading(con.Out, indexes, i)
		var seen Result
		mayGrow := func() bool {
			// Slurm is asked only now and then, or when the task's own result has changed.
			if stored := b.result(i); results == nil || stored.State != seen.State && Live(results[i:i+1]) || time.Since(asked) > 15*time.Second {
				if latest, err := b.Status(ctx); err == nil {
					results, asked, seen = latest, time.Now(), stored
				}
			}
			return results != nil && Live(results[i:i+1])
		}
		err := runs.Follow(ctx, b.File(i, "log"), console.Harmless(con.Out), func() bool { return follow && mayGrow() })
		if errors.Is(err, fs.ErrNotExist) {
			b.sayMissing(con, i, "log")
		} else if err != nil {
			return err
		}
	}
	return nil
}

// WriteDiffs prints the changes of each chosen task. For one that is running, that is its last checkpoint.
func (b *Batch) WriteDiffs(ctx context.Context, indexes []int, options work.DiffOptions, con console.Console) error {
	if slices.ContainsFunc(indexes, func(i int) bool { return b.result(i).State == Running }) {
		_, _ = b.Status(ctx) // settles those whose launcher was killed
	}
	for _, i := range indexes {
		result := b.result(i)
		if result.State == Running && len(result.Runs) > 0 && result.Run == "" {
			result.Run = result.Runs[len(result.Runs)-1]
		}
		item, found := b.item(i, result)
		if !found {
			b.sayMissing(con, i, "patch")
			continue
		}
		b.heading(con.Out, indexes, i)
		if err := item.Diff(ctx, options, b.caller.Host, b.caller.Programs, con); err != nil {
			return err
		}
	}
	return nil
}
