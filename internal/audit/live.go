package audit

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/idle"
)

// interval is the least time between two looks.
const interval = time.Second

// suspects makes a file wait for a second look, since git passes through odd states while it makes a repository.
type suspects struct {
	last, now map[string]bool
	// dirs are those whose entries this look has depended on.
	dirs map[string]bool
}

func (s *suspects) confirm(path string) bool {
	s.now[path] = true
	return s.last[path]
}

// Guard makes new repositories harmless while the agent runs, since an editor on the host runs git every
// few seconds. It sends a message for each if said has room, and End repeats it. Call stop before End.
func (a *Audit) Guard(said chan<- string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		a.guard(ctx, said)
	}()
	return func() {
		cancel()
		<-stopped
	}
}

func (a *Audit) guard(ctx context.Context, said chan<- string) {
	poller, found, told := a.walk.Poller(), &suspects{}, map[string]bool{}
	pause := interval
	if len(a.walk.Unfinished()) > 0 { // the first look at a huge tree takes seconds
		pause = 0
	}
	pacer := idle.Pacer{Dirs: func() []string {
		if len(found.now) > 0 {
			return nil
		}
		return slices.AppendSeq(poller.Dirs(), maps.Keys(found.dirs))
	}}
	defer pacer.Close()
	for pacer.Wait(ctx.Done(), pause) {
		start := time.Now()
		repositories := poller.Repositories(ctx)
		if ctx.Err() != nil {
			return
		}
		c := a.newCheck()
		c.live, found.last, found.now, found.dirs = found, found.now, map[string]bool{}, map[string]bool{}
		c.checkGit(repositories)
		c.close()

		fresh := slices.DeleteFunc(c.SetAside, func(aside string) bool {
			path, _, _ := strings.Cut(aside, a.Suffix)
			defer func() { told[path] = true }()
			return told[path]
		})
		for _, message := range (Report{SetAside: fresh}).Messages() {
			select {
			case said <- message:
			default:
			}
		}
		switch took := time.Since(start); {
		case len(found.now) > 0:
			pause = interval
		case a.OnNetwork: // many users share a file server
			pause = interval + 10*took
		default:
			pause = interval + min(3*took, interval)
		}
	}
}
