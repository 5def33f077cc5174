package sandbox

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"path/filepath"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/relay"
	"github.com/agent-container/agent-container/internal/session"
	"github.com/agent-container/agent-container/internal/wire"
)

// connectNetwork gives a session its gateway.
func (r *Runtime) connectNetwork(run *session.Session, name string, services map[string]func(net.Conn)) {
	facts, p := r.Engine.Options.Host, run.Plan
	logPath := ""
	if !p.Policy.Any {
		logPath = gateway.LogPath(filepath.Join(r.config.DataDir, "logs"), name)
	}
	run.Fence = plan.Fence(p.Network, facts)
	run.Spec.NoNetworkNamespace = run.Fence == wire.FilterFence
	run.Gateway = gateway.New(p.Policy, relay.Network(facts), logPath)
	servers := map[uint16]func(net.Conn){wire.Lookups: run.Gateway.ServeLookups, wire.Connections: run.Gateway.ServeConnection}
	for i, listener := range p.Listeners {
		servers[uint16(i)] = server(listener, run.Gateway, facts, services)
	}
	run.Serve = func(number uint16, conn net.Conn) {
		if serve := servers[number]; serve != nil {
			serve(conn)
		} else {
			_ = conn.Close()
		}
	}
}

func server(listener plan.Listener, g *gateway.Gateway, facts host.Facts, services map[string]func(net.Conn)) func(net.Conn) {
	switch {
	case listener.Service == plan.SSHAgentService:
		return func(conn net.Conn) {
			if agent, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: facts.Env["SSH_AUTH_SOCK"]}); err == nil {
				wire.Join(conn, agent)
			}
			_ = conn.Close()
		}
	case listener.Service != "":
		return services[listener.Service]
	case listener.Broker != nil:
		return g.Broker(*listener.Broker)
	case listener.HostPort != 0:
		return func(conn net.Conn) { g.ServeHostPort(listener.HostPort, conn) }
	}
	return g.ServeProxy
}

// apiHosts are where the broker sends keys or, if it has none, the provider's and the agent's own hosts.
func apiHosts(p *plan.Plan) (hosts []string) {
	for _, listener := range p.Listeners {
		if listener.Broker != nil {
			hosts = append(hosts, gateway.WithPort(listener.Broker.Upstream))
		}
	}
	if endpoint, err := url.Parse(p.Endpoint); hosts == nil && err == nil && endpoint.Host != "" {
		hosts = []string{gateway.WithPort(endpoint)}
	}
	if p.UsesLogin || hosts == nil {
		return append(hosts, p.Policy.PublicHosts...)
	}
	return hosts
}

// watchAPI says at once if the model's API is out of reach, and then ends a headless run. The result stops it, and reports whether it did that.
func (r *Runtime) watchAPI(ctx context.Context, run *session.Session, attached Attachment) (gaveUp func() bool) {
	// An agent with no known endpoint may have a model of its own, and be trying its vendor only for updates.
	if !attached.IsAgent || run.Plan.Endpoint == "" && !run.Plan.UsesLogin || run.Plan.Network == config.NetworkNone {
		return func() bool { return false }
	}
	next := "`agent-container doctor` checks the way there"
	if r.Engine.Options.Host.Env["SLURM_JOB_ID"] != "" && r.Engine.Options.Host.Env[relay.Variable] == "" {
		next = "if compute nodes have no way out, submit with --relay"
	}
	outages := make(chan session.Alarm, 2)
	run.Alarms = outages
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan bool, 1)
	go func() {
		fatal := false
		run.Gateway.WatchAPI(ctx, apiHosts(run.Plan), func(outage gateway.Outage) {
			fatal = outage.Certain && attached.Headless
			outages <- session.Alarm{Text: fmt.Sprintf("the model's API cannot be reached from %s: %v; %s", host.Node(), outage.Cause, next), Fatal: fatal}
		})
		ended <- fatal
	}()
	return func() bool { cancel(); return <-ended }
}
