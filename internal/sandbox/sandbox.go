// Package sandbox turns a plan into a live container: it lays out what the plan needs on disk, runs it, and cleans up.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/engine"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/privategit"
	"github.com/agent-container/agent-container/internal/session"
	"github.com/agent-container/agent-container/internal/spec"
	"github.com/agent-container/agent-container/internal/uncovered"
)

// Runtime starts sandboxes on this node.
type Runtime struct {
	Engine engine.Engine
	// Guest is this program, at a path that every engine and node sees, and no agent can write to.
	Guest string

	config *config.Config
	// removals are the scratch directories that are being removed.
	removals sync.WaitGroup
}

// NewRuntime puts the guest in the cache, if it is not there yet.
func NewRuntime(ctx context.Context, chosen engine.Engine, cfg *config.Config) (*Runtime, error) {
	guest, err := prepareGuest(ctx, chosen.Options.Cache, chosen.Options.Host)
	return &Runtime{Engine: chosen, Guest: guest, config: cfg}, err
}

// Attachment is what a sandbox's command is joined to.
type Attachment struct {
	// Streams are the command's. In may be nil.
	Streams console.Console
	// Foreground hands this process's signals and terminal to the command.
	Foreground bool
	// Abandon, if set, is called when an interrupted run should stop waiting for whoever reads its output.
	Abandon func()
	// Overlays go into the plan's copy of the workspace.
	Overlays []backend.Overlay
	// Git says where the plan's repositories come from and go to.
	Git privategit.Places
	// Starting, if set, is called while the engine starts. The command waits for it, and an error prevents the command.
	Starting func(scratch string) error
	// Notices are said as they come, while the command runs.
	Notices <-chan string
	// IsAgent says that the command is the agent itself, and Headless that nobody watches it.
	IsAgent, Headless bool
	// Adjust, if set, is given the session just before it runs.
	Adjust func(*session.Session)
	// Services serve the connections to the plan's listeners of those names.
	Services map[string]func(net.Conn)
}

// Outcome is how a sandbox ended, and what it left.
type Outcome struct {
	ExitCode int
	// BlockedHosts are the values of --allow-host that would have let its connections through.
	BlockedHosts []string
	// Offline is set if the network was none, where that flag alone does nothing.
	Offline bool
	// APIUnreachable is set if the last calls to the model's API got no answer.
	APIUnreachable bool
	// Unmediated says why programs that ignore proxies had no network, if that was so.
	Unmediated string
	// Uncovered are the hidden paths that the agent came to see.
	Uncovered []string
	Refused   gateway.Refusals
	// Git is what to say of the agent's work with git.
	Git []string
}

// Wait returns once nothing is left of the sandboxes that have ended.
func (r *Runtime) Wait() { r.removals.Wait() }

// Run runs a plan to its end. Its scratch is removed beside whatever the caller does next, so call Wait before exiting.
func (r *Runtime) Run(ctx context.Context, p *plan.Plan, assets spec.Assets, attached Attachment) (Outcome, error) {
	for _, dir := range p.Dirs {
		if err := makePrivate(dir); err != nil {
			return Outcome{}, r.ExplainData(err)
		}
	}
	checkOverlays, err := guardOverlays(p, attached.Overlays)
	if err != nil {
		return Outcome{}, err
	}
	defer r.shareLogin(ctx, p)()
	var prevented error
	start := func(ctx context.Context, container backend.Spec) (backend.Container, error) {
		var beside sync.WaitGroup
		defer beside.Wait()
		beside.Go(func() {
			if attached.Starting != nil {
				prevented = attached.Starting(container.Scratch)
			}
		})
		container.Overlays = attached.Overlays
		return r.Engine.Start(ctx, container)
	}
	run := &session.Session{Plan: p, Start: start, Streams: attached.Streams, Foreground: attached.Foreground, Abandon: attached.Abandon}
	began := false
	run.Ready = func() error {
		err := checkOverlays()
		began = err == nil
		return cmp.Or(err, prevented)
	}
	run.Notices = attached.Notices
	outcome, err := r.runSession(ctx, run, assets, r.Engine.RawArgs(r.config.Settings), attached)
	if !began && len(attached.Overlays) > 0 && ctx.Err() == nil {
		err = fmt.Errorf("%w: %w", ErrNoOverlay, err)
	}
	return outcome, err
}

// runSession lays out what the plan needs on disk, runs it, and cleans up.
func (r *Runtime) runSession(ctx context.Context, run *session.Session, assets spec.Assets, rawArgs []string, attached Attachment) (Outcome, error) {
	options := r.Engine.Options
	scratch, err := r.newScratch(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer scratch.removeBeside(&r.removals)
	options.Cache.Lease(scratch.name(), append([]string{r.Guest, assets.Image, assets.Agent}, run.Plan.Dirs...)...)
	prepared := plan.Prepared{Image: assets.Image, Guest: r.Guest, Agent: assets.Agent, Scratch: scratch.dir}
	if err := r.layOut(run.Plan, prepared, scratch); err != nil {
		return Outcome{}, err
	}

	run.Spec, run.Console = run.Plan.Spec(prepared), options.Console
	run.Spec.RawArgs = rawArgs
	r.connectNetwork(run, scratch.name(), attached.Services)
	gaveUp := r.watchAPI(ctx, run, attached)
	finishGit := withGit(run, plan.GitDir(scratch.dir), attached.Git)
	hidden := uncovered.Begin(run.Plan.Hidden)
	run.Warnings = hidden.Warnings
	if attached.Adjust != nil {
		attached.Adjust(run)
	}
	code, err := run.Run(ctx)
	seen := hidden.End() // before git replaces any of them
	stopped := gaveUp()
	if stopped {
		code = 1 // whatever the agent made of being ended
	}
	if _, failed := errors.AsType[session.EngineError](err); failed {
		options.Forget()
	}
	return Outcome{
		ExitCode: code, Uncovered: seen, Git: finishGit(), BlockedHosts: run.Gateway.Log.Blocked(), Refused: run.Gateway.Log.Refused(),
		APIUnreachable: stopped || run.Gateway.Unreachable(apiHosts(run.Plan)), Unmediated: run.Unmediated,
		Offline: run.Plan.Network == config.NetworkNone,
	}, err
}

// ExplainData names the flag that moves the data directory, if err says that it is full.
func (r *Runtime) ExplainData(err error) error {
	return cache.ExplainFull(err, r.config.DataDir, "--data-dir")
}
