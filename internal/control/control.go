// Package control is the socket through which later commands reach a live run's launcher.
//
// A connection carries one Request and its Reply. After those of Attach and Exec, it belongs to the terminal or the command.
package control

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/wire"
)

// Action is what a Request asks for.
type Action string

// The actions. Their names are fixed, since a run may outlive an upgrade.
const (
	Status Action = "status"
	Attach Action = "attach"
	Exec   Action = "exec"
	Allow  Action = "allow"
	Stop   Action = "stop"
)

// Request is a command's question.
type Request struct {
	Action Action `json:"action"`
	// The rest is for Allow.
	AllowHosts []string        `json:"allow_hosts,omitempty"`
	Publish    config.PortList `json:"publish,omitempty"`
	HostPorts  config.PortList `json:"host_ports,omitempty"`
}

// Reply is the launcher's answer.
type Reply struct {
	Error    string        `json:"error,omitempty"`
	Activity runs.Activity `json:"activity"`
}

// ErrNoAnswer means that the launcher was not reached, or is suspended.
var ErrNoAnswer = errors.New("its launcher does not answer")

// ask sends a request. It closes conn if that takes longer than patience.
func ask(conn io.ReadWriteCloser, request Request, patience time.Duration) (reply Reply, err error) {
	defer time.AfterFunc(patience, func() { _ = conn.Close() }).Stop()
	if cmp.Or(wire.Send(conn, request), wire.Receive(conn, &reply)) != nil {
		return reply, ErrNoAnswer
	}
	if reply.Error != "" {
		return reply, errors.New(reply.Error)
	}
	return reply, nil
}

// Handler answers a request. If then is set, it is given the connection after the reply.
type Handler func(Request) (activity runs.Activity, then func(net.Conn), err error)

// Serve answers the user's own commands at path, until stop is called.
func Serve(path string, handle Handler) (stop func(), err error) {
	var listener *net.UnixListener
	err = withShortName(path, func(address *net.UnixAddr) (err error) {
		listener, err = net.ListenUnix("unix", address)
		return err
	})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	var replying sync.RWMutex // so that the reply to Stop is sent before the process ends
	go func() {
		for {
			conn, err := wire.Accept(listener)
			if err != nil {
				return
			}
			go answer(conn.(*net.UnixConn), handle, replying.RLocker())
		}
	}()
	return func() {
		_, _ = os.Remove(path), listener.Close()
		replying.Lock()
		defer replying.Unlock()
	}, nil
}

func answer(conn *net.UnixConn, handle Handler, replying sync.Locker) {
	defer conn.Close()
	var request Request
	if !isUsersOwn(conn) || wire.Receive(conn, &request) != nil {
		return
	}
	replying.Lock()
	activity, then, err := handle(request)
	reply := Reply{Activity: activity}
	if err != nil {
		reply.Error = err.Error()
	}
	_ = wire.Send(conn, reply) // then sees a connection that is lost
	replying.Unlock()
	if err == nil && then != nil {
		then(conn)
	}
}

// dial connects to the socket at path, on this node.
func dial(path string) (conn *net.UnixConn, err error) {
	err = withShortName(path, func(address *net.UnixAddr) (err error) {
		conn, err = net.DialUnix("unix", nil, address)
		return err
	})
	return conn, err
}

// withShortName gets around the limit on a socket's name, which a long TMPDIR can pass.
func withShortName(path string, use func(*net.UnixAddr) error) error {
	const longest = 100
	if len(path) > longest && runtime.GOOS == "linux" {
		dir, err := os.Open(filepath.Dir(path))
		if err != nil {
			return err
		}
		defer dir.Close()
		path = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), filepath.Base(path))
	}
	return use(&net.UnixAddr{Name: path, Net: "unix"})
}
