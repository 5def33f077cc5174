// Package engine lists the container engines, and chooses one.
package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/backend/apptainer"
	"github.com/agent-container/agent-container/backend/docker"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
)

// Kind is what is known of an engine without running it.
type Kind struct {
	Name string
	// Open returns the engine if it works here.
	Open func(context.Context, backend.Options) (backend.Backend, error)
	// IsDaemon means that the engine may not see this process's /tmp.
	IsDaemon bool

	assume func(backend.Options) backend.Describer
	args   func(*config.Settings) *config.List
	// buildsCheaply means that adding packages to a small image beats pulling a large one.
	buildsCheaply bool
}

// Kinds lists the engines in order of preference.
var Kinds = []Kind{
	{Name: "apptainer", Open: apptainer.Open, assume: apptainer.Assume, args: func(s *config.Settings) *config.List { return &s.ApptainerArgs }},
	{Name: "docker", Open: docker.Open, assume: docker.Assume, args: func(s *config.Settings) *config.List { return &s.DockerArgs }, IsDaemon: true, buildsCheaply: true},
}

// InspectHost reads the host's facts, with the sockets of every engine among them.
func InspectHost(dirs config.Dirs) host.Facts { return host.Inspect(dirs, docker.Sockets()) }

// Image is the image that settings mean on this engine.
func (k Kind) Image(settings config.Settings) backend.Image {
	return plan.Image(settings, k.buildsCheaply)
}

// RawArgs are the user's raw options for this engine.
func (k Kind) RawArgs(settings config.Settings) []string { return *k.args(&settings) }

// WithRawArgs gives raw options to every engine, since which one runs is not known yet.
func WithRawArgs(flags config.Settings, args []string) config.Settings {
	for _, kind := range Kinds {
		*kind.args(&flags) = args
	}
	return flags
}

// OwnFlags undoes WithRawArgs for every engine but this one.
func (k Kind) OwnFlags(flags config.Settings) config.Settings {
	own := WithRawArgs(flags, nil)
	*k.args(&own) = k.RawArgs(flags)
	return own
}

// Engine is one that works here.
type Engine struct {
	backend.Backend
	Kind
	// Options are what it was opened with.
	Options backend.Options
	// Why says how it came to be chosen.
	Why string
}

// allowed lists the engines that settings leave.
func allowed(settings config.Settings) []Kind {
	return slices.DeleteFunc(slices.Clone(Kinds), func(kind Kind) bool {
		if settings.Engine != "auto" {
			return kind.Name != settings.Engine
		}
		if config.IsDockerfile(plan.Image(settings, false).Ref) {
			return !kind.IsDaemon
		}
		return kind.IsDaemon && config.IsImageFile(settings.Image) || !kind.IsDaemon && runtime.GOOS != "linux"
	})
}

// noEngineError holds why each engine was passed over.
type noEngineError struct {
	setting    string
	passedOver []string
}

func (e noEngineError) Error() string {
	return fmt.Sprintf("no container engine works here (engine = %s)\n  %s", e.setting, strings.Join(e.passedOver, "\n  "))
}

// Choose takes the first engine that the settings allow and that works.
func Choose(ctx context.Context, settings config.Settings, options backend.Options) (Engine, error) {
	var passedOver []string
	for _, kind := range allowed(settings) {
		opened, err := kind.Open(ctx, options)
		if err == nil {
			why := append([]string{fmt.Sprintf("engine = %s; %s works", settings.Engine, opened)}, passedOver...)
			return Engine{Backend: opened, Kind: kind, Options: options, Why: strings.Join(why, "; passed over ")}, nil
		}
		passedOver = append(passedOver, kind.Name+": "+err.Error())
	}
	if ctx.Err() != nil {
		return Engine{}, context.Cause(ctx)
	}
	return Engine{}, noEngineError{settings.Engine, passedOver}
}

// Preview is the engine that a dry run shows. It cannot start anything.
type Preview struct {
	backend.Describer
	Kind
	Why string
}

// ChoosePreview is Choose, but assumes an engine where none works.
func ChoosePreview(ctx context.Context, settings config.Settings, options backend.Options) (Preview, error) {
	chosen, err := Choose(ctx, settings, options)
	if none, ok := errors.AsType[noEngineError](err); ok && len(none.passedOver) > 0 {
		kind := allowed(settings)[0]
		return Preview{Describer: kind.assume(options), Kind: kind, Why: "assumed, since none works here: " + strings.Join(none.passedOver, "; ")}, nil
	}
	return Preview{Describer: chosen.Backend, Kind: chosen.Kind, Why: chosen.Why}, err
}

// Cache is the cache that the settings name, with the site's.
func Cache(cfg *config.Config, con console.Console) cache.Cache {
	store := cache.Cache{Dir: paths.Real(cfg.CacheDir), Console: con}
	if cfg.Site.SharedCache != "" {
		store.Shared = paths.Real(cfg.Site.SharedCache)
		store.FillsShared = store.Dir == store.Shared
	}
	return store
}

// Options are what a backend needs. programs must come from the settings' resolved paths.
func Options(cfg *config.Config, facts host.Facts, programs host.Programs, con console.Console) backend.Options {
	return backend.Options{Cache: Cache(cfg, con), Console: con, Host: facts, Programs: programs, Remember: true}
}
