package relay

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/wire"
	"github.com/agent-container/agent-container/vendors"
)

// Server is a relay as data. It holds keys, so it is never stored.
type Server struct {
	Seed    []byte
	Gateway *gateway.Relay
}

// Wanted reports whether jobs with these settings use a relay.
func Wanted(cfg *config.Config) bool {
	return config.On(cfg.Relay) && cfg.Network != config.NetworkNone
}

// Open prepares a relay for the plans of some jobs. It returns the variables for those jobs: their ticket,
// and a placeholder wherever env has a key that need not be inside.
func Open(env map[string]string, catalog vendors.Catalog, plans ...*plan.Plan) (Server, *net.TCPListener, map[string]string, error) {
	s := Server{Seed: make([]byte, ed25519.SeedSize), Gateway: &gateway.Relay{Upstreams: map[string]map[string]string{}}}
	_, _ = rand.Read(s.Seed)
	placeholders, inside := map[string]string{}, map[string]bool{}
	for _, p := range plans {
		if p.Network == config.NetworkHost {
			return s, nil, nil, errors.New("--relay carries the gateway's connections, and --network host has no gateway; use --network open")
		}
		s.add(p, placeholders)
		for _, name := range p.VariableNames() {
			inside[name] = true
		}
	}
	variables := map[string]string{}
	for _, name := range catalog.Names() {
		for _, key := range catalog.Find(name).Keys {
			if env[key.Name] != "" && !inside[key.Name] { // it is still set, since that can decide which provider is used
				variables[key.Name] = newPlaceholder()
			}
		}
	}
	const shortest = 8 // a shorter secret, such as a local server's "none", would also match ordinary text
	for name, value := range env {
		hidden := value
		for secret, placeholder := range placeholders {
			if len(secret) >= shortest {
				hidden = strings.ReplaceAll(hidden, secret, placeholder)
			}
		}
		if hidden != value {
			variables[name] = hidden
		}
	}
	listener, err := net.ListenTCP("tcp", nil)
	if err != nil {
		return s, nil, nil, fmt.Errorf("--relay cannot open a port on %s: %w", host.Node(), err)
	}
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	variables[Variable] = strings.Join(append([]string{port, base64.RawURLEncoding.EncodeToString(s.Seed)}, ownAddresses()...), " ")
	return s, listener, variables, nil
}

func newPlaceholder() string { return "kept-by-the-relay-" + rand.Text() }

// add lets the relay serve a plan. placeholders has one for each secret.
func (s Server) add(p *plan.Plan, placeholders map[string]string) {
	policy := p.Policy
	policy.PublicHosts = slices.Concat(s.Gateway.Policy.PublicHosts, policy.PublicHosts)
	s.Gateway.Policy = policy
	for _, listener := range p.Listeners {
		broker := listener.Broker
		if broker == nil {
			continue
		}
		for _, upstream := range slices.AppendSeq([]*url.URL{broker.Upstream}, maps.Values(broker.Routes)) {
			destination := gateway.WithPort(upstream)
			if s.Gateway.Upstreams[destination] == nil {
				s.Gateway.Upstreams[destination] = map[string]string{}
			}
			for _, secret := range slices.AppendSeq([]string{broker.Key}, maps.Values(broker.Headers)) {
				if placeholders[secret] == "" {
					placeholders[secret] = newPlaceholder()
				}
				s.Gateway.Upstreams[destination][placeholders[secret]] = secret
			}
		}
	}
}

// ownAddresses begin with the host's name, which nodes may know it by where it has none of these addresses.
func ownAddresses() []string {
	name, _ := os.Hostname()
	hosts := []string{name}
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if own, ok := address.(*net.IPNet); ok && !own.IP.IsLinkLocalUnicast() {
			hosts = append(hosts, own.IP.String())
		}
	}
	return hosts
}

// Serve returns once the listener is closed.
func (s Server) Serve(listener net.Listener, facts host.Facts) error {
	config, err := tlsConfig(s.Seed)
	if err != nil {
		return err
	}
	network := gateway.HostNetwork(facts)
	for {
		conn, err := wire.Accept(listener)
		if err != nil {
			return nil //nolint:nilerr // it is only ever that of a closed listener
		}
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
			defer cancel()
			if secured := tls.Server(conn, config); secured.HandshakeContext(ctx) == nil {
				s.Gateway.Serve(secured, network)
			} else {
				_ = conn.Close()
			}
		}()
	}
}

// Attend serves a relay for the plans in this process, until stop is called.
func Attend(facts host.Facts, catalog vendors.Catalog, plans ...*plan.Plan) (variables map[string]string, stop func(), err error) {
	server, listener, variables, err := Open(facts.Env, catalog, plans...)
	if err != nil {
		return nil, nil, err
	}
	go func() { _ = server.Serve(listener, facts) }() // a job that cannot connect says so
	return variables, func() { _ = listener.Close() }, nil
}
