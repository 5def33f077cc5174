package approval

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
)

// WriteConfig adds flags to the project file.
func WriteConfig(review Review, flags config.Settings, con console.Console) error {
	return save(review.Request, review.Paths, review.Request.Config.WithProjectDir(flags), review.Paths.TypedEscapes, con)
}

// SaveFirstRun writes the project file from flags if there is none here or above, and reports whether one has appeared.
// The run does not depend on it.
func (a *Approved) SaveFirstRun(ctx context.Context, flags config.Settings, con console.Console) (appeared bool) {
	cfg := *a.Config()
	if cfg.HasFile() {
		return false
	}
	// Replacing the file of a simultaneous first run would take away its read-only mount.
	if unlock, err := cache.Lock(ctx, a.Host().Local, func(string) {}); err == nil {
		defer unlock()
	}
	if paths.Exists(cfg.Project.Path) {
		return true
	}
	cfg.Flags = flags
	settings, leftOut := cfg.FirstRun()
	settings.Agent = cmp.Or(settings.Agent, a.Agent().Name)
	if cfg.Engine == "auto" {
		settings.Engine = "auto"
	}
	if err := save(a.request, a.paths, settings, nil, con); err != nil {
		con.Say("%v", err)
		return false
	}
	if len(leftOut) > 0 {
		con.Say("not saved: %s; add --write-config to keep them", strings.Join(leftOut, ", "))
	}
	return true
}

// save writes settings, and approves exactly what they add.
func save(request plan.Request, before *plan.ResolvedPaths, settings config.Settings, approved []config.Grant, con console.Console) error {
	cfg := request.Config
	approvals := cfg.Approvals()
	approved = slices.Concat(approved, approvals.Saved(settings))
	if err := cfg.Save(settings); err != nil {
		return err
	}
	con.Say("saved %s", console.Line(cfg.Project.Path))
	for _, above := range cfg.Above {
		if above.Exists {
			con.Say("it adds to %s", console.Line(above.String()))
		}
	}
	// Links in a skill folder need approval once a file names the folder.
	if after, err := plan.ResolvePaths(request); err == nil {
		for _, escape := range after.TypedEscapes {
			if !slices.Contains(before.Escapes, escape) {
				approved = append(approved, escape)
			}
		}
	}
	return approvals.Approve(approved)
}
