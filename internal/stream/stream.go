// Package stream turns any agent's JSON lines into one format of events, and shows them.
package stream

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/agent-container/agent-container/vendors"
)

// maxLine bounds memory. A longer line is skipped with a warning.
const maxLine = 16 << 20

// Event is one thing that happened. docs/agents.md documents its JSON.
type Event struct {
	Type    string `json:"type"`
	Text    string `json:"text,omitempty"`
	Tool    string `json:"tool,omitempty"`
	Partial bool   `json:"partial,omitempty"`
	*Summary
}

// Summary is the last event of a run.
type Summary struct {
	ExitCode     int     `json:"exit_code"`
	Seconds      float64 `json:"seconds"`
	InputTokens  int64   `json:"input_tokens,omitempty"`
	OutputTokens int64   `json:"output_tokens,omitempty"`
	CostUSD      float64 `json:"cost_usd,omitempty"`
	Error        string  `json:"error,omitempty"`
}

// Decoder is the writer for an agent's standard output.
type Decoder struct {
	rules    []vendors.Event
	render   []Renderer
	failed   error
	started  time.Time
	line     []byte
	skipping bool
	summary  Summary
}

// Renderer shows one event.
type Renderer func(Event) error

// NewDecoder passes each event to every renderer.
func NewDecoder(rules []vendors.Event, render ...Renderer) *Decoder {
	return &Decoder{rules: rules, render: render, started: time.Now()}
}

func (d *Decoder) emit(event Event) {
	for _, render := range d.render {
		d.failed = cmp.Or(d.failed, render(event))
	}
}

// Err is the first failure to show an event.
func (d *Decoder) Err() error { return d.failed }

func (d *Decoder) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		if !d.skipping && len(d.line)+len(piece) > maxLine {
			d.skipping, d.line = true, nil
			d.emit(Event{Type: "warning", Text: "skipped a line of output over 16 MiB"})
		}
		if !d.skipping {
			d.line = append(d.line, piece...)
		}
		if piece[len(piece)-1] == '\n' {
			d.endLine()
		}
	}
	return len(data), d.failed
}

// Finish emits the summary. A failure in the stream makes its exit code non-zero.
func (d *Decoder) Finish(exitCode int) Summary {
	d.endLine()
	if exitCode == 0 && d.summary.Error != "" {
		exitCode = 1
	}
	d.summary.ExitCode, d.summary.Seconds = exitCode, time.Since(d.started).Round(time.Millisecond).Seconds()
	d.emit(Event{Type: "end", Summary: &d.summary})
	return d.summary
}

func (d *Decoder) endLine() {
	line := strings.TrimSpace(string(d.line))
	d.line, d.skipping = d.line[:0], false
	if line == "" {
		return
	}
	if line[0] != '{' {
		d.emit(Event{Type: "log", Text: line})
		return
	}
	value := gjson.Parse(line)
	for _, rule := range d.rules {
		if !holds(rule.When, value) {
			continue
		}
		items := []gjson.Result{value}
		if rule.Each != "" {
			items = value.Get(rule.Each).Array()
		}
		for _, item := range items {
			if holds(rule.Where, item) {
				d.apply(rule, item)
			}
		}
	}
}

// holds checks each path against its value; "!value" means any other.
func holds(conditions map[string]string, value gjson.Result) bool {
	for path, wanted := range conditions {
		wanted, negated := strings.CutPrefix(wanted, "!")
		if (value.Get(path).String() == wanted) == negated {
			return false
		}
	}
	return true
}

func (d *Decoder) apply(rule vendors.Event, item gjson.Result) {
	sum := func(paths []string) (total float64) {
		for _, path := range paths {
			if value := item.Get(path).Float(); value > 0 && value < 1e12 { // NaN or infinity could not be encoded
				total += value
			}
		}
		return total
	}
	d.summary.InputTokens += int64(sum(rule.InputTokens))
	d.summary.OutputTokens += int64(sum(rule.OutputTokens))
	d.summary.CostUSD += sum(rule.Cost)
	if rule.Type == "usage" {
		return
	}
	event := Event{Type: rule.Type, Partial: rule.Partial}
	if rule.Tool != "" {
		event.Tool = item.Get(rule.Tool).String()
	}
	if i := slices.IndexFunc(rule.Text, func(path string) bool { return item.Get(path).String() != "" }); i >= 0 {
		event.Text = item.Get(rule.Text[i]).String()
	}
	if rule.Type == "error" && d.summary.Error == "" {
		d.summary.Error = strings.TrimSuffix("the agent failed: "+clip(event.Text, 2000), ": ")
	}
	d.emit(event)
}

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// IsAccountProblem reports whether an error would also fail every other task: a bad key or login, or a spent limit.
func IsAccountProblem(text string) bool {
	return regexp.MustCompile(`(?i)\b(401|402|429)\b|unauthori[sz]ed|authenticat|api.key|not logged in|/login|` +
		`(usage|rate|session|weekly).limit|hit your limit|quota|credit balance|token (has )?expired`).MatchString(text)
}
