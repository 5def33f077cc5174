package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-container/agent-container/config"
)

// blockedError is a refusal by the policy, worded for the agent.
type blockedError struct{ reason, allow string }

func (e blockedError) Error() string {
	if e.allow == "" {
		return "blocked by agent-container: " + e.reason
	}
	return fmt.Sprintf("blocked by agent-container: %s; the user can allow it with --allow-host %s", e.reason, e.allow)
}

// route is an allowed way to a destination: its checked addresses, or the site's proxy.
type route struct {
	host      string
	port      uint16
	addresses []netip.Addr
	proxy     *url.URL
}

func hostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

func (g *Gateway) deny(host string, port uint16) error {
	refusal := blockedError{reason: host + " is in deny_hosts"}
	g.Log.blocked(hostPort(host, port), refusal)
	return refusal
}

// checkDenied is for destinations that the rest of the policy does not judge, such as the broker's.
func (g *Gateway) checkDenied(ctx context.Context, destination string) error {
	policy := g.policy()
	host, port, err := config.ParseHost(strings.ToLower(destination))
	if err != nil || len(policy.Denied) == 0 {
		return nil //nolint:nilerr // such a destination fails when it is dialled
	}
	if !policy.deniesName(host, port) {
		if g.network.Relay != nil { // it looks the name up, and checks again
			return nil
		}
		found, _ := g.resolve(ctx, host, true)
		if !slices.ContainsFunc(found, func(address netip.Addr) bool { return policy.deniesAddress(address, port) }) {
			return nil
		}
	}
	return g.deny(host, port)
}

// route resolves destination once and applies the policy to the addresses that will be dialled.
func (g *Gateway) route(ctx context.Context, scheme, destination string) (route, error) {
	const longestDestination = 300
	host, port, err := config.ParseHost(strings.ToLower(destination))
	if err != nil || port == 0 || strings.ContainsAny(host, "*%") || len(destination) > longestDestination {
		return route{}, fmt.Errorf("%.80q is not a host and port", destination)
	}
	r := route{host: host, port: port}
	block := func(reason string) (route, error) {
		refusal := blockedError{reason: host + " " + reason, allow: hostPort(host, port)}
		if port == 443 || port == 80 {
			refusal.allow = host
		}
		g.Log.blocked(hostPort(host, port), refusal)
		return route{}, refusal
	}
	policy := g.policy()
	if policy.deniesName(host, port) {
		return route{}, g.deny(host, port)
	}
	allowed := policy.reach(host, port)
	if allowed == nowhere { // before any lookup, which could itself carry data out
		return block("is not on the allowlist")
	}
	g.attempts.begin(hostPort(host, port))
	if g.network.Relay != nil {
		g.Log.allowed(hostPort(host, port))
		return r, nil
	}
	if r.proxy, err = g.network.Proxy(&url.URL{Scheme: scheme, Host: hostPort(host, port)}); err != nil {
		return route{}, errors.New("the host's proxy variable is not a URL") // the cause would show its password
	}
	found, err := g.resolve(ctx, host, r.proxy != nil)
	for _, address := range found {
		if policy.deniesAddress(address, port) {
			return route{}, g.deny(host, port)
		}
		if g.place(ctx, host, address) <= allowed {
			r.addresses = append(r.addresses, address.Unmap())
		}
	}
	switch {
	case err != nil && r.proxy == nil:
		return route{}, fmt.Errorf("cannot resolve %s", host)
	case err != nil && classifyName(host) > allowed,
		err == nil && len(r.addresses) == 0,
		r.proxy != nil && len(r.addresses) < len(found): // the proxy may pick any of them
		return block("is not a public address")
	}
	g.Log.allowed(hostPort(host, port))
	return r, nil
}

func (r route) urlHost() string { return strings.TrimSuffix(hostPort(r.host, r.port), ":80") }
