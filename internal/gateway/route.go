package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/agent-container/agent-container/config"
)

// blockedError is a refusal by the policy, worded for the agent.
type blockedError struct{ reason, allow string }

func (e blockedError) Error() string {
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
	allowed := g.policy.reach(host, port)
	if allowed == nowhere { // before any lookup, which could itself carry data out
		return block("is not on the allowlist")
	}
	if r.proxy, err = g.network.Proxy(&url.URL{Scheme: scheme, Host: hostPort(host, port)}); err != nil {
		return route{}, errors.New("the host's proxy variable is not a URL") // the cause would show its password
	}
	found, err := g.resolve(ctx, host, r.proxy != nil)
	for _, address := range found {
		if classify(address, g.own()) <= allowed {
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

// resolve gives up early behind a proxy, and for good, since such nodes often have no DNS.
func (g *Gateway) resolve(ctx context.Context, host string, proxied bool) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	}
	if host == "localhost" {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	if !proxied {
		return g.network.Resolve(ctx, host)
	}
	if g.noDNS.Load() {
		return nil, errors.New("no DNS")
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	found, err := g.network.Resolve(ctx, host)
	if err == nil {
		g.hasDNS.Store(true)
	} else if errors.Is(ctx.Err(), context.DeadlineExceeded) && !g.hasDNS.Load() {
		g.noDNS.Store(true)
	}
	return found, err
}
