package main

type trustCmd struct {
	Words []string `arg:"" optional:"" name:"agent-workspace" sep:"none" help:"[AGENT] [WORKSPACE], as for a run."`
}

func (c *trustCmd) Run(a *app) error {
	if _, err := a.takeAgentAndWorkspace(c.Words); err != nil {
		return err
	}
	l, err := a.launcher()
	if err != nil {
		return err
	}
	agent, err := a.agent(l)
	if err != nil {
		return err
	}
	return l.Trust(a.ctx, agent)
}
