package launch

import (
	"context"
	"fmt"
	"runtime"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/backend/apptainer"
	"github.com/agent-container/agent-container/backend/docker"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/plan"
)

// Kind is what the launcher knows of an engine beyond its Backend.
type Kind struct {
	Name string
	new  func(backend.Options) backend.Backend
	args func(*config.Settings) *config.List
	// isDaemon means that the engine may not see this process's /tmp.
	isDaemon bool
	// buildsCheaply means that adding packages to a small image beats pulling a large one.
	buildsCheaply bool
}

// Kinds lists the engines in order of preference.
var Kinds = []Kind{
	{Name: "apptainer", new: apptainer.New, args: func(s *config.Settings) *config.List { return &s.ApptainerArgs }},
	{Name: "docker", new: docker.New, args: func(s *config.Settings) *config.List { return &s.DockerArgs }, isDaemon: true, buildsCheaply: true},
}

// Engine is the chosen engine, and why.
type Engine struct {
	backend.Backend
	Kind
	Why string
}

// Image is the image that settings mean on this engine.
func (e Engine) Image(settings config.Settings) backend.Image {
	return plan.Image(settings, e.buildsCheaply)
}

func (e Engine) rawArgs(cfg *config.Config) []string { return *e.args(&cfg.Settings) }

// WithEngineArgs gives raw options to every engine, since which one runs is not known yet.
func WithEngineArgs(flags config.Settings, args []string) config.Settings {
	for _, kind := range Kinds {
		*kind.args(&flags) = args
	}
	return flags
}

func (l *Launcher) backendOptions() backend.Options {
	return backend.Options{Cache: l.Cache, Console: l.Console, Host: l.Host, Programs: l.Programs, Local: l.Host.Local, Remember: !l.DryRun}
}

// Probe tries one engine. The engine is usable for Describe even if it does not work.
func (l *Launcher) Probe(ctx context.Context, kind Kind) (Engine, error) {
	engine := Engine{Backend: kind.new(l.backendOptions()), Kind: kind}
	var err error
	engine.Why, err = engine.Probe(ctx)
	return engine, err
}

// ChooseEngine takes the first engine that the settings allow and that works. A dry run goes on without one.
// Once there is an engine, it stays.
func (l *Launcher) ChooseEngine(ctx context.Context) error {
	if l.Engine.Backend != nil {
		return nil
	}
	var assumed Engine
	var passedOver []string
	setting := l.Config.Engine
	for _, kind := range Kinds {
		auto := setting == "auto"
		if !auto && setting != kind.Name ||
			auto && (kind.isDaemon && config.IsImageFile(l.Config.Image) || !kind.isDaemon && runtime.GOOS != "linux") {
			continue
		}
		engine, err := l.Probe(ctx, kind)
		if err == nil {
			engine.Why = strings.Join(append([]string{fmt.Sprintf("engine = %s; %s works", setting, engine.Why)}, passedOver...), "; passed over ")
			l.Engine = engine
			return nil
		}
		if passedOver = append(passedOver, kind.Name+": "+err.Error()); assumed.Backend == nil {
			assumed = engine
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if l.DryRun && assumed.Backend != nil {
		l.Engine = assumed
		l.Engine.Why = "assumed, since none works here: " + strings.Join(passedOver, "; ")
		return nil
	}
	return fmt.Errorf("no container engine works here (engine = %s)\n  %s", setting, strings.Join(passedOver, "\n  "))
}
