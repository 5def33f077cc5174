package main

import (
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/runs"
)

type psCmd struct {
	All bool `short:"a" help:"List the runs of every project."`
}

func (c *psCmd) Run(a *app) error {
	const recent = 20
	approved, err := a.approvedSettings()
	if err != nil {
		return err
	}
	project := projectOf(approved.Config())
	states, ended := []runs.State{}, 0
	for _, run := range a.storedRuns(approved.Config()) {
		if !c.All && !project.Has(run.State) {
			continue
		}
		state := run.Current()
		if state.HasEnded() {
			ended++
		}
		if a.JSON || !state.HasEnded() || ended <= recent {
			states = append(states, state)
		}
	}
	if a.JSON {
		return console.JSON(a.console.Out, states)
	}
	err = runs.WriteTable(a.console.Out, states, c.All)
	if ended > recent {
		a.console.Say("%d older run(s) are not shown; --json lists them all", ended-recent)
	}
	return err
}

// storedRuns lists every run, newest first, and names the records that cannot be read.
func (a *app) storedRuns(cfg *config.Config) []*runs.Run {
	all, damaged := runs.In(cfg.DataDir).List()
	for _, record := range damaged {
		a.console.Say("%v", record)
	}
	return all
}
