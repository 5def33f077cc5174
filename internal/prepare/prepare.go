// Package prepare turns an approval into a run that is ready to start: it chooses the engine,
// fetches the image and the agent, and sets up the home.
package prepare

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/engine"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/sandbox"
	"github.com/agent-container/agent-container/internal/spec"
)

// Ready is a run that can start on this node. Only Run and Load make one.
type Ready struct {
	Spec     spec.Spec
	Approved *approval.Approved
	Runtime  *sandbox.Runtime
}

// Fetcher gets images and agents into the cache.
type Fetcher struct {
	approved *approval.Approved
	runtime  *sandbox.Runtime
	cache    cache.Cache
	console  console.Console
}

// NewFetcher chooses the engine.
func NewFetcher(ctx context.Context, approved *approval.Approved, con console.Console) (Fetcher, error) {
	return newFetcher(ctx, approved, false, con)
}

// NewSharedFetcher is NewFetcher for an administrator, who fills the site's shared cache.
func NewSharedFetcher(ctx context.Context, approved *approval.Approved, con console.Console) (Fetcher, error) {
	return newFetcher(ctx, approved, true, con)
}

func newFetcher(ctx context.Context, approved *approval.Approved, fillsShared bool, con console.Console) (Fetcher, error) {
	cfg := approved.Config()
	if err := cfg.CheckSite(); err != nil {
		return Fetcher{}, err
	}
	options := engine.Options(cfg, approved.Host(), approved.Programs(), con)
	options.Cache.FillsShared = options.Cache.FillsShared || fillsShared
	chosen, err := engine.Choose(ctx, cfg.Settings, options)
	if err != nil {
		return Fetcher{}, err
	}
	runtime, err := sandbox.NewRuntime(ctx, chosen, cfg)
	return Fetcher{approved: approved, runtime: runtime, cache: chosen.Options.Cache, console: con}, err
}

// Runtime is the chosen engine's.
func (f Fetcher) Runtime() *sandbox.Runtime { return f.runtime }

// Run prepares a run that was approved just now.
func Run(ctx context.Context, approved *approval.Approved, con console.Console) (Ready, error) {
	p, err := approved.Plan()
	if err != nil {
		return Ready{}, err
	}
	f, err := NewFetcher(ctx, approved, con)
	if err != nil {
		return Ready{}, err
	}
	for _, note := range Notes(p, approved.Task(), approved.Config(), f.runtime.Engine.Kind) {
		con.Say("%s", note)
	}
	s := spec.Spec{Format: spec.Format, Settings: approved.Store(f.runtime.Engine.Name), Task: approved.Task()}
	if s.Assets.Image, err = f.Image(ctx, approved.Config().Settings, false); err != nil {
		return Ready{}, err
	}
	if agent := approved.Agent(); agent != nil {
		s.Agent = agent.String()
		if s.Assets.Agent, err = f.Agent(ctx, agent, s.Assets.Image, false); err != nil {
			return Ready{}, err
		}
	}
	if approved, err = f.home(ctx, s.Assets); err != nil {
		return Ready{}, err
	}
	if p, err = approved.Plan(); err != nil {
		return Ready{}, err
	}
	for _, step := range p.Setup {
		if err := f.setUp(ctx, step, s.Assets); err != nil {
			con.Say("could not %s: %v", step.Name, err) // the next run tries again
		}
		approved = approved.Afresh() // it may have changed the agent's instructions
	}
	return Ready{Spec: s, Approved: approved, Runtime: f.runtime}, nil
}

// Load prepares a run that was approved earlier, perhaps on another node. It asks and fetches nothing.
func Load(ctx context.Context, s spec.Spec, facts host.Facts, con console.Console) (Ready, error) {
	approved, err := s.Settings.Restore(facts, s.Agent, s.Task)
	if err != nil {
		return Ready{}, err
	}
	for _, path := range []string{s.Assets.Image, s.Assets.Agent} {
		if filepath.IsAbs(path) && !paths.Exists(path) {
			return Ready{}, fmt.Errorf("%s is not on this node; put --cache-dir on a shared filesystem, and submit again", path)
		}
	}
	f, err := NewFetcher(ctx, approved, con)
	if err == nil {
		approved, err = f.home(ctx, s.Assets)
	}
	return Ready{Spec: s, Approved: approved, Runtime: f.runtime}, err
}

// Notes are what the user should know before the run.
func Notes(p *plan.Plan, task plan.Task, cfg *config.Config, kind engine.Kind) []string {
	notes := append(plan.RawArgWarnings(kind.RawArgs(cfg.Settings)), p.Notes...)
	if !p.Writable && cfg.Role == config.RoleCoder && !task.HomeOnly {
		notes = append(notes, "nothing listed is writable; add --rw-dir . to let the agent change this directory")
	}
	return notes
}

// setUp runs a step that the home still needs.
func (f Fetcher) setUp(ctx context.Context, step plan.Step, assets spec.Assets) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	p, err := f.approved.For(plan.Task{Exec: true, HomeOnly: true, Args: step.Argv}).Plan()
	if err != nil {
		return err
	}
	var said console.Tail
	defer f.runtime.Wait()
	outcome, err := f.runtime.Run(ctx, p, assets, sandbox.Attachment{Streams: console.Console{Out: &said, Err: &said}})
	if err != nil {
		return err
	}
	if outcome.ExitCode != 0 {
		return fmt.Errorf("exit status %d\n%s", outcome.ExitCode, said.String())
	}
	return sandbox.WriteSeed(step.Done)
}
