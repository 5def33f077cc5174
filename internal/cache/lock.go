package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/host"
)

const (
	lockPrefix = "lock-"
	heartbeat  = 3 * time.Second
	// abandonedAfter outlasts NFS attribute caching, which can hide a heartbeat for a minute.
	abandonedAfter = 90 * time.Second
)

// Lock takes the lock on dir, and calls waiting once if another process has it.
//
// flock may be local to a node, so a claim is a numbered link that names its owner. A process
// makes its claim first and looks at the others afterwards, so of any two at least one sees the
// other and withdraws. Only the holder removes abandoned claims, so none is replaced meanwhile.
func Lock(ctx context.Context, dir string, waiting func(owner string)) (unlock func(), err error) {
	return newLocker(dir).lock(ctx, waiting)
}

// claim is one link, as last seen.
type claim struct {
	number int
	owner  host.Process
	beat   int64
}

// locker is one call of Lock.
type locker struct {
	dir string
	// self has a random end, since a process may call Lock twice at once.
	self     host.Process
	patience time.Duration
	// seenAt is by our own clock, so skew does not matter.
	seenAt map[claim]time.Time
}

func newLocker(dir string) *locker {
	return &locker{dir: dir, self: host.Self() + host.Process(" as "+rand.Text()[:8]), patience: abandonedAfter, seenAt: map[claim]time.Time{}}
}

func (l *locker) lock(ctx context.Context, waiting func(owner string)) (unlock func(), err error) {
	for announced := false; ; {
		claims, err := readClaims(l.dir)
		if err != nil {
			return nil, err
		}
		if rival, found := l.liveRival(claims); !found {
			next := 1
			for _, c := range claims {
				next = max(next, c.number+1)
			}
			if unlock, err := l.try(next); unlock != nil || err != nil {
				return unlock, err
			}
		} else if !announced {
			announced = true
			waiting(rival.String())
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(25*time.Millisecond + mathrand.N(50*time.Millisecond)): // two that withdrew must not meet again
		}
	}
}

// try claims a number, however long ago that was chosen. It returns nil if another process was quicker.
func (l *locker) try(number int) (unlock func(), err error) {
	path := lockPath(l.dir, number)
	// NFS can answer "exists" to a repeated request that succeeded, so the listing decides.
	if err := os.Symlink(string(l.self), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	withdraw := func() {
		if owner, _ := os.Readlink(path); owner == string(l.self) { // it may have been taken for abandoned
			_ = os.Remove(path)
		}
	}
	claims, err := readClaims(l.dir)
	isOurs := func(c claim) bool { return c.owner == l.self }
	if _, found := l.liveRival(claims); found || !slices.ContainsFunc(claims, isOurs) {
		withdraw()
		return nil, err
	}
	for _, c := range claims {
		if c.number != number {
			_ = os.Remove(lockPath(l.dir, c.number))
		}
	}
	stop := KeepFresh(path, heartbeat)
	return func() {
		stop()
		withdraw()
	}, nil
}

// liveRival returns the owner of another claim that is not abandoned.
func (l *locker) liveRival(claims []claim) (rival host.Process, found bool) {
	seenAt := map[claim]time.Time{}
	for _, c := range claims {
		since, seen := l.seenAt[c]
		if !seen {
			since = time.Now()
		}
		seenAt[c] = since
		if c.owner != l.self && c.isLive(time.Since(since) > l.patience) {
			rival, found = c.owner, true
		}
	}
	l.seenAt = seenAt
	return rival, found
}

// isLive goes by the heartbeat unless the owner can be seen from here, where a suspended one keeps its lock.
func (c claim) isLive(isSilent bool) bool {
	liveness := c.owner.Liveness()
	// Without a start time, which format 1 and macOS lack, the PID may be another process's by now.
	isCertain := liveness == host.Alive && runtime.GOOS == "linux" && strings.HasPrefix(string(c.owner), string(host.ProcessOf(c.owner.PID())))
	return isCertain || liveness != host.Dead && !isSilent
}

func lockPath(dir string, number int) string {
	return filepath.Join(dir, lockPrefix+strconv.Itoa(number))
}

func readClaims(dir string) (claims []claim, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		digits, isLock := strings.CutPrefix(entry.Name(), lockPrefix)
		number, err := strconv.Atoi(digits)
		if !isLock || err != nil {
			continue
		}
		owner, linkErr := os.Readlink(lockPath(dir, number))
		info, statErr := os.Lstat(lockPath(dir, number))
		switch err := errors.Join(linkErr, statErr); {
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESTALE): // just released
		case errors.Is(err, unix.EINVAL): // no link, so it names no owner
			claims = append(claims, claim{number: number})
		case err != nil:
			return nil, err
		default:
			claims = append(claims, claim{number: number, owner: host.Process(owner), beat: info.ModTime().UnixNano()})
		}
	}
	return claims, nil
}

// abandoned reports whether a process of this node died holding the lock on dir.
func abandoned(dir string) bool {
	claims, _ := readClaims(dir)
	return slices.ContainsFunc(claims, func(c claim) bool { return c.owner.Liveness() == host.Dead })
}

// isLocked answers at one look, so it has to compare two nodes' clocks, and leaves a wide margin.
func isLocked(dir string) bool {
	const margin = 24 * time.Hour
	claims, _ := readClaims(dir)
	return slices.ContainsFunc(claims, func(c claim) bool { return c.isLive(time.Since(time.Unix(0, c.beat)) > margin) })
}

// KeepFresh touches path until stop returns, which shows other nodes that its owner lives. It follows no link.
func KeepFresh(path string, every time.Duration) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var touching sync.WaitGroup
	touching.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case now := <-time.After(every):
				stamp := unix.NsecToTimeval(now.UnixNano())
				_ = unix.Lutimes(path, []unix.Timeval{stamp, stamp})
			}
		}
	})
	return func() {
		cancel()
		touching.Wait()
	}
}
