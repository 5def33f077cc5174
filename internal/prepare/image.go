package prepare

import (
	"context"
	"fmt"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/plan"
)

// UsesHostImage reports whether the run's image is the host's own programs.
func (f Fetcher) UsesHostImage() bool {
	return f.runtime.Engine.Image(f.approved.Config().Settings).Ref == backend.HostImage
}

// Image returns the engine's name for the image that settings mean.
func (f Fetcher) Image(ctx context.Context, settings config.Settings, update bool) (string, error) {
	image := f.runtime.Engine.Image(settings)
	image.Update = update
	if config.IsDockerfile(image.Ref) {
		var err error
		if image.Dockerfile, err = f.approved.Dockerfile(); err != nil {
			return "", err
		}
	}
	image.Run = func(ctx context.Context, start backend.Starter, script string) error {
		helper := plan.HelperRun{Script: script, AsRoot: script != "", Env: f.installerEnv(nil)}
		if script == "" {
			_, err := f.runtime.RunHelperWith(ctx, start, "", helper)
			return err
		}
		f.console.Say("adding packages to %s; this is done once", image.Ref)
		if _, err := f.runtime.RunHelperWith(ctx, start, "", helper); err != nil {
			// Flattened, so that the script's exit code does not become ours.
			return fmt.Errorf("cannot add packages to %s: %s\ncheck the names given to --package, and this host's way to the package mirrors", image.Ref, err.Error())
		}
		return nil
	}
	return f.runtime.Engine.Prepare(ctx, image)
}
