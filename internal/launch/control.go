package launch

import (
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/control"
	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/session"
	"github.com/agent-container/agent-container/internal/wire"
)

// controller answers the commands that reach a run through its socket.
type controller struct {
	config *config.Config
	// record is a copy, since the run's own changes while requests are answered.
	record runs.Run
	// stop closes stopped, and ends whatever else the run is doing.
	stop    func()
	stopped chan struct{}
	// started is closed once the first command runs, and over once the run has ended.
	started, over chan struct{}
	begin         func()
	current       atomic.Pointer[liveSandbox]
}

// liveSandbox is a sandbox whose command has started.
type liveSandbox struct {
	*session.Session
	streams *streams

	mu      sync.Mutex
	allowed []string
}

func controlOf(ready prepare.Ready, record *runs.Run) *runs.Control {
	return &runs.Control{Socket: jsonfile.Path(filepath.Join(ready.Approved.Host().Local, "control-"+record.ID)), Program: jsonfile.Path(ready.Runtime.Guest)}
}

// serveControl opens the socket beside the start of the run. cancel ends the run's context.
func serveControl(ready prepare.Ready, record *runs.Run, cancel func(error)) (c *controller, end func()) {
	c = &controller{config: ready.Approved.Config(), record: *record, stopped: make(chan struct{}), started: make(chan struct{}), over: make(chan struct{})}
	c.begin = sync.OnceFunc(func() { close(c.started) })
	c.stop = sync.OnceFunc(func() {
		close(c.stopped)
		cancel(session.ExitError{Code: 143, Text: "the run was stopped"})
	})
	var serving sync.WaitGroup
	serving.Go(func() {
		var stopServing func()
		err := ready.Approved.Host().CheckLocal(true)
		if err == nil {
			stopServing, err = control.Serve(string(c.record.Control.Socket), c.answer)
		}
		if err == nil {
			defer stopServing()
		} else {
			ready.Runtime.Engine.Options.Console.Say("attach, allow and exec --in will not reach this run: %v", ready.Runtime.ExplainScratch(err))
		}
		c.saveActivity()
		<-c.over
	})
	return c, func() {
		close(c.over)
		serving.Wait()
	}
}

// saveActivity shows a detached run's start to the command that waits for it, and a job's activity to ps on a login node.
func (c *controller) saveActivity() {
	const every = 5 * time.Second
	if !c.record.Detached && c.record.Job == "" {
		return
	}
	if _, err := c.sandbox(); err != nil {
		return
	}
	var saved *runs.Activity
	for {
		if now := c.current.Load().activity(); !reflect.DeepEqual(saved, &now) && c.record.SaveActivity(now) == nil {
			saved = &now
		}
		if c.record.Job == "" {
			return
		}
		select {
		case <-c.over:
			return
		case <-time.After(every):
		}
	}
}

// follow makes a sandbox the one that requests are about, from when its command starts.
func (c *controller) follow(run *session.Session, streams *streams) *liveSandbox {
	live := &liveSandbox{Session: run, streams: streams}
	run.Stop = c.stopped
	run.Started = func() {
		c.current.Store(live)
		c.begin()
	}
	return live
}

// sandbox waits for the command to start.
func (c *controller) sandbox() (*liveSandbox, error) {
	select {
	case <-c.started:
		return c.current.Load(), nil
	case <-c.over:
		return nil, session.ErrEnded
	}
}

func (c *controller) answer(request control.Request) (activity runs.Activity, then func(net.Conn), err error) {
	if request.Action == control.Stop {
		c.stop()
		return activity, nil, nil
	}
	if request.Action == control.Status && c.current.Load() == nil {
		return activity, nil, nil
	}
	live, err := c.sandbox()
	if err != nil {
		return activity, nil, err
	}
	switch request.Action {
	case control.Status:
		return live.activity(), nil, nil
	case control.Allow:
		return activity, nil, live.widen(c.config, request)
	case control.Exec:
		stream, err := live.OpenExec()
		return activity, func(conn net.Conn) { wire.Join(conn, stream) }, err
	case control.Attach:
		if live.streams.screen == nil {
			return activity, nil, errors.New("the run has no terminal")
		}
		return activity, live.streams.screen.Serve, nil
	default:
		return activity, nil, fmt.Errorf("the run was started by an earlier agent-container, which cannot %s; start another run", request.Action)
	}
}

func (s *liveSandbox) activity() runs.Activity {
	const most = 100 // of what an agent can make many of, so that a reply stays small
	listening, blocked := s.Listening(), s.stillBlocked(s.Gateway.Log.Blocked())
	return runs.Activity{
		Listening: listening[:min(len(listening), most)], BlockedHosts: blocked[max(0, len(blocked)-most):],
		Published: s.Published(), Usage: s.streams.usageSoFar(),
	}
}

// stillBlocked leaves out the hosts that were allowed since.
func (s *liveSandbox) stillBlocked(hosts []string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(hosts, func(host string) bool { return gateway.Covers(s.allowed, host) })
}

// widen opens the ports first, since only they can fail.
func (s *liveSandbox) widen(cfg *config.Config, request control.Request) error {
	if s.Spec.HostNetwork {
		return errors.New("the run has --network host, so it shares every host and port with this node already")
	}
	if err := cfg.CheckWidening(config.Settings{AllowHosts: request.AllowHosts, Publish: request.Publish, HostPorts: request.HostPorts}); err != nil {
		return err
	}
	if i := slices.IndexFunc(request.AllowHosts, s.Plan.Policy.Denies); i >= 0 {
		return fmt.Errorf("%s is in the run's deny_hosts, which nothing overrules; start another run without that entry", request.AllowHosts[i])
	}
	for _, ports := range request.Publish {
		if err := s.Publish(ports); err != nil {
			return err
		}
	}
	for _, ports := range request.HostPorts {
		if err := s.AllowHostPort(ports); err != nil {
			return err
		}
	}
	s.Gateway.AllowHosts(request.AllowHosts...)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.allowed = append(s.allowed, request.AllowHosts...)
	return nil
}
