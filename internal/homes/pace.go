package homes

import (
	"path/filepath"
	"time"

	"github.com/agent-container/agent-container/internal/idle"
)

// pacer lets watch sleep while the agent leaves its login alone. Only this node's agent and launchers write to its home.
func (l *Login) pacer() *idle.Pacer {
	pacer, state := &idle.Pacer{}, filepath.Join(l.base, l.own, l.vendor.State)
	pacer.Dirs = func() []string {
		pacer.Longest = 0
		if at := expiry(l.current(), l.vendor.Login.Expires); !at.IsZero() && time.Until(at) < dueWithin+idle.Longest {
			pacer.Longest = syncEvery // any run may refresh soon
		}
		return []string{filepath.Dir(filepath.Join(state, l.vendor.Login.File)), state}
	}
	return pacer
}
