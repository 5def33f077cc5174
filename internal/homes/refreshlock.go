package homes

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/agent-container/agent-container/internal/cache"
)

// maxRefresh bounds how long one project's agent keeps the others from refreshing.
const maxRefresh = 15 * time.Second

// inLockDir calls do with a home, and the name there of the directory that the agent makes while it refreshes.
func (l *Login) inLockDir(home string, do func(root *os.Root, name string) error) (done bool) {
	root, err := os.OpenRoot(filepath.Join(l.base, home))
	if err != nil {
		return false
	}
	defer root.Close()
	return do(root, filepath.Join(l.vendor.State, l.vendor.Login.LockDir)) == nil
}

func (l *Login) isRefreshing() bool {
	return l.inLockDir(l.own, func(root *os.Root, name string) error {
		_, err := root.Lstat(name)
		return err
	})
}

// extendLock holds the agent's lock in other homes for as long as it is held in this one, and until they have
// the new login. Their agents wait, read the login again, and find that it needs no refresh.
func (l *Login) extendLock(ctx context.Context, others []string) {
	// Of the launchers that see their home locked, only the first acts: the others see its doing.
	dir := filepath.Join(l.Dir, "refresh")
	noWait, cancel := context.WithCancel(ctx)
	cancel()
	_ = os.Mkdir(dir, 0o700)
	unlock, err := cache.Lock(noWait, dir, func(string) {})
	if err != nil {
		return
	}
	defer unlock()
	if !l.isRefreshing() {
		return
	}
	for _, name := range others {
		if l.inLockDir(name, func(root *os.Root, lock string) error { return root.Mkdir(lock, 0o700) }) {
			defer l.inLockDir(name, (*os.Root).Remove)
		}
	}
	for start := time.Now(); l.isRefreshing() && time.Since(start) < maxRefresh && ctx.Err() == nil; {
		time.Sleep(glanceEvery)
	}
	_ = l.sync(ctx, l.files()[:1], running) // watch tries again
}
