package sandbox

import (
	"context"

	"github.com/agent-container/agent-container/internal/plan"
)

// shareLogin keeps the home's login in step with other projects' until end is called. A failure costs the sharing, and not the run.
func (r *Runtime) shareLogin(ctx context.Context, p *plan.Plan) (end func()) {
	if p.Login == nil {
		return func() {}
	}
	con := r.Engine.Options.Console
	stop, startErr := p.Login.Share(ctx, p.MayRefresh, con.Say)
	if startErr != nil && ctx.Err() == nil {
		con.Say("this project's login may be out of step with the others': %v", r.ExplainData(startErr))
	}
	return func() {
		if err := stop(); err != nil && startErr == nil {
			con.Say("this project's login will reach the others at a later run: %v", r.ExplainData(err))
		}
	}
}
