// Package doctor tries each thing that a run needs, and says how to fix what fails.
package doctor

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/vendors"
)

// Status is the outcome of a check.
type Status string

// Only Fail means that a run with these settings would not work.
const (
	OK   Status = "ok"
	Warn Status = "warn"
	Fail Status = "fail"
	Skip Status = "skip"
)

// Check is one finding.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

// Report is every finding.
type Report []Check

type doctor struct {
	approved *approval.Approved
	config   *config.Config
	host     host.Facts
	console  console.Console
	agent    *vendors.Agent
	endpoint string
	report   Report
}

func (d *doctor) add(name string, status Status, detail, fix string) {
	if status == OK {
		fix = ""
	}
	d.report = append(d.report, Check{Name: name, Status: status, Detail: detail, Fix: fix})
}

// addError splits an error, which by convention ends in the next step.
func (d *doctor) addError(name string, status Status, err error) {
	text := strings.TrimSuffix(err.Error(), "`agent-container doctor` checks the usual causes")
	text = strings.TrimRight(text, "; \n")
	cut := strings.LastIndexAny(text, ";\n")
	if cut < 0 {
		d.add(name, status, text, "see the other checks")
		return
	}
	d.add(name, status, strings.TrimSpace(text[:cut]), strings.TrimSpace(text[cut+1:]))
}

// Subject is what to examine. Plan is one for the agent with no project, and is nil if that cannot be planned.
type Subject struct {
	Approved *approval.Approved
	Agent    *vendors.Agent
	Plan     *plan.Plan
}

func (s Subject) endpoint() string {
	if s.Plan == nil {
		return ""
	}
	return s.Plan.Endpoint
}

func newDoctor(s Subject, con console.Console) *doctor {
	return &doctor{approved: s.Approved, config: s.Approved.Config(), host: s.Approved.Host(), console: con, agent: s.Agent, endpoint: s.endpoint()}
}

// Examine runs the checks for approved settings. It fetches nothing.
func Examine(ctx context.Context, subject Subject, con console.Console) Report {
	d := newDoctor(subject, con)
	d.machine(ctx)
	if subject.Plan != nil && subject.Plan.Stop != nil {
		d.addError("provider", Fail, subject.Plan.Stop)
	}
	d.login(subject.Plan)
	d.slurm(ctx)
	return d.report
}

// machine checks what differs from node to node.
func (d *doctor) machine(ctx context.Context) {
	works := d.engines(ctx)
	d.kernel(ctx)
	d.storage()
	if works {
		d.sandbox(ctx)
		d.fence(ctx)
	}
	d.network(ctx)
}

// Healthy reports whether no check failed.
func (r Report) Healthy() bool {
	return !slices.ContainsFunc(r, func(c Check) bool { return c.Status == Fail })
}

// Write prints the report.
func (r Report) Write(out io.Writer, asJSON bool) error {
	if asJSON {
		return console.JSON(out, map[string]any{"healthy": r.Healthy(), "checks": r})
	}
	styles := map[Status]console.Style{OK: console.Dim, Skip: console.Dim, Warn: console.Bold, Fail: console.Red}
	for _, check := range r {
		text := check.Detail
		if check.Fix != "" {
			text += "\nfix: " + check.Fix
		}
		text = strings.ReplaceAll(console.Text(text), "\n", "\n"+strings.Repeat(" ", 25))
		if _, err := fmt.Fprintf(out, "%s  %-18s %s\n", console.Paint(out, styles[check.Status], fmt.Sprintf("%-4s", check.Status)), check.Name, text); err != nil {
			return err
		}
	}
	return nil
}
