package main

import (
	"cmp"
	"fmt"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/engine"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/work"
	"github.com/agent-container/agent-container/vendors"
)

// loadConfig layers the flags over the variables and files.
func (a *app) loadConfig() (*config.Config, error) {
	var engineArgs []string
	for _, path := range a.EngineArgsFiles {
		args, err := config.ReadArgsFile(path)
		if err != nil {
			return nil, fmt.Errorf("--engine-args-file: %w", err)
		}
		engineArgs = append(engineArgs, args...)
	}
	cfg, err := config.Load(a.dirs, engine.WithRawArgs(a.Settings, append(engineArgs, a.EngineArgs...)), a.Config, a.catalog.Check)
	if err != nil {
		return nil, err
	}
	if a.Config != "" && !cfg.Project.Exists && !a.WriteConfig {
		return nil, fmt.Errorf("--config: %s does not exist; correct the path, or create it with --write-config", cfg.Project.Path)
	}
	return cfg, nil
}

// request starts a request for a task, with no agent.
func (a *app) request(task plan.Task) (plan.Request, error) {
	cfg, err := a.loadConfig()
	return plan.Request{Config: cfg, Catalog: a.catalog, Host: a.host, Task: task, Remember: !a.DryRun}, err
}

// agentRequest is request with the configured agent.
func (a *app) agentRequest(task plan.Task) (plan.Request, error) {
	request, err := a.request(task)
	if err == nil {
		request.Agent, err = a.agent(request.Config)
	}
	return request, err
}

// agent is the one that the settings name, or the default one.
func (a *app) agent(cfg *config.Config) (*vendors.Agent, error) {
	return a.catalog.Get(cmp.Or(cfg.Agent, config.DefaultAgent))
}

// approvedSettings serves a command that plans no sandbox.
func (a *app) approvedSettings() (*approval.Approved, error) {
	approved, err := a.approvedSettingsQuietly()
	if err == nil {
		a.tellUnseenReports(approved)
	}
	return approved, err
}

// approvedSettingsQuietly leaves it to the caller to show the reports that nobody has seen.
func (a *app) approvedSettingsQuietly() (*approval.Approved, error) {
	request, err := a.request(plan.Task{})
	if err != nil {
		return nil, err
	}
	approved, err := approval.ApproveSettings(a.ctx, request, a.console)
	if err == nil {
		a.finishKilledRuns(approved)
	}
	return approved, err
}

// finishKilledRuns also recovers from a killed apply, and reports whether there was either.
// It needs an approval, since it acts on what data_dir holds.
func (a *app) finishKilledRuns(approved *approval.Approved) bool {
	if a.DryRun {
		return false
	}
	store := runs.In(approved.Config().DataDir)
	recovered := work.Recover(a.ctx, store, approved.Programs(), a.console)
	finished := launch.Recoverer{Host: approved.Host(), Programs: approved.Programs()}.FinishAll(a.ctx, store, a.console)
	return recovered || finished
}

func (a *app) tellUnseenReports(approved *approval.Approved) {
	if cfg := approved.Config(); !a.DryRun {
		launch.TellUnseen(runs.In(cfg.DataDir), projectOf(cfg), a.console)
	}
}

func projectOf(cfg *config.Config) runs.Project {
	project := runs.Project{paths.Real(cfg.Dirs.Cwd)}
	if cfg.WorkspaceRoot != "" {
		project = append(project, paths.Real(cfg.WorkspaceRoot))
	}
	return project
}
