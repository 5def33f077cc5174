package homes

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/host"
)

const (
	// glanceEvery is how often the run's own login file is looked at. It bounds how long others hold a spent token.
	glanceEvery = 25 * time.Millisecond
	// syncEvery is how often the other homes in use are read, for a run whose launcher is gone or suspended.
	syncEvery = 2 * time.Second
	// dueWithin covers the five minutes before its expiry in which an agent refreshes a login, and the time until the next sync.
	dueWithin = 5*time.Minute + 2*syncEvery
	// turnLength is how long a run has to refresh a login that is due, before the others start too.
	turnLength = 30 * time.Second
	// lockPatience outlasts a lock that was abandoned on another node.
	lockPatience = 2 * time.Minute
	// runLife bounds how long the home of a run that died on another node counts as in use.
	runLife = 30 * 24 * time.Hour
)

// loginRun is a run whose home may hold a newer login than the record. It outlives a launcher that is killed,
// so the next run of any project finds what that agent saved.
type loginRun struct {
	link, home string
	owner      host.Process
}

func (l *Login) runsDir() string { return filepath.Join(l.Dir, "runs") }

func (l *Login) runs() (runs []loginRun) {
	entries, _ := os.ReadDir(l.runsDir())
	for _, entry := range entries {
		link := filepath.Join(l.runsDir(), entry.Name())
		target, _ := os.Readlink(link)
		if home, owner, found := strings.Cut(target, "\n"); found {
			runs = append(runs, loginRun{link: link, home: home, owner: host.Process(owner)})
		}
	}
	return runs
}

func (r loginRun) isOver() bool {
	if liveness := r.owner.Liveness(); liveness != host.Unknown {
		return liveness == host.Dead
	}
	info, err := os.Lstat(r.link)
	return err == nil && time.Since(info.ModTime()) > runLife
}

// Share gives the run's home the login, and keeps the two in step until end is called, once the sandbox is gone.
// The home must exist. mayRefresh says that the agent will use the login. Even after an error, the run can go on.
func (l *Login) Share(ctx context.Context, mayRefresh bool, say func(string, ...any)) (end func() error, err error) {
	var over []string
	for _, run := range l.runs() {
		if run.isOver() {
			over = append(over, run.link)
		}
	}
	link := filepath.Join(l.runsDir(), rand.Text())
	err = errors.Join(os.MkdirAll(l.runsDir(), 0o700), os.Symlink(l.own+"\n"+string(host.Self()), link))

	endTurn := func() {}
	if mayRefresh && l.isDue() {
		endTurn = l.awaitTurn(ctx, say)
	}
	patient, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	if err = errors.Join(err, l.sync(patient, l.files(), starting)); err == nil {
		for _, link := range over {
			_ = os.Remove(link)
		}
	}

	// An agent that is being stopped may still refresh.
	lasting := context.WithoutCancel(ctx)
	live, stop := context.WithCancel(lasting)
	var watching sync.WaitGroup
	watching.Go(func() { l.watch(live, endTurn) })
	return func() error {
		stop()
		watching.Wait()
		defer endTurn()
		brief, cancel := context.WithTimeout(lasting, 10*time.Second)
		defer cancel()
		if err := l.sync(brief, l.files(), ending); err != nil {
			return err
		}
		_ = os.Remove(link)
		return nil
	}, err
}

func (l *Login) isDue() bool {
	at := expiry(l.current(), l.vendor.Login.Expires)
	return !at.IsZero() && time.Until(at) < dueWithin
}

// awaitTurn lets one run at a time start with a login that is due. An agent's own locks end at its home,
// so runs of two projects would both spend the refresh token.
func (l *Login) awaitTurn(ctx context.Context, say func(string, ...any)) (endTurn func()) {
	ctx, cancel := context.WithTimeout(ctx, turnLength+10*time.Second)
	defer cancel()
	slow := time.AfterFunc(5*time.Second, func() { say("waiting for another run to refresh %s's login", l.vendor.Name) })
	defer slow.Stop()
	unlock, err := cache.Lock(ctx, l.runsDir(), func(string) {})
	if err != nil {
		return func() {}
	}
	endTurn = sync.OnceFunc(unlock)
	if !l.isDue() {
		endTurn()
	}
	time.AfterFunc(turnLength, endTurn)
	return endTurn
}

// watch passes on each change until ctx ends. It polls, since a network filesystem tells of no change on another node.
func (l *Login) watch(ctx context.Context, refreshed func()) {
	main := l.files()[:1]
	path := filepath.Join(l.base, l.own, main[0].name)
	last, _ := os.Lstat(path)
	synced, rivals, wasHeld := time.Now(), l.rivals(), false
	pacer := l.pacer()
	defer pacer.Close()
	for pacer.Wait(ctx.Done(), glanceEvery) {
		isHeld := len(rivals) > 0 && l.isRefreshing()
		if isHeld && !wasHeld {
			l.extendLock(ctx, rivals)
		}
		wasHeld = isHeld
		info, _ := os.Lstat(path)
		if isUnchanged(last, info) && time.Since(synced) < syncEvery {
			continue
		}
		last, synced = info, time.Now()
		// After an error it tries again, and the end of the run reports it.
		if l.sync(ctx, main, running) == nil && !l.isDue() {
			refreshed()
		}
		rivals = l.rivals()
	}
}

// rivals lists the other projects' homes whose agents may refresh at any moment. It is mostly empty, which spares the file server.
func (l *Login) rivals() []string {
	others := slices.DeleteFunc(l.inUse(), func(home string) bool { return home == l.own || home == l.old })
	if len(others) == 0 || l.vendor.Login.LockDir == "" || !l.isDue() {
		return nil
	}
	return others
}

func isUnchanged(before, after fs.FileInfo) bool {
	if before == nil || after == nil {
		return before == nil && after == nil
	}
	return os.SameFile(before, after) && before.Size() == after.Size() && before.ModTime().Equal(after.ModTime())
}
