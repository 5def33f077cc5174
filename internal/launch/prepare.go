package launch

import (
	"context"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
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
	ref := plan.Image(l.Config.Settings, l.Engine.Name).Ref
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
	return plan.Image(l.Config.Settings, l.Engine.Name).Ref == backend.HostImage
}

// PrepareImage returns the engine's name for the image that settings mean.
func (l *Launcher) PrepareImage(ctx context.Context, settings config.Settings, update bool) (string, error) {
	if _, err := l.prepareGuest(ctx); err != nil {
		return "", err
	}
	image := plan.Image(settings, l.Engine.Name)
	image.Update = update
	image.Run = func(ctx context.Context, start backend.Starter, script string) error {
		errand := plan.Errand{Script: script, AsRoot: script != "", Env: l.installerEnv(nil)}
		if script == "" {
			_, err := l.Errand(ctx, start, "", errand)
			return err
		}
		l.Console.Say("adding packages to %s; this is done once", image.Ref)
		if _, err := l.Errand(ctx, start, "", errand); err != nil {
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
		var said tail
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

// guestProgram is this binary or, on macOS, the Linux build shipped beside it.
func (l *Launcher) guestProgram() string {
	if runtime.GOOS == "linux" {
		return l.Host.Executable
	}
	return filepath.Join(filepath.Dir(paths.Real(l.Host.Executable)), "agent-container-guest")
}

// guestKey identifies the program without reading its 20 MB on every run.
func (l *Launcher) guestKey() string {
	stamp := ""
	if info, err := os.Stat(l.guestProgram()); err == nil {
		stamp = fmt.Sprint(info.Size(), info.ModTime().UnixNano())
	}
	return "guest/" + runtime.GOARCH + "-" + paths.Digest(l.guestProgram(), stamp)
}

// prepareGuest copies the guest into the cache, where every engine can see it and an upgrade does not touch it.
func (l *Launcher) prepareGuest(ctx context.Context) (string, error) {
	if l.guest != "" {
		return l.guest, nil
	}
	dir, err := l.Cache.Ensure(ctx, l.guestKey(), false, func(out, _ string) (string, error) {
		return "1", copyGuest(l.guestProgram(), filepath.Join(out, "guest"))
	})
	if err == nil {
		l.guest = filepath.Join(dir, "guest")
	}
	return l.guest, err
}

func copyGuest(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return fmt.Errorf("%w; the sandbox needs a Linux build there, which `make build` and the macOS archives provide", err)
	}
	defer source.Close()
	program, err := elf.NewFile(source)
	if err != nil || slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return fmt.Errorf("%s is not a static Linux binary, so it cannot run inside an image; "+
			"build it with `make build`, or `CGO_ENABLED=0 go install ./cmd/agent-container`", from)
	}
	copied, err := os.OpenFile(to, os.O_CREATE|os.O_WRONLY, 0o755)
	if err != nil {
		return err
	}
	if _, err := io.Copy(copied, source); err != nil {
		_ = copied.Close()
		return err
	}
	return copied.Close()
}

// tail keeps the end of an errand's output, which is where its error is.
type tail struct {
	mu   sync.Mutex
	kept []byte
}

func (t *tail) Write(data []byte) (int, error) {
	const size = 3000
	t.mu.Lock()
	defer t.mu.Unlock()
	t.kept = append(t.kept, data...)
	t.kept = t.kept[max(0, len(t.kept)-size):]
	return len(data), nil
}

func (t *tail) String() string {
	return strings.TrimSpace(strings.ReplaceAll(string(t.kept), "\r", ""))
}
