//go:build !linux

package control

import "net"

// isUsersOwn relies on the socket's private directory. Sandboxes are in a virtual machine, which a socket does not cross.
func isUsersOwn(*net.UnixConn) bool { return true }
