package sandbox

import (
	"context"
	"sync"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/privategit"
	"github.com/agent-container/agent-container/internal/session"
)

// withGit has the agent's repositories filled while the engine starts, and kept in step until finish is called.
func withGit(run *session.Session, dir string, places privategit.Places) (finish func() (report []string)) {
	var repositories *privategit.Session
	startEngine := run.Start
	run.Start = func(ctx context.Context, container backend.Spec) (backend.Container, error) {
		var filling sync.WaitGroup
		defer filling.Wait()
		filling.Go(func() {
			var warnings []string
			repositories, warnings = privategit.Start(dir, run.Plan.Repositories, run.Plan.Git, places)
			for _, warning := range warnings {
				run.Console.Say("%s", warning)
			}
		})
		return startEngine(ctx, container)
	}
	return func() []string {
		if repositories == nil {
			return nil
		}
		return repositories.Finish()
	}
}
