package launch

import (
	"context"

	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/sandbox"
)

// serveJobs answers the Slurm commands inside. What it returns sums up the jobs at exit.
func (e *execution) serveJobs(context.Context, *plan.Plan, *sandbox.Attachment) (report func() []string) {
	return func() []string { return nil }
}
