//go:build !linux

package guest

// Main refuses: containers run Linux, so other systems ship a Linux build as the guest.
func Main(string) int { return 1 }
