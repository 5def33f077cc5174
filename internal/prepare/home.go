package prepare

import (
	"context"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/homes"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/spec"
)

// home makes the project's home from that of an earlier release, if need be, and returns the approval to go on with.
func (f Fetcher) home(ctx context.Context, assets spec.Assets) (*approval.Approved, error) {
	home := f.approved.Home()
	home.Record()
	upgraded, err := home.Upgrade(ctx, f.scriptRunner(assets), f.console)
	if upgraded { // the plan depends on what the home holds
		return f.approved.Afresh(), nil
	}
	return f.approved, f.runtime.ExplainData(err)
}

func (f Fetcher) scriptRunner(assets spec.Assets) homes.ScriptRunner {
	return func(ctx context.Context, script, oldHome, newHome string) error {
		const oldInside, newInside = "/old-home", "/new-home"
		_, err := f.runtime.RunHelper(ctx, assets.Image, plan.HelperRun{
			HostImage: f.runtime.Engine.Image(f.approved.Config().Settings).Ref == backend.HostImage,
			Offline:   true, Script: script, Path: []string{plan.InsideAgent + "/bin"},
			Env: map[string]string{"OLD": oldInside, "NEW": newInside, "LIST": newInside + "/" + homes.ListName},
			Mounts: []backend.Mount{
				{Source: assets.Agent, Target: plan.InsideAgent, ReadOnly: true},
				{Source: oldHome, Target: oldInside, ReadOnly: true}, {Source: newHome, Target: newInside},
			},
		})
		return err
	}
}
