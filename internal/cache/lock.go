package cache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	lockPrefix = "lock-"
	heartbeat  = 3 * time.Second
	// abandonedAfter outlasts NFS attribute caching, which can hide a heartbeat for a minute.
	abandonedAfter = 90 * time.Second
)

// Lock takes the lock on dir, and calls waiting once if another process has it.
//
// flock may be local to a node, so the lock is a link that names its owner. An
// abandoned lock is not deleted, which would race, but outbid by the next number.
func Lock(ctx context.Context, dir string, waiting func(owner string)) (unlock func(), err error) {
	var lastBeat, seenAt time.Time
	for announced := false; ; {
		number := highestLock(dir)
		free := number == 0
		if owner, err := os.Readlink(lockPath(dir, number)); err == nil {
			if info, err := os.Lstat(lockPath(dir, number)); err == nil && !info.ModTime().Equal(lastBeat) {
				lastBeat, seenAt = info.ModTime(), time.Now() // our own clock, so skew does not matter
			}
			free = DiedHere(owner) || time.Since(seenAt) > abandonedAfter
			if !free && !announced {
				announced = true
				waiting(owner)
			}
		}
		if free {
			err := os.Symlink(Self(), lockPath(dir, number+1))
			if err == nil {
				return hold(dir, number+1), nil
			}
			if !errors.Is(err, fs.ErrExist) {
				return nil, err
			}
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func hold(dir string, number int) (unlock func()) {
	stop := keepFresh(lockPath(dir, number))
	return func() {
		stop()
		for n := 1; n <= number; n++ {
			_ = os.Remove(lockPath(dir, n))
		}
	}
}

// keepFresh touches path until stopped, which shows other nodes that its owner lives.
func keepFresh(path string) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case now := <-time.After(heartbeat):
				stamp := unix.NsecToTimeval(now.UnixNano())
				_ = unix.Lutimes(path, []unix.Timeval{stamp, stamp})
			}
		}
	}()
	return stop
}

func lockPath(dir string, number int) string {
	return filepath.Join(dir, lockPrefix+strconv.Itoa(number))
}

func highestLock(dir string) (highest int) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if digits, ok := strings.CutPrefix(entry.Name(), lockPrefix); ok {
			number, _ := strconv.Atoi(digits)
			highest = max(highest, number)
		}
	}
	return highest
}

// abandoned reports whether a process of this node died holding the lock on dir.
func abandoned(dir string) bool {
	number := highestLock(dir)
	if number == 0 {
		return false
	}
	owner, err := os.Readlink(lockPath(dir, number))
	return err == nil && DiedHere(owner)
}

const ownerFormat = "process %d on %s"

// Self names this process, in words that other nodes can show.
func Self() string {
	host, _ := os.Hostname()
	return fmt.Sprintf(ownerFormat, os.Getpid(), host)
}

// DiedHere reports whether owner was a process on this node that has ended.
func DiedHere(owner string) bool {
	var pid int
	var host string
	if _, err := fmt.Sscanf(owner, ownerFormat, &pid, &host); err != nil {
		return true
	}
	here, _ := os.Hostname()
	return host == here && errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
}
