// Package wire is the protocol between the launcher and the guest.
//
// One byte stream joins them, multiplexed by yamux. The launcher opens four
// streams: control, then the command's input, output and error. Each later
// stream is a network connection, and starts with a 16-bit number: from the
// guest, the index of its listener, or Lookups or Connections; from the launcher, the port to reach, or Requests.
//
// Control messages are gob, which keeps strings that are not UTF-8 intact.
package wire

import "os"

// GuestFlag makes the binary act as the guest, if it is the first argument.
const GuestFlag = "--guest"

// How the guest finds its stream, as the second argument.
const (
	OverStdio      = "stdio"
	OverDescriptor = "fd3"
)

// Setup is the launcher's first message.
type Setup struct {
	// Confined asks the guest to check that it has its own processes and no capabilities.
	Confined bool
	// Fence is the one that was planned. A guest that finds itself in HostNetwork, the launcher's namespace, uses the filter.
	Fence       Fence
	HostNetwork string
	// Kernel identifies the launcher's kernel. Under another one, as in a VM, inodes differ.
	Kernel string
	Mounts []Mount
	Listen []Listener
}

// Listener leads from inside to the launcher. It is a Unix socket if Path is set, and else a port; 0 takes a free one.
type Listener struct {
	Port uint16
	Path string
}

// Mount is what the guest should find at a path.
type Mount struct {
	Path          string
	ReadOnly      bool
	Inode         uint64 // of a directory; 0 for a file
	ExpectedEntry string // a name in the directory
}

// Command is the launcher's second message. With no Argv the run ends at once.
type Command struct {
	Argv []string
	Env  []string // over the image's
	// Locale is set like Env, unless the image lacks that locale.
	Locale []string
	// Prepend adds to lists such as PATH.
	Prepend         map[string]string
	Dir             string
	Umask           int
	Terminal        *Size // input and output are a terminal of this size
	ErrToTerminal   bool
	ReportListeners bool
	// FakeOwners makes changes of owner succeed and do nothing, so packages install without real root.
	FakeOwners bool
}

// Size is a terminal's size.
type Size struct{ Rows, Cols uint16 }

// Order is every later message from the launcher.
type Order struct {
	Signal string // by name, since numbers differ between macOS and Linux
	Resize *Size
}

// EventKind says what an Event reports.
type EventKind int

// The kinds of event.
const (
	Ready      EventKind = iota // Ports are listening; Text, if set, says why connections are not mediated
	Failed                      // Text says why the run cannot go on; Code is the exit code, if not ours
	ImageHangs                  // the image's filesystem does not answer
	Warning                     // Text is for the user
	Started                     // the command has
	Listening                   // the command listens on Ports
	Stopped                     // the command was suspended
	Exited                      // with Code; the rest of its output follows
)

// Event is every message from the guest.
type Event struct {
	Kind  EventKind
	Text  string
	Code  int
	Ports []uint16
}

// Network identifies this process's network namespace.
func Network() string {
	name, _ := os.Readlink("/proc/self/ns/net")
	return name
}

// NodeUsesProxy makes Node's fetch read the proxy variables. It slows every start of Node, so it is set only where there is no other way out.
const NodeUsesProxy = "NODE_USE_ENV_PROXY"

// ImageBashEnv holds the image's own BASH_ENV inside, for a script that has taken its place.
const ImageBashEnv = "AGENT_CONTAINER_IMAGE_BASH_ENV"

// ServicePath is the socket inside that leads to a service of the launcher's.
func ServicePath(name string) string { return "/dev/shm/agent-container." + name }
