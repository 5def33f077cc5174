package control

import (
	"net"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// isUsersOwn is true of the user's processes outside every sandbox. The socket's directory keeps other users out already,
// but a sandbox that was started with another TMPDIR does not know to hide it.
func isUsersOwn(conn *net.UnixConn) bool {
	var peer *unix.Ucred
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { peer, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	if peer == nil || int(peer.Uid) != os.Getuid() {
		return false
	}
	theirs, found := namespaceDepth(strconv.Itoa(int(peer.Pid)))
	ours, _ := namespaceDepth("self")
	return found && theirs == ours
}

// namespaceDepth counts the PID namespaces that a process is in. Every sandbox adds one.
func namespaceDepth(pid string) (depth int, found bool) {
	status, err := os.ReadFile("/proc/" + pid + "/status")
	_, rest, _ := strings.Cut(string(status), "\nNSpid:")
	ids, _, _ := strings.Cut(rest, "\n")
	return len(strings.Fields(ids)), err == nil
}
