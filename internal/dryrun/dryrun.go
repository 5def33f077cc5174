// Package dryrun shows a plan, for people and as JSON.
package dryrun

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/engine"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/sandbox"
)

// Description is what --dry-run prints. It holds no secret.
type Description struct {
	Config        string          `json:"config"`
	ConfigsAbove  []ConfigAbove   `json:"configs_above"`
	Agent         string          `json:"agent"`
	Engine        string          `json:"engine"`
	EngineReason  string          `json:"engine_reason"`
	Image         string          `json:"image"`
	Packages      []string        `json:"packages"`
	Workdir       string          `json:"workdir"`
	Mounts        []backend.Mount `json:"mounts"`
	Variables     []string        `json:"variables"`
	Git           string          `json:"git"`
	Network       string          `json:"network"`
	AllowHosts    []string        `json:"allow_hosts"`
	Publish       []string        `json:"publish"`
	HostPorts     []string        `json:"host_ports"`
	Keys          string          `json:"keys"`
	BrokeredTo    []string        `json:"brokered_to"`
	Details       []plan.Detail   `json:"details"`
	Approvals     []string        `json:"approvals_needed"`
	Notes         []string        `json:"notes"`
	Command       []string        `json:"command"`
	EngineCommand []string        `json:"engine_command"`
	SlurmCommand  []string        `json:"slurm_command,omitempty"`
}

// ConfigAbove is a project file in a directory above, which counts too.
type ConfigAbove struct {
	Path             string `json:"path"`
	RestrictionsOnly bool   `json:"restrictions_only"`

	text string
}

// list keeps an empty list from becoming null in JSON.
func list(lists ...[]string) []string { return append([]string{}, slices.Concat(lists...)...) }

// Describe says what a reviewed request would do on an engine.
func Describe(review approval.Review, chosen engine.Preview, options backend.Options) Description {
	cfg, agent, p := review.Request.Config, review.Request.Agent, review.Plan
	prepared := plan.Prepared{Guest: sandbox.GuestPath(options.Cache, options.Host), Scratch: filepath.Join(sandbox.ScratchBase(chosen.Kind, options), "run-ID")}
	image := chosen.Image(cfg.Settings)
	d := Description{
		Engine: chosen.Name, EngineReason: chosen.Why, Image: image.Ref, Packages: list(cfg.Packages), Workdir: p.Workdir,
		Variables: p.VariableNames(), Git: string(cfg.Git), Network: string(cfg.Network), Keys: string(cfg.Keys),
		AllowHosts: list(cfg.AllowHosts), Publish: list(cfg.Publish.Strings()), HostPorts: list(cfg.HostPorts.Strings()),
		BrokeredTo: list(), Approvals: list(), Notes: list(prepare.Notes(p, review.Request.Task, cfg, chosen.Kind)), Command: p.ShownCommand(),
	}
	d.Details = append([]plan.Detail{}, p.Details...)
	if cfg.Project.Exists {
		d.Config = cfg.Project.Path
	}
	d.ConfigsAbove = []ConfigAbove{}
	for _, above := range slices.Backward(cfg.Above) {
		if above.Exists {
			d.ConfigsAbove = append(d.ConfigsAbove, ConfigAbove{Path: above.Path, RestrictionsOnly: above.RestrictsOnly, text: above.String()})
		}
	}
	if cfg.Image == "toolbox" {
		d.Image = "toolbox, built on " + image.Ref
	}
	if agent != nil {
		d.Agent, prepared.Agent = agent.String(), options.Cache.Current(prepare.AgentKey(agent))
	}
	if cfg.Network == config.NetworkAllowlist {
		d.AllowHosts = list(p.Policy.PublicHosts, cfg.AllowHosts)
	}
	for _, listener := range p.Listeners {
		if listener.Broker != nil {
			d.BrokeredTo = append(d.BrokeredTo, listener.Broker.Upstream.Scheme+"://"+listener.Broker.Upstream.Host)
		}
	}
	for _, grant := range review.Pending {
		d.Approvals = append(d.Approvals, grant.Text)
	}
	spec := p.Spec(prepared)
	spec.RawArgs = chosen.RawArgs(cfg.Settings)
	d.Mounts, d.EngineCommand = spec.Mounts, chosen.Describe(image, spec)
	return d
}

// Write prints the description.
func (d Description) Write(out io.Writer, asJSON bool) error {
	if asJSON {
		return console.JSON(out, d)
	}
	var text strings.Builder
	row := func(label string, values ...string) {
		if value := strings.Join(values, " "); value != "" {
			fmt.Fprintf(&text, "%s %s\n", console.Paint(out, console.Bold, fmt.Sprintf("%-11s", label)), console.Line(value))
		}
	}
	row("config", d.Config)
	for _, above := range d.ConfigsAbove {
		row("above", above.text)
	}
	row("agent", d.Agent)
	row("engine", d.Engine, "("+d.EngineReason+")")
	row("image", d.Image)
	row("packages", d.Packages...)
	row("workdir", d.Workdir)
	row("git", d.Git)
	row("network", d.Network)
	row("allowed", d.AllowHosts...)
	row("publish", d.Publish...)
	row("host ports", d.HostPorts...)
	row("keys", d.Keys)
	row("brokered to", d.BrokeredTo...)
	for _, detail := range d.Details {
		row(detail.Name, detail.Text)
	}
	row("variables", d.Variables...)
	row("command", console.Quote(d.Command...))

	text.WriteString("\n" + console.Paint(out, console.Bold, "mounts") + "\n")
	var mounts [][]string
	for _, mount := range d.Mounts {
		reason := mount.Reason
		if mount.Source != mount.Target && !strings.Contains(mount.Source, "/run-ID/") {
			reason += ", from " + mount.Source
		}
		mounts = append(mounts, []string{"", mount.Mode(), mount.Target, reason})
	}
	_ = console.Table(&text, mounts)
	section := func(title string, lines ...string) {
		if len(lines) > 0 && lines[0] != "" {
			fmt.Fprintf(&text, "\n%s\n  %s\n", console.Paint(out, console.Bold, title), console.Text(strings.Join(lines, "\n  ")))
		}
	}
	section("needs approval (`agent-container trust`) to", d.Approvals...)
	section("notes", d.Notes...)
	section("engine command", console.Quote(d.EngineCommand...))
	section("slurm command", console.Quote(d.SlurmCommand...))
	_, err := io.WriteString(out, text.String())
	return err
}
