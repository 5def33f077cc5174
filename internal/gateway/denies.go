package gateway

import (
	"net/netip"

	"github.com/agent-container/agent-container/config"
)

// Denies reports whether deny_hosts overrules a value of allow_hosts.
func (p Policy) Denies(allowed string) bool {
	host, port, _ := config.ParseHost(allowed)
	address, err := netip.ParseAddr(host)
	return p.deniesName(host, port) || err == nil && p.deniesAddress(address, port)
}

// Covers reports whether one of some values of allow_hosts makes another needless.
func Covers(allowed []string, other string) bool {
	host, port, _ := config.ParseHost(other)
	return matches(allowed, host, port)
}
