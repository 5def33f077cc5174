// Package idle lets a loop that polls files sleep while nothing happens to them.
//
// The loop still finds every change itself. The kernel's events only say when to look, and where they cannot be had, it polls on.
package idle

import "time"

const (
	// Longest is the usual time between two looks at files that are quiet. It finds what makes no event, such as a write through mmap.
	Longest = 30 * time.Second
	// retry is how long a loop polls once its directories could not be watched.
	retry = time.Minute
)

// settle is how long a loop polls after its start and after each event. A short run therefore watches nothing.
var settle = 3 * time.Second

// Pacer paces one loop.
type Pacer struct {
	// Dirs lists the directories whose entries the last look depended on. They need not exist. With none, the loop polls.
	Dirs func() []string
	// Longest, if set, replaces the constant. OnNetwork, if set, replaces it where another node may write, which makes no event here.
	Longest, OnNetwork time.Duration

	pollUntil time.Time
	events    chan struct{}
}

// Wait returns true when it is time to look again, which is after pause at the earliest, or false once done is closed.
func (p *Pacer) Wait(done <-chan struct{}, pause time.Duration) bool {
	if p.events == nil {
		p.events, p.pollUntil = make(chan struct{}, 1), time.Now().Add(settle)
	}
	rest := p.rest()
	if !sleep(done, nil, pause) {
		return false
	}
	if rest <= pause {
		return true
	}
	until := time.Now().Add(rest - pause)
	if !sleep(done, p.events, rest-pause) {
		return false
	}
	if time.Now().Before(until) {
		p.pollUntil = time.Now().Add(settle)
	}
	return true
}

// rest returns how long the loop may sleep if no event comes.
func (p *Pacer) rest() time.Duration {
	if time.Now().Before(p.pollUntil) {
		return 0
	}
	select {
	case <-p.events: // its watch is spent, so it is new below
	default:
	}
	dirs := p.Dirs()
	isNew, err := watch(p.events, dirs)
	switch {
	case err != nil:
		p.Close()
		p.pollUntil = time.Now().Add(retry)
		return 0
	case isNew || len(dirs) == 0: // something may have happened between the last look and the watch
		return 0
	case p.OnNetwork > 0 && !areLocal(dirs):
		return p.OnNetwork
	case p.Longest > 0:
		return p.Longest
	}
	return Longest
}

func sleep(done, wake <-chan struct{}, length time.Duration) (goesOn bool) {
	select {
	case <-done:
		return false
	case <-wake:
	case <-time.After(length):
	}
	return true
}

// Close gives up the watches.
func (p *Pacer) Close() { unwatch(p.events) }
