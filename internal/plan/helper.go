package plan

import (
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

// HelperRun is a sandbox for the launcher's own work, with no project and no login.
type HelperRun struct {
	HostImage bool
	Offline   bool
	Mounts    []backend.Mount
	Env       map[string]string
	Path      []string // searched first
	Script    string   // if empty, the guest only answers
	AsRoot    bool
	GPU       backend.GPU
}

// BuildHelperRun plans an errand. Its home is in /tmp unless Env says otherwise.
func BuildHelperRun(cfg *config.Config, facts host.Facts, errand HelperRun) (*Plan, error) {
	p := newPlanner(Request{Config: cfg, Host: facts}, &ResolvedPaths{seen: paths.Links{}})
	p.Home, p.Workdir, p.GPU = "/tmp", "/tmp", errand.GPU
	if errand.HostImage {
		p.planHostImage()
	}
	for _, mount := range errand.Mounts {
		p.addOwn(mount)
	}
	switch {
	case p.Network == "host": // the site may allow nothing else
	case errand.Offline:
		p.Network = "none"
	default:
		p.Network = "open"
	}
	p.Policy.Any = true
	p.planProxy()
	p.command.set("HOME", literal(p.Home))
	p.command.set("LANG", literal("C.UTF-8"))
	for name, value := range errand.Env {
		p.command.set(name, literal(value))
	}
	p.command.Prepend["PATH"] = strings.Join(errand.Path, ":")
	p.command.Umask, p.command.FakeOwners = 0o022, errand.AsRoot
	if errand.Script != "" {
		p.command.argv = literals("/bin/sh", "-ec", errand.Script)
	}
	return p.Plan, p.arrange()
}
