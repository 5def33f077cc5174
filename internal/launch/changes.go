package launch

import (
	"context"

	"github.com/agent-container/agent-container/internal/hardlinks"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/scan"
)

// beforeCommand is called once for a command, while the engine starts. The plan is final, and every
// Before record is set. The command waits for it, and an error prevents the command.
func (e *execution) beforeCommand(ctx context.Context, _ *plan.Plan, walk *scan.Scan) error {
	// This comes before all else, since it may replace files, and then makes the records again.
	return hardlinks.Separate(ctx, walk, e.record.LinksDir(), e.console)
}

// afterCommand is called once the container is gone, by the launcher or by whoever finishes a killed
// run, and so perhaps twice. Every After record is set. It returns lines for the exit report.
func afterCommand(record *runs.Run, _ hostgit.Git, walk *scan.Scan) (report []string) {
	report = append(report, hardlinks.Review(walk, record.LinksDir())...)
	return report
}
