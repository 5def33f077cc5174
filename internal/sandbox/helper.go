package sandbox

import (
	"context"
	"fmt"
	"io"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/session"
	"github.com/agent-container/agent-container/internal/spec"
)

// RunHelper runs the launcher's own work in a sandbox, and fails with the end of its output.
func (r *Runtime) RunHelper(ctx context.Context, image string, helper plan.HelperRun) (output string, err error) {
	return r.RunHelperWith(ctx, r.Engine.Start, image, helper)
}

// RunHelperWith is RunHelper with another way to start, as for an image that is still being prepared.
func (r *Runtime) RunHelperWith(ctx context.Context, start backend.Starter, image string, helper plan.HelperRun) (output string, err error) {
	output, _, err = r.runHelper(ctx, start, image, helper)
	return output, err
}

// Unmediated starts an empty sandbox, and returns why its guest cannot mediate connections, if it cannot.
func (r *Runtime) Unmediated(ctx context.Context, image string) (string, error) {
	_, outcome, err := r.runHelper(ctx, r.Engine.Start, image, plan.HelperRun{})
	return outcome.Unmediated, err
}

func (r *Runtime) runHelper(ctx context.Context, start backend.Starter, image string, helper plan.HelperRun) (string, Outcome, error) {
	p, err := plan.BuildHelperRun(r.config, r.Engine.Options.Host, helper)
	if err != nil {
		return "", Outcome{}, err
	}
	defer r.Wait()
	var said console.Tail
	var out io.Writer = &said
	if helper.Script != "" && !helper.Offline {
		installing := r.Engine.Options.Console.Activity("installing")
		defer installing.Close()
		out = io.MultiWriter(&said, installing)
	}
	outcome, err := r.runSession(ctx, &session.Session{Plan: p, Start: start, Streams: console.Console{Out: out, Err: out}}, spec.Assets{Image: image}, nil, Attachment{})
	switch {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case err == nil && outcome.ExitCode != 0:
		err = session.ExitError{Code: outcome.ExitCode, Text: fmt.Sprintf("exit status %d\n%s", outcome.ExitCode, said.String())}
	}
	return said.String(), outcome, err
}
