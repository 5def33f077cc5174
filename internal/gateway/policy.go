// Package gateway is the sandbox's only way out: a proxy that applies the network
// policy, and a broker that adds API keys. It listens on no port; connections
// arrive over the guest's stream.
package gateway

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/config"
)

// Policy says which destinations the sandbox may reach.
type Policy struct {
	// Any allows everything. Installers get it, since site mirrors have private addresses.
	Any bool
	// Public allows every public address.
	Public bool
	// PublicHosts may be reached at public addresses.
	PublicHosts []string
	// Hosts were named by the user, and may be reached at private addresses too.
	Hosts []string
	// Denied are names, addresses and ranges that are never reached, whatever else allows them.
	Denied []string
}

func (p Policy) deniesName(host string, port uint16) bool { return matches(p.Denied, host, port) }

func (p Policy) deniesAddress(address netip.Addr, port uint16) bool {
	address = plain(address)
	return matches(p.Denied, address.String(), port) || slices.ContainsFunc(p.Denied, func(pattern string) bool {
		prefix, err := netip.ParsePrefix(pattern)
		return err == nil && prefix.Contains(address)
	})
}

// reach is how far from the public internet a destination is; each level includes those before it.
type reach int

const (
	nowhere reach = iota
	public
	private
	thisHost // also link-local, where clouds serve credentials
)

// reach returns how far a connection to host may go.
func (p Policy) reach(host string, port uint16) reach {
	_, notAddress := netip.ParseAddr(host)
	switch {
	case p.Any:
		return thisHost
	case matches(p.Hosts, host, port) && (notAddress == nil || host == "localhost"):
		return thisHost
	case matches(p.Hosts, host, port): // whoever controls the name must not be able to aim it at us
		return private
	case p.Public || matches(p.PublicHosts, host, port):
		return public
	}
	return nowhere
}

func matches(patterns []string, host string, port uint16) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		name, only, err := config.ParseHost(pattern)
		suffix, wildcard := strings.CutPrefix(name, "*")
		return err == nil && (only == 0 || only == port) && (name == host || wildcard && strings.HasSuffix(host, suffix))
	})
}

var (
	// notPublic is the reserved ranges that netip has no test for.
	notPublic = prefixes("100.64.0.0/10", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "fec0::/10", "2001::/32", "2002::/16", "64:ff9b:1::/48")
	// hostOnly adds the metadata services that are not link-local.
	hostOnly = prefixes("0.0.0.0/8", "::/96", "100.100.100.200/32", "168.63.129.16/32", "fd00:ec2::/64")
	nat64    = netip.MustParsePrefix("64:ff9b::/96")
)

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

// plain is the IPv4 address that an IPv6 one may stand for.
func plain(address netip.Addr) netip.Addr {
	if address = address.Unmap().WithZone(""); nat64.Contains(address) {
		return netip.AddrFrom4([4]byte(address.AsSlice()[12:]))
	}
	return address
}

// classify places an address. own is the subnets that this host is attached to: a campus cluster has public ones.
func classify(address netip.Addr, own []netip.Prefix) reach {
	address = plain(address)
	contains := func(prefix netip.Prefix) bool { return prefix.Contains(address) }
	switch {
	case !address.IsGlobalUnicast() || slices.ContainsFunc(hostOnly, contains):
		return thisHost
	case address.IsPrivate() || slices.ContainsFunc(notPublic, contains) || slices.ContainsFunc(own, contains):
		return private
	}
	return public
}

// classifyName places a name that only the site's proxy can resolve.
func classifyName(host string) reach {
	last := host[strings.LastIndex(host, ".")+1:]
	switch {
	case last == "" || last == "localhost" || last[0] >= '0' && last[0] <= '9': // 127.1 and 0x7f.1 are addresses to many resolvers
		return thisHost
	case last == host || slices.Contains([]string{"local", "localdomain", "internal", "lan", "home", "corp", "arpa", "cluster"}, last):
		return private
	}
	return public
}
