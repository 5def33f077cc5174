package gateway

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// resolved keeps answers for a moment, since a program's lookup and its connection each need one.
type resolved struct {
	mu      sync.Mutex
	answers map[string][]netip.Addr
	since   time.Time
}

func (r *resolved) get(host string) []netip.Addr {
	const lifetime, room = 10 * time.Second, 1024
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.since) > lifetime || len(r.answers) > room {
		r.answers, r.since = map[string][]netip.Addr{}, time.Now()
	}
	return r.answers[host]
}

func (r *resolved) put(host string, found []netip.Addr) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answers[host] = found
}

// resolve gives up early behind a proxy, and for good, since such nodes often have no DNS.
func (g *Gateway) resolve(ctx context.Context, host string, proxied bool) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	}
	if host == "localhost" {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	if found := g.resolved.get(host); found != nil {
		return found, nil
	}
	if proxied {
		if g.noDNS.Load() {
			return nil, errors.New("no DNS")
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
	}
	found, err := g.network.Resolve(ctx, host)
	if err == nil {
		g.hasDNS.Store(true)
		g.resolved.put(host, found)
	} else if proxied && errors.Is(ctx.Err(), context.DeadlineExceeded) && !g.hasDNS.Load() {
		g.noDNS.Store(true)
	}
	return found, err
}

// place says how far an address of host is from the public internet. Some VPNs give every name an address
// in the range that we use too, and then only the name can be judged.
func (g *Gateway) place(ctx context.Context, host string, address netip.Addr) reach {
	if _, notAddress := netip.ParseAddr(host); notAddress != nil && madeUp.Contains(address.Unmap()) {
		const surelyPublic = "example.com"
		if found, _ := g.resolve(ctx, surelyPublic, false); slices.ContainsFunc(found, func(a netip.Addr) bool { return madeUp.Contains(a.Unmap()) }) {
			return classifyName(host)
		}
	}
	return classify(address, g.own())
}
