//go:build !linux

package peer

import "net/netip"

// stranger knows of none: macOS has no public way to ask who owns a TCP socket, and is rarely shared.
func stranger(_, _ netip.AddrPort) string { return "" }
