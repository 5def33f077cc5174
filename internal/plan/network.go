package plan

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/wire"
)

// SSHAgentService is the name of the listener that leads to the user's ssh agent.
const SSHAgentService = "ssh-agent"

// networkPlan is what the agent may connect to, and the ports that lead in and out.
type networkPlan struct {
	additions
	policy  gateway.Policy
	publish []config.Ports
}

// Fence is what keeps a sandbox with that network off the host's.
func Fence(mode config.NetworkMode, facts host.Facts) wire.Fence {
	switch {
	case mode == config.NetworkHost:
		return wire.NoFence
	case facts.NoNetworkNamespaces():
		return wire.FilterFence
	}
	return wire.NamespaceFence
}

// DescribeFence says what a fence means, for people.
func DescribeFence(fence wire.Fence) string {
	return map[wire.Fence]string{
		wire.NoFence:        "none: the sandbox shares the host's network",
		wire.NamespaceFence: "a network namespace",
		wire.FilterFence:    "a seccomp filter, since this host allows no network namespace",
	}[fence]
}

func planNetwork(request Request, rules []rule, links paths.Links) (networkPlan, error) {
	cfg := request.Config
	sshAgent, err := planSSHAgent(request)
	if err != nil {
		return networkPlan{}, err
	}
	out := networkPlan{additions: combine(planHosts(cfg.Mounts, cfg.Network, request.Host.Env["SLURMD_NODENAME"]), planProxy(cfg.Network, request.Host, rules, links), sshAgent), policy: networkPolicy(request)}
	if request.Elsewhere && cfg.Network != config.NetworkHost {
		out.detail("fence", "a network namespace, or a seccomp filter where the node allows none")
	} else {
		out.detail("fence", DescribeFence(Fence(cfg.Network, request.Host)))
	}
	if request.Elsewhere && config.On(cfg.Relay) {
		out.detail("relay", "through "+host.Node())
	}
	if len(cfg.DenyHosts) > 0 {
		out.detail("denied", strings.Join(cfg.DenyHosts, " "))
	}
	const blocked = ` A connection that the sandbox blocks fails with "Permission denied", or with a 403 from the proxy.`
	out.tellAgent(map[config.NetworkMode]string{
		config.NetworkOpen:      "Public hosts are reachable over TCP, and private addresses are not. There is no ping, and no UDP to the outside." + blocked,
		config.NetworkAllowlist: "Only these hosts are reachable: " + shortList(slices.Concat(out.policy.PublicHosts, out.policy.Hosts)) + "." + blocked,
		config.NetworkNone:      "There is no network.",
		config.NetworkHost:      "You share the host's network.",
	}[cfg.Network])
	switch cfg.Network {
	case config.NetworkHost: // every port is shared already
		if slices.ContainsFunc(slices.Concat(cfg.Publish, cfg.HostPorts), func(ports config.Ports) bool { return ports.Host != ports.Inside }) {
			return out, errors.New("with --network host, ports cannot be renumbered; use the same port on both sides")
		}
		if len(cfg.DenyHosts) > 0 {
			return out, errors.New("with --network host, nothing can keep the sandbox from deny_hosts; use --network open")
		}
		return out, nil
	case config.NetworkAllowlist, config.NetworkOpen:
		out.setBothCases("NO_PROXY", literal("localhost,127.0.0.1,::1,"+backend.Hostname)) // the agent's own servers
	case config.NetworkNone:
	}
	if gpu, _ := planGPU(request); gpu.NVIDIA || gpu.AMD {
		// These parts of NCCL pass descriptors through named datagram sockets, which the sandbox lacks.
		for _, name := range []string{"NCCL_CUMEM_ENABLE", "NCCL_CUMEM_HOST_ENABLE", "NCCL_NVLS_ENABLE"} {
			out.set(name, literal("0"))
		}
	}
	for _, ports := range distinct(cfg.HostPorts) {
		out.listeners = append(out.listeners, Listener{Port: ports.Inside, HostPort: ports.Host})
	}
	out.publish = distinct(cfg.Publish)
	return out, nil
}

func networkPolicy(request Request) gateway.Policy {
	cfg := request.Config
	if cfg.Network == config.NetworkNone {
		return gateway.Policy{Denied: cfg.DenyHosts}
	}
	policy := gateway.Policy{Public: cfg.Network == config.NetworkOpen, Hosts: cfg.AllowHosts, Denied: cfg.DenyHosts}
	if request.Agent != nil {
		policy.PublicHosts = request.Agent.Hosts
	}
	return policy
}

func distinct(list config.PortList) (found []config.Ports) {
	for _, ports := range list {
		if !slices.Contains(found, ports.Canonical()) {
			found = append(found, ports.Canonical())
		}
	}
	return found
}

func planSSHAgent(request Request) (out additions, err error) {
	if !config.On(request.Config.SSHAgent) || request.Task.HomeOnly {
		return out, nil
	}
	socket := request.Host.Env["SSH_AUTH_SOCK"]
	if info, err := os.Stat(socket); err != nil || info.Mode().Type() != os.ModeSocket {
		return out, fmt.Errorf("--ssh-agent: no agent listens at SSH_AUTH_SOCK (%q) on %s; start one with `eval $(ssh-agent); ssh-add`, "+
			"log in with `ssh -A`, or use --no-ssh-agent", socket, host.Node())
	}
	out.listeners = []Listener{{Service: SSHAgentService}}
	out.set("SSH_AUTH_SOCK", literal(wire.ServicePath(SSHAgentService)))
	out.detail("ssh agent", socket)
	out.tellAgent("The user's ssh agent is forwarded.")
	return out, nil
}

// planProxy sets the variables that make ordinary tools use the gateway.
func planProxy(mode config.NetworkMode, facts host.Facts, rules []rule, links paths.Links) (out additions) {
	switch mode {
	case config.NetworkNone:
		return out
	case config.NetworkHost:
		for name, value := range facts.Env {
			if upper := strings.ToUpper(name); upper == "HTTP_PROXY" || upper == "HTTPS_PROXY" || upper == "NO_PROXY" || upper == "ALL_PROXY" {
				out.set(name, literal(value))
				out.set(wire.NodeUsesProxy, literal("1"))
			}
		}
	default:
		out.listeners = []Listener{{}}
		out.setBothCases("HTTP_PROXY", template("{{URL}}"))
		out.setBothCases("HTTPS_PROXY", template("{{URL}}"))
	}
	return combine(out, planTrust(facts, rules, links))
}

// planHosts makes the hostname resolve. Behind a fence the host's own list stays out, so that every name reaches the gateway as a name.
func planHosts(listed config.MountList, mode config.NetworkMode, node string) (out additions) {
	const path = "/etc/hosts"
	if slices.ContainsFunc(listed, func(mount config.Mount) bool { return paths.Within(path, mount.Target) }) {
		return out
	}
	hosts := "127.0.0.1 localhost\n::1 localhost\n127.0.0.1 " + backend.Hostname + "\n"
	if mode == config.NetworkHost {
		own, _ := os.ReadFile(path)
		hosts = string(own) + "\n" + hosts
	} else if node != "" { // programs in a Slurm job meet at its node's name
		hosts += "127.0.0.1 " + node + "\n"
	}
	out.mountOwn(backend.Mount{Source: out.generate("hosts", hosts), Target: path, ReadOnly: true, Reason: "localhost and the hostname"})
	return out
}
