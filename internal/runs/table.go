package runs

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/agent-container/agent-container/internal/console"
)

// Current is the state, with a run whose launcher is gone shown as killed.
func (r *Run) Current() State {
	state := r.State
	if !r.HasEnded() && !r.IsLive() {
		state.Status = Killed
	}
	return state
}

// Outcome is the status in a word or two, with the exit code.
func (s State) Outcome() string {
	if s.Status == Exited && s.ExitCode != nil {
		return fmt.Sprint("exit ", *s.ExitCode)
	}
	return string(s.Status)
}

// WriteTable prints runs for people.
func WriteTable(out io.Writer, states []State, withProject bool) error {
	rows := [][]string{{"RUN", "AGENT", "STATE", "STARTED", "TIME", "NODE", "PROJECT", "TASK"}}
	for _, s := range states {
		took, outcome := "-", s.Outcome()
		if s.Status == Running {
			took = span(time.Since(s.Started))
		} else if s.Status != Killed && !s.Ended.IsZero() {
			took = span(s.Ended.Sub(s.Started))
		}
		if s.HasUnapplied() {
			outcome += ", not applied"
		} else if s.HasReport {
			outcome += ", report"
		}
		rows = append(rows, []string{
			s.ID, cmp.Or(s.Agent, "-"), outcome, span(time.Since(s.Started)) + " ago", took, cmp.Or(s.Node, "-"),
			string(cmp.Or(s.Workspace, s.Cwd)), fmt.Sprintf("%.50s", cmp.Or(s.Name, s.Summary)),
		})
	}
	if project := slices.Index(rows[0], "PROJECT"); !withProject {
		for i, row := range rows {
			rows[i] = slices.Delete(row, project, project+1)
		}
	}
	return console.Table(out, rows)
}

func span(d time.Duration) string {
	switch {
	case d < 2*time.Minute:
		return fmt.Sprintf("%d s", max(0, d/time.Second))
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%d h", d/time.Hour)
	}
	return fmt.Sprintf("%d days", d/(24*time.Hour))
}
