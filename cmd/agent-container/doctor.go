package main

import (
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/doctor"
	"github.com/agent-container/agent-container/internal/plan"
)

type doctorCmd struct{}

func (*doctorCmd) Run(a *app) error {
	approved, err := a.approvedSettings()
	if err != nil {
		return err
	}
	request, err := a.agentRequest(plan.Task{HomeOnly: true})
	if err != nil {
		return err
	}
	subject := doctor.Subject{Approved: approved, Agent: request.Agent}
	if review, err := approval.Inspect(request); err == nil { // if not, a check says why
		subject.Plan = review.Plan
	}
	report := doctor.Examine(a.ctx, subject, a.console)
	if a.Slurm {
		report = append(report, doctor.ExamineNode(a.ctx, subject, a.catalog, a.console)...)
	}
	a.failUnless(report.Healthy())
	return report.Write(a.console.Out, a.JSON)
}

// doctorNodeCmd is what doctor --slurm runs on the compute node.
type doctorNodeCmd struct {
	File string `arg:""`
}

func (c *doctorNodeCmd) Run(a *app) error {
	return doctor.AnswerFromNode(a.ctx, c.File, a.host, a.console)
}
