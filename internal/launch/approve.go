package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/vendors"
)

// Review plans a request as far as is safe before approval, and lists what still needs it.
func (l *Launcher) Review(request plan.Request) (*Sandbox, []config.Grant, error) {
	reach, err := l.Survey(request)
	if err != nil {
		return nil, nil, err
	}
	approvals := l.Config.Approvals()
	pending := approvals.Pending(reach.Escapes)
	request.Unapproved = len(pending) > 0
	sandbox, err := build(request, reach)
	if err == nil && !request.Unapproved && !l.DryRun {
		err = approvals.Approve(nil) // puts new restrictions on record
	}
	return sandbox, pending, err
}

// Admit returns the plan of a request once the user has approved what it asks for.
func (l *Launcher) Admit(ctx context.Context, request plan.Request) (*Sandbox, error) {
	sandbox, pending, err := l.Review(request)
	if err != nil || len(pending) == 0 {
		return sandbox, err
	}
	if err := l.Ask(ctx, pending); err != nil {
		return nil, err
	}
	return build(request, sandbox.Reach)
}

// AdmitSettings is Admit for a command that mounts no project, but acts on its image or directories.
func (l *Launcher) AdmitSettings(ctx context.Context) error {
	reach, err := l.Survey(l.Request(nil, plan.Task{}))
	if err != nil {
		return err
	}
	if pending := l.Config.Approvals().Pending(reach.Escapes); len(pending) > 0 {
		return l.Ask(ctx, pending)
	}
	return nil
}

// Asks words what needs approval. Nothing is left out, however long the list.
func (l *Launcher) Asks(pending []config.Grant) string {
	who := console.Line(l.Config.Project.Path)
	if !l.Config.Project.Exists {
		who = "with no " + config.ProjectFileName + " here, this run"
	}
	lines := []string{who + " asks to:"}
	for _, grant := range pending {
		lines = append(lines, "  - "+grant.Text)
	}
	return strings.Join(lines, "\n")
}

// Ask shows what is new, and records it if the user agrees.
func (l *Launcher) Ask(ctx context.Context, pending []config.Grant) error {
	if !l.Console.CanAsk() {
		return fmt.Errorf("%s\nnothing was run; if you agree, run `agent-container trust`, with the same directories and flags", l.Asks(pending))
	}
	l.Console.Say("%s", l.Asks(pending))
	if !l.Console.Confirm(ctx, "Allow this, now and in later runs?") {
		return cmp.Or(context.Cause(ctx), errors.New("not approved, so nothing was run; edit the file, or run again to approve"))
	}
	return l.Config.Approvals().Approve(pending)
}

// WriteConfig saves every setting that was given by flag. Raw options are saved for the chosen engine only.
func (l *Launcher) WriteConfig(sandbox *Sandbox) error {
	flags := l.Config.Flags
	for _, kind := range Kinds {
		if kind.Name != l.Engine.Name {
			*kind.args(&flags) = nil
		}
	}
	return l.save(sandbox, flags, sandbox.Reach.TypedEscapes)
}

// saveFirstRun writes the project file if there is none, and reports whether one has appeared.
// The run does not depend on it.
func (l *Launcher) saveFirstRun(ctx context.Context, sandbox *Sandbox) (appeared bool) {
	if l.Config.Project.Exists || !sandbox.Writable {
		return false
	}
	// Replacing the file of a simultaneous first run would take away its read-only mount.
	if unlock, err := cache.Lock(ctx, l.Host.Local, func(string) {}); err == nil {
		defer unlock()
	}
	if paths.Exists(l.Config.Project.Path) {
		return true
	}
	settings, leftOut := l.Config.FirstRun()
	settings.Agent = cmp.Or(settings.Agent, sandbox.Request.Agent.Name)
	if l.Config.Engine == "auto" {
		settings.Engine = "auto"
	}
	if err := l.save(sandbox, settings, nil); err != nil {
		l.Console.Say("%v", err)
		return false
	}
	leftOut = slices.DeleteFunc(leftOut, func(key string) bool {
		return slices.ContainsFunc(Kinds, func(other Kind) bool { return other.Name != l.Engine.Name && key == other.Name+"_args" })
	})
	if len(leftOut) > 0 {
		l.Console.Say("not saved: %s; add --write-config to keep them", strings.Join(leftOut, ", "))
	}
	return true
}

// save writes settings, and approves exactly what they add.
func (l *Launcher) save(sandbox *Sandbox, settings config.Settings, approved []config.Grant) error {
	approvals := l.Config.Approvals()
	approved = slices.Concat(approved, approvals.Saved(settings))
	if err := l.Config.Save(settings); err != nil {
		return err
	}
	l.Console.Say("saved %s", console.Line(l.Config.Project.Path))
	// Links in a skill folder need approval once a file names the folder.
	if after, err := plan.ResolvePaths(sandbox.Request); err == nil {
		for _, escape := range after.TypedEscapes {
			if !slices.Contains(sandbox.Reach.Escapes, escape) {
				approved = append(approved, escape)
			}
		}
	}
	return approvals.Approve(approved)
}

// Trust approves what is pending. On a terminal it asks first; elsewhere, running it is the answer.
func (l *Launcher) Trust(ctx context.Context, agent *vendors.Agent) error {
	_, pending, err := l.Review(l.Request(agent, plan.Task{Exec: true}))
	switch {
	case err != nil:
		return err
	case len(pending) == 0:
		l.Console.Say("nothing needs approval")
		return nil
	case l.DryRun:
		l.Console.Say("%s", l.Asks(pending))
		return nil
	case l.Console.CanAsk():
		return l.Ask(ctx, pending)
	}
	l.Console.Say("%s\napproved", l.Asks(pending))
	return l.Config.Approvals().Approve(pending)
}
