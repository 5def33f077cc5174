package gateway

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"github.com/agent-container/agent-container/config"
)

// attempts remembers whether the last connection to each allowed destination worked.
type attempts struct {
	mu     sync.Mutex
	worked map[string]bool
}

func (a *attempts) note(destination string, worked bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.worked == nil {
		a.worked = map[string]bool{}
	}
	if _, known := a.worked[destination]; known || len(a.worked) < maxLogLines {
		a.worked[destination] = worked
	}
}

// noteError leaves out what says nothing about the destination: a refusal of ours, or a client that left.
func (a *attempts) noteError(destination string, err error) {
	if status(err) != http.StatusForbidden && !errors.Is(err, context.Canceled) {
		a.note(destination, err == nil)
	}
}

// Unreachable reports whether some of hosts were tried, and each failed the last time. They are written as in allow_hosts.
func (g *Gateway) Unreachable(hosts []string) (tried bool) {
	g.attempts.mu.Lock()
	defer g.attempts.mu.Unlock()
	for destination, worked := range g.attempts.worked {
		if name, port, err := config.ParseHost(destination); err == nil && matches(hosts, name, port) {
			if worked {
				return false
			}
			tried = true
		}
	}
	return tried
}
