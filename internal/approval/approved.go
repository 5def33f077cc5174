// Package approval is the only one that asks the user for approval, or saves settings.
// Every later step takes an Approved, which nothing else can make.
package approval

import (
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/homes"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/vendors"
)

// Approved is a request whose settings, and the places that their paths lead to, need no more approval.
type Approved struct {
	request plan.Request
	paths   *plan.ResolvedPaths
	planned *plan.Plan
}

// Config is the approved settings.
func (a *Approved) Config() *config.Config { return a.request.Config }

// Host is the machine that they were resolved on.
func (a *Approved) Host() host.Facts { return a.request.Host }

// Programs runs host programs, and none from where these settings let an agent write.
func (a *Approved) Programs() host.Programs { return a.paths.Programs }

// Home is the agent's, which has to be prepared before the run.
func (a *Approved) Home() homes.Home { return a.paths.Home }

// Agent is nil for a sandbox with none.
func (a *Approved) Agent() *vendors.Agent { return a.request.Agent }

// Task is what to run.
func (a *Approved) Task() plan.Task { return a.request.Task }

// Workspace is the directory that a copy would hold. It is empty for a task that mounts no project.
func (a *Approved) Workspace() string {
	if a.request.Task.HomeOnly {
		return ""
	}
	return a.paths.Workspace()
}

// Plan plans the sandbox, the first time that it is asked to.
func (a *Approved) Plan() (*plan.Plan, error) {
	var err error
	if a.planned == nil {
		a.planned, err = build(a.request, a.paths)
	}
	if err == nil && a.planned.Stop != nil {
		return nil, a.planned.Stop
	}
	return a.planned, err
}

// Afresh is the same approval with no plan yet, for when files that planning looks at have changed.
func (a *Approved) Afresh() *Approved { return &Approved{request: a.request, paths: a.paths} }

// For is the same approval for another task.
func (a *Approved) For(task plan.Task) *Approved {
	other := a.Afresh()
	other.request.Task = task
	return other
}

// InCopy is the same approval, with a directory of ours in place of the workspace.
func (a *Approved) InCopy(made plan.Copy) *Approved {
	other := a.Afresh()
	other.request.Copy = made
	return other
}

// Knowing is the same approval, with the repositories that a walk has found.
func (a *Approved) Knowing(found []string) *Approved {
	other := a.Afresh()
	other.request.Found = found
	return other
}
