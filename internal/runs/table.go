package runs

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/agent-container/agent-container/config"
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

// Listed is a run as ps shows it.
type Listed struct {
	State
	Listening    []uint16        `json:"listening,omitempty"`
	Published    config.PortList `json:"published,omitempty"`
	BlockedHosts []string        `json:"blocked_hosts,omitempty"`
}

// Listed adds what a live run has done so far to its current state.
func (r *Run) Listed(activity Activity) Listed {
	state := r.Current()
	state.Control, state.Usage = nil, cmp.Or(activity.Usage, state.Usage)
	return Listed{State: state, Listening: activity.Listening, Published: activity.Published, BlockedHosts: activity.BlockedHosts}
}

// ports lists each port inside, with the host's if it is published.
func (l Listed) ports() (all []string) {
	for _, port := range l.Listening {
		if !slices.ContainsFunc(l.Published, func(ports config.Ports) bool { return ports.Inside == port }) {
			all = append(all, fmt.Sprint(port))
		}
	}
	for _, ports := range l.Published {
		all = append(all, fmt.Sprintf("%d->%d", ports.Host, ports.Inside))
	}
	return all
}

func (u Usage) cost() string {
	switch tokens := u.InputTokens + u.OutputTokens; {
	case u.CostUSD > 0:
		return fmt.Sprintf("$%.2f", u.CostUSD)
	case tokens > 0:
		return fmt.Sprintf("%d tokens", tokens)
	}
	return ""
}

// WriteTable prints runs for people. It leaves out the columns that are empty.
func WriteTable(out io.Writer, listed []Listed, withProject bool) error {
	rows := [][]string{{"RUN", "NAME", "AGENT", "STATE", "STARTED", "TIME", "NODE", "JOB", "COST", "PORTS", "BLOCKED", "PROJECT", "TASK"}}
	for _, s := range listed {
		took, outcome, project := "-", s.Outcome(), ""
		if s.Status == Running {
			took = span(time.Since(s.Started))
		} else if s.Status != Killed && !s.Ended.IsZero() {
			took = span(s.Ended.Sub(s.Started))
		}
		switch {
		case s.Detached && !s.HasEnded():
			outcome += ", detached"
		case s.HasUnapplied():
			outcome += ", not applied"
		case s.HasReport:
			outcome += ", report"
		}
		if withProject {
			project = string(cmp.Or(s.Workspace, s.Cwd))
		}
		rows = append(rows, []string{
			s.ID, fmt.Sprintf("%.50s", s.Name), cmp.Or(s.Agent, "-"), outcome, span(time.Since(s.Started)) + " ago", took, cmp.Or(s.Node, "-"),
			s.Job, s.cost(), console.Few(s.ports()), console.Few(s.BlockedHosts), project, fmt.Sprintf("%.50s", s.Summary),
		})
	}
	for _, title := range []string{"NAME", "JOB", "COST", "PORTS", "BLOCKED", "PROJECT"} {
		column := slices.Index(rows[0], title)
		isUsed := slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" })
		for i, row := range rows {
			if row[column] = cmp.Or(row[column], "-"); !isUsed {
				rows[i] = slices.Delete(row, column, column+1)
			}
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
