package launch

import (
	"context"
	"fmt"
	"time"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/vendors"
)

// Prepare fetches whatever the image and the agent still lack. agent may be nil.
func (l *Launcher) Prepare(ctx context.Context, agent *vendors.Agent, update bool) (assets Assets, err error) {
	if assets.Image, err = l.PrepareImage(ctx, l.Config.Settings, update); err == nil && agent != nil {
		assets.Agent, err = l.PrepareAgent(ctx, agent, assets.Image, update)
	}
	return assets, err
}

// PrepareAll is the prepare command. It mounts no project, so it works in any directory.
func (l *Launcher) PrepareAll(ctx context.Context, agents []*vendors.Agent, update bool) error {
	if err := l.ChooseEngine(ctx); err != nil {
		return err
	}
	ref := l.Engine.Image(l.Config.Settings).Ref
	if l.DryRun {
		l.Console.Say("would prepare %s and %d agent(s) for %s, in %s", ref, len(agents), l.Engine.Name, l.Cache.Dir)
		return nil
	}
	image, err := l.PrepareImage(ctx, l.Config.Settings, update)
	if err != nil {
		return err
	}
	l.Console.Say("image %s is ready for %s", ref, l.Engine.Name)
	for _, agent := range agents {
		dir, err := l.PrepareAgent(ctx, agent, image, update)
		if err != nil {
			return err
		}
		l.Console.Say("%s %s is ready", agent.Name, cache.Version(dir))
	}
	return nil
}

// UsesHostImage reports whether the run's image is the host's own programs.
func (l *Launcher) UsesHostImage() bool {
	return l.Engine.Image(l.Config.Settings).Ref == backend.HostImage
}

// PrepareImage returns the engine's name for the image that settings mean.
func (l *Launcher) PrepareImage(ctx context.Context, settings config.Settings, update bool) (string, error) {
	if _, err := l.prepareGuest(ctx); err != nil {
		return "", err
	}
	image := l.Engine.Image(settings)
	image.Update = update
	image.Run = func(ctx context.Context, start backend.Starter, script string) error {
		errand := plan.HelperRun{Script: script, AsRoot: script != "", Env: l.installerEnv(nil)}
		if script == "" {
			_, err := l.HelperRun(ctx, start, "", errand)
			return err
		}
		l.Console.Say("adding packages to %s; this is done once", image.Ref)
		if _, err := l.HelperRun(ctx, start, "", errand); err != nil {
			// Flattened, so that the script's exit code does not become ours.
			return fmt.Errorf("cannot add packages to %s: %s\ncheck the names given to --package, and this host's way to the package mirrors", image.Ref, err.Error())
		}
		return nil
	}
	return l.Engine.Prepare(ctx, image)
}

// SetUp runs the steps that the home still needs, and reports whether there were any. One that fails is tried again next time.
func (l *Launcher) SetUp(ctx context.Context, sandbox *Sandbox, assets Assets) bool {
	const timeout = 2 * time.Minute
	for _, step := range sandbox.Setup {
		request := sandbox.Request
		request.Task = plan.Task{Exec: true, HomeOnly: true, Args: step.Argv}
		var said console.Tail
		var code int
		setup, err := build(request, sandbox.Reach)
		if err == nil {
			limited, cancel := context.WithTimeout(ctx, timeout)
			code, err = l.Execute(limited, setup, assets, console.Console{Out: &said, Err: &said}, false)
			cancel()
		}
		if err == nil && code != 0 {
			err = fmt.Errorf("exit status %d\n%s", code, said.String())
		} else if err == nil {
			err = writeSeed(step.Done)
		}
		if err != nil {
			l.Console.Say("could not %s: %v", step.Name, err)
		}
	}
	return len(sandbox.Setup) > 0
}
