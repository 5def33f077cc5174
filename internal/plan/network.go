package plan

import (
	"errors"
	"strings"

	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/textfile"
)

func (p *planner) planNetwork() error {
	cfg := p.Config
	p.Policy.Public, p.Policy.Hosts = p.Network == "open", cfg.AllowHosts
	if p.Agent != nil {
		p.Policy.PublicHosts = p.Agent.Hosts
	}
	p.planProxy()
	if p.Network == "host" { // every port is shared already
		for _, ports := range append(cfg.Publish, cfg.HostPorts...) {
			if ports.Host != ports.Inside {
				return errors.New("with --network host, ports cannot be renumbered; use the same port on both sides")
			}
		}
		return nil
	}
	if len(p.Listeners) > 0 {
		p.command.setBothCases("NO_PROXY", literal("localhost,127.0.0.1,::1")) // the agent's own servers
	}
	seen := map[string]bool{}
	for _, ports := range cfg.HostPorts {
		if !seen["host "+ports.String()] {
			p.Listeners, seen["host "+ports.String()] = append(p.Listeners, Listener{Port: ports.Inside, HostPort: ports.Host}), true
		}
	}
	for _, ports := range cfg.Publish {
		if !seen[ports.String()] && p.Copy == "" { // parallel tasks would fight over the port
			p.Publish, seen[ports.String()] = append(p.Publish, ports), true
		}
	}
	return nil
}

// planProxy sets the variables that make ordinary tools use the gateway and trust what the host trusts.
func (p *planner) planProxy() {
	switch p.Network {
	case "none":
		return
	case "host":
		for name, value := range p.Host.Env {
			if upper := strings.ToUpper(name); upper == "HTTP_PROXY" || upper == "HTTPS_PROXY" || upper == "NO_PROXY" || upper == "ALL_PROXY" {
				p.command.set(name, literal(value))
			}
		}
	default:
		proxy := text{value: "{{URL}}", isTemplate: true, listener: len(p.Listeners)}
		p.Listeners = append(p.Listeners, Listener{})
		p.command.setBothCases("HTTP_PROXY", proxy)
		p.command.setBothCases("HTTPS_PROXY", proxy)
	}
	p.command.set("NODE_USE_ENV_PROXY", literal("1"))

	// Copied rather than mounted, since each mount adds to the start.
	trust := func(source, name string, variables ...string) {
		if certificates, err := textfile.Read(source, 8*textfile.MiB); err == nil {
			p.Files[name] = certificates
			for _, variable := range variables {
				p.command.set(variable, literal(insideFiles+"/"+name))
			}
		}
	}
	bundle := p.Host.CABundle()
	if bundle != "" {
		trust(bundle, "ca.pem",
			"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT", "CONDA_SSL_VERIFY")
	}
	if extra := p.Host.Env["NODE_EXTRA_CA_CERTS"]; extra != bundle && paths.IsFile(extra) {
		trust(extra, "node-ca.pem", "NODE_EXTRA_CA_CERTS")
	}
}
