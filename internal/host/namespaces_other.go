//go:build !linux

package host

// NoNetworkNamespaces is false, since containers run in a virtual machine.
func (Facts) NoNetworkNamespaces() bool { return false }
