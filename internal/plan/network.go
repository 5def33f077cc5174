package plan

import (
	"errors"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

// networkPlan is what the agent may connect to, and the ports that lead in and out.
type networkPlan struct {
	additions
	policy  gateway.Policy
	publish []config.Ports
}

func planNetwork(request Request, rules []rule, links paths.Links) (networkPlan, error) {
	cfg := request.Config
	out := networkPlan{
		additions: planProxy(cfg.Network, request.Host, rules, links),
		policy:    gateway.Policy{Public: cfg.Network == config.NetworkOpen, Hosts: cfg.AllowHosts},
	}
	if request.Agent != nil {
		out.policy.PublicHosts = request.Agent.Hosts
	}
	out.tellAgent(map[config.NetworkMode]string{
		config.NetworkOpen:      "Public hosts are reachable over TCP, and private addresses are not. There is no ping, and no UDP to the outside.",
		config.NetworkAllowlist: "Only these hosts are reachable: " + shortList(slices.Concat(out.policy.PublicHosts, out.policy.Hosts)) + ".",
		config.NetworkNone:      "There is no network.",
		config.NetworkHost:      "You share the host's network.",
	}[cfg.Network])
	switch cfg.Network {
	case config.NetworkHost: // every port is shared already
		if slices.ContainsFunc(slices.Concat(cfg.Publish, cfg.HostPorts), func(ports config.Ports) bool { return ports.Host != ports.Inside }) {
			return out, errors.New("with --network host, ports cannot be renumbered; use the same port on both sides")
		}
		return out, nil
	case config.NetworkAllowlist, config.NetworkOpen:
		out.setBothCases("NO_PROXY", literal("localhost,127.0.0.1,::1")) // the agent's own servers
	case config.NetworkNone:
	}
	for _, ports := range distinct(cfg.HostPorts) {
		out.listeners = append(out.listeners, Listener{Port: ports.Inside, HostPort: ports.Host})
	}
	out.publish = distinct(cfg.Publish)
	return out, nil
}

func distinct(list config.PortList) (found []config.Ports) {
	for _, ports := range list {
		if !slices.Contains(found, ports.Canonical()) {
			found = append(found, ports.Canonical())
		}
	}
	return found
}

// planProxy sets the variables that make ordinary tools use the gateway and trust what the host trusts.
func planProxy(mode config.NetworkMode, facts host.Facts, rules []rule, links paths.Links) (out additions) {
	switch mode {
	case config.NetworkNone:
		return out
	case config.NetworkHost:
		for name, value := range facts.Env {
			if upper := strings.ToUpper(name); upper == "HTTP_PROXY" || upper == "HTTPS_PROXY" || upper == "NO_PROXY" || upper == "ALL_PROXY" {
				out.set(name, literal(value))
			}
		}
	default:
		out.listeners = []Listener{{}}
		out.setBothCases("HTTP_PROXY", template("{{URL}}"))
		out.setBothCases("HTTPS_PROXY", template("{{URL}}"))
	}
	out.set("NODE_USE_ENV_PROXY", literal("1"))

	return combine(out, planTrust(facts, rules, links))
}
