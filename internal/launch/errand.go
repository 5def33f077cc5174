package launch

import (
	"context"
	"fmt"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/session"
)

// HelperRun runs the launcher's own work in a sandbox, and fails with the end of its output.
func (l *Launcher) HelperRun(ctx context.Context, start backend.Starter, image string, errand plan.HelperRun) (output string, err error) {
	p, err := plan.BuildHelperRun(l.Config, l.Host, errand)
	if err != nil {
		return "", err
	}
	var said console.Tail
	run := &session.Session{Plan: p, Start: start, Streams: console.Console{Out: &said, Err: &said}}
	code, err := l.runSession(ctx, run, Assets{Image: image}, nil)
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case err == nil && code != 0:
		err = session.ExitError{Code: code, Text: fmt.Sprintf("exit status %d\n%s", code, said.String())}
	}
	return said.String(), err
}
