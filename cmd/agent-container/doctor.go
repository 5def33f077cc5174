package main

import "github.com/agent-container/agent-container/internal/doctor"

type doctorCmd struct{}

func (*doctorCmd) Run(a *app) error {
	l, err := a.admitted()
	if err != nil {
		return err
	}
	agent, err := a.agent(l)
	if err != nil {
		return err
	}
	report := doctor.Examine(a.ctx, l, agent)
	a.failUnless(report.Healthy())
	return report.Write(a.console.Out, a.JSON)
}
