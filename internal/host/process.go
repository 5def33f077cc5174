package host

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/agent-container/agent-container/internal/paths"
)

// Process names a process in a line that can be stored, and judged later on any node:
//
//	process PID on NODE in SPACE since START
//
// SPACE identifies the boot and the PID namespace. START tells the process from a later one with its PID.
// Format 1 has only the PID and the node.
type Process string

const processFormat = "process %d on %s in %s since %s"

// Liveness is what can be told about a process from here.
type Liveness int

// A process is Unknown if it is on another node or in another PID namespace.
const (
	Unknown Liveness = iota
	Alive
	Dead
)

// Self names this process.
var Self = sync.OnceValue(func() Process { return ProcessOf(os.Getpid()) })

// ProcessOf names a process of this PID namespace.
func ProcessOf(pid int) Process {
	started, _ := startTime(pid)
	return Process(fmt.Sprintf(processFormat, pid, Node(), pidSpace(), started))
}

// Node is this machine's name.
func Node() string {
	name, _ := os.Hostname()
	return name
}

// Kernel identifies this boot of this kernel.
var Kernel = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
})

var pidSpace = sync.OnceValue(func() string {
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return paths.Digest(Kernel(), namespace)
})

// startTime is in clock ticks since boot, or "0" where /proc does not say.
func startTime(pid int) (ticks string, isZombie bool) {
	const stateField, startField = 0, 19 // counted from the end of the program's name, which may hold anything
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndex(string(stat), ")")+1:]))
	if len(fields) <= startField {
		return "0", false
	}
	return fields[startField], fields[stateField] == "Z"
}

func (p Process) parse() (pid int, node, space, started string) {
	_, _ = fmt.Sscanf(string(p), processFormat, &pid, &node, &space, &started)
	return pid, node, space, started
}

// PID is the process's id, which means something here only if it is Alive.
func (p Process) PID() int {
	pid, _, _, _ := p.parse()
	return pid
}

// String is the part that a person can use.
func (p Process) String() string {
	pid, node, _, _ := p.parse()
	return fmt.Sprintf("process %d on %s", pid, node)
}

// Liveness judges the process. A line that names none is Dead.
func (p Process) Liveness() Liveness {
	pid, node, space, started := p.parse()
	switch {
	case pid <= 0:
		return Dead
	case node != Node() || space != "" && space != pidSpace():
		return Unknown
	case errors.Is(syscall.Kill(pid, 0), syscall.ESRCH):
		return Dead
	}
	if now, isZombie := startTime(pid); isZombie || started != "" && now != "0" && now != started {
		return Dead
	}
	return Alive
}
