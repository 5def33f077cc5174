package main

import "github.com/agent-container/agent-container/internal/doctor"

type doctorCmd struct{}

func (*doctorCmd) Run(a *app) error {
	approved, err := a.approvedSettings()
	if err != nil {
		return err
	}
	agent, err := a.agent(approved.Config())
	if err != nil {
		return err
	}
	report := doctor.Examine(a.ctx, approved, agent, a.console)
	a.failUnless(report.Healthy())
	return report.Write(a.console.Out, a.JSON)
}
