package audit

import (
	"context"
	"slices"
	"strings"
	"time"
)

const (
	// interval is the least time between two looks.
	interval = time.Second
	// slowLook is a look that no local disk takes so long for. A file server is then asked less often.
	slowLook = time.Second
)

// suspects makes a file wait for a second look, since git passes through odd states while it makes a repository.
type suspects struct{ last, now map[string]bool }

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
	for pause := interval; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		start := time.Now()
		repositories := poller.Repositories(ctx)
		if ctx.Err() != nil {
			return
		}
		c := a.newCheck()
		c.live, found.last, found.now = found, found.now, map[string]bool{}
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
		case took > slowLook:
			pause = 10 * took
		default:
			pause = interval + took
		}
	}
}
