package plan

import (
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/wire"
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

// BuildHelperRun plans a helper run. Its home is in /tmp unless Env says otherwise.
func BuildHelperRun(cfg *config.Config, facts host.Facts, helper HelperRun) (*Plan, error) {
	const home = "/tmp"
	network, links := config.NetworkOpen, paths.Links{}
	switch {
	case cfg.Network == config.NetworkHost: // the site may allow nothing else
		network = config.NetworkHost
	case helper.Offline:
		network = config.NetworkNone
	}
	all := combine(launcherMounts(), planHosts(nil, network, ""), planProxy(network, facts, nil, links))
	if helper.HostImage {
		all = combine(all, hostImageMounts(links))
	}
	for _, mount := range helper.Mounts {
		all.mountOwn(mount)
	}
	all.set("HOME", literal(home))
	all.set("LANG", literal("C.UTF-8"))
	for name, value := range helper.Env {
		all.set(name, literal(value))
	}
	all.searchFirst("PATH", strings.Join(helper.Path, ":"))
	run := command{Command: wire.Command{Umask: 0o022, FakeOwners: helper.AsRoot}}
	if helper.Script != "" {
		run.argv = literals("/bin/sh", "-ec", helper.Script)
	}

	var ownData restrictions
	if helper.HostImage { // no other mount shows the host's files
		request := Request{Config: cfg, Host: facts}
		if err := checkViews(request, all.views, nil, links); err != nil {
			return nil, err
		}
		ownData = coverOwnDirs(request, agentHome{}, all.views, links)
	}
	table, err := buildMountTable(all.views, ownData.rules, facts.Filesystems)
	if err != nil {
		return nil, err
	}
	p, err := newPlan(combine(all, ownData.additions), table, agentHome{}, run)
	if err != nil {
		return nil, err
	}
	p.Home, p.Workdir, p.User, p.GPU = home, home, facts.User, helper.GPU
	p.Network, p.Policy = network, gateway.Policy{Any: !helper.Offline, Denied: cfg.DenyHosts}
	return p, nil
}
