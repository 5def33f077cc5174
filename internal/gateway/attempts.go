package gateway

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"sync"

	"github.com/agent-container/agent-container/config"
)

// attempts remembers how the connections to each allowed destination went.
type attempts struct {
	mu           sync.Mutex
	destinations map[string]attempt
	// tried is closed at the first attempt on one of watched.
	watched []string
	tried   chan struct{}
}

type attempt struct{ everConnected, lastFailed, lastWorked bool }

func isAmong(hosts []string, destination string) bool {
	name, port, err := config.ParseHost(destination)
	return err == nil && matches(hosts, name, port)
}

func (a *attempts) update(destination string, change func(*attempt)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.destinations == nil {
		a.destinations = map[string]attempt{}
	}
	if known, found := a.destinations[destination]; found || len(a.destinations) < maxLogLines {
		change(&known)
		a.destinations[destination] = known
	}
	if isAmong(a.watched, destination) {
		a.watched = nil
		close(a.tried)
	}
}

func (a *attempts) begin(destination string) { a.update(destination, func(*attempt) {}) }

func (a *attempts) connected(destination string) {
	a.update(destination, func(t *attempt) { t.everConnected = true })
}

func (a *attempts) note(destination string, worked bool) {
	a.update(destination, func(t *attempt) {
		*t = attempt{everConnected: t.everConnected || worked, lastFailed: !worked, lastWorked: worked}
	})
}

// noteError leaves out what says nothing about the destination: a refusal of ours, or a client that left.
func (a *attempts) noteError(destination string, err error) {
	if status(err) != http.StatusForbidden && !errors.Is(err, context.Canceled) {
		a.note(destination, err == nil)
	}
}

func (a *attempts) any(hosts []string, fits func(attempt) bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for destination, t := range a.destinations {
		if fits(t) && isAmong(hosts, destination) {
			return true
		}
	}
	return false
}

// first returns a channel that is closed once one of hosts has been tried. It serves one caller.
func (a *attempts) first(hosts []string) <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.watched, a.tried = hosts, make(chan struct{})
	return a.tried
}

func (a *attempts) everReached(hosts []string) bool {
	return a.any(hosts, func(t attempt) bool { return t.everConnected })
}

// Unreachable reports whether some of hosts were tried, and each failed the last time. They are written as in allow_hosts.
func (g *Gateway) Unreachable(hosts []string) bool {
	return g.attempts.any(hosts, func(t attempt) bool { return t.lastFailed }) && !g.attempts.any(hosts, func(t attempt) bool { return t.lastWorked })
}

// tracked notes each request of a transport from before its connection is made, and keeps it from deny_hosts.
type tracked struct {
	transport *http.Transport
	*Gateway
}

func (t tracked) RoundTrip(request *http.Request) (*http.Response, error) {
	destination := WithPort(request.URL)
	if err := t.checkDenied(request.Context(), destination); err != nil {
		return nil, err
	}
	t.attempts.begin(destination)
	// A model may think for minutes before it answers.
	trace := &httptrace.ClientTrace{}
	if t.network.Relay == nil { // a connection to that says nothing yet
		trace.GotConn = func(httptrace.GotConnInfo) { t.attempts.connected(destination) }
	}
	response, err := t.transport.RoundTrip(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
	if err != nil {
		t.attempts.noteError(destination, err)
	} else {
		t.attempts.note(destination, response.StatusCode < http.StatusBadGateway)
	}
	return response, err
}
