// Package uncovered notices the hidden paths that a running sandbox has come to show. The kernel drops a
// mount when the host replaces the file under it, and a file that appears later never had one.
package uncovered

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/idle"
	"github.com/agent-container/agent-container/internal/plan"
)

// interval is the time between looks. Polling also sees what another NFS client does, which inotify does not.
const interval = 500 * time.Millisecond

// Watch looks at the hidden paths until it is ended.
type Watch struct {
	// Warnings are for the user, at once.
	Warnings <-chan string

	// waiting maps each path that has not been found yet to the identity of the covered file, or to "".
	waiting map[string]string
	known   map[string]bool
	// listed holds the time of each glob's directory when it was last read.
	listed map[plan.Glob]time.Time
	found  []string
	stop   context.CancelFunc
	done   chan struct{}
}

// Begin must come before the mounts are made.
func Begin(hidden plan.Hidden) *Watch {
	ctx, stop := context.WithCancel(context.Background())
	warnings := make(chan string)
	w := &Watch{
		Warnings: warnings, waiting: map[string]string{}, known: map[string]bool{}, listed: map[plan.Glob]time.Time{},
		stop: stop, done: make(chan struct{}),
	}
	for _, path := range hidden.Absent {
		w.waiting[path], w.known[path] = "", true
	}
	for _, path := range hidden.Covered {
		w.waiting[path], w.known[path] = identity(path), true
	}
	for _, glob := range hidden.Globs {
		w.listed[glob] = time.Time{}
	}
	go w.poll(ctx, warnings)
	return w
}

// End takes a last look, and returns every path that was uncovered.
func (w *Watch) End() []string {
	w.stop()
	<-w.done
	w.look()
	return w.found
}

func (w *Watch) poll(ctx context.Context, warnings chan<- string) {
	defer close(w.done)
	pacer := idle.Pacer{Dirs: w.dirs, OnNetwork: 4 * interval}
	defer pacer.Close()
	for len(w.waiting)+len(w.listed) > 0 && pacer.Wait(ctx.Done(), interval) {
		if fresh := w.look(); len(fresh) > 0 {
			select {
			case <-ctx.Done():
			case warnings <- "the agent can read these now, since they were replaced or created after the run began; end the run and start another to hide them:" + console.Listing(fresh):
			}
		}
	}
}

// dirs lists where a path could be uncovered.
func (w *Watch) dirs() (dirs []string) {
	for glob := range w.listed {
		dirs = append(dirs, glob.Dir)
	}
	for path := range w.waiting {
		dirs = append(dirs, filepath.Dir(path))
	}
	return slices.Compact(slices.Sorted(slices.Values(dirs)))
}

// look returns the paths that were uncovered since the last time.
func (w *Watch) look() (fresh []string) {
	for glob := range w.listed {
		w.addMatches(glob)
	}
	for path, covered := range w.waiting {
		if now := identity(path); now != "" && now != covered {
			fresh = append(fresh, path)
			delete(w.waiting, path)
		}
	}
	slices.Sort(fresh)
	w.found = append(w.found, fresh...)
	return fresh
}

// addMatches reads a glob's directory, if that has changed.
func (w *Watch) addMatches(glob plan.Glob) {
	info, err := os.Lstat(glob.Dir)
	if err != nil || !info.IsDir() || info.ModTime().Equal(w.listed[glob]) {
		return
	}
	// Some filesystems keep whole seconds, so a recent time does not rule out a second change.
	if time.Since(info.ModTime()).Abs() > 2*time.Second {
		w.listed[glob] = info.ModTime()
	}
	entries, _ := os.ReadDir(glob.Dir)
	for _, entry := range entries {
		if !doublestar.MatchUnvalidated(glob.Name, entry.Name()) {
			continue
		}
		// A link holds no secret of its own, and its target is watched if it was there at the start.
		if path := filepath.Join(glob.Dir, entry.Name()); !w.known[path] && entry.Type()&os.ModeSymlink == 0 {
			w.waiting[path], w.known[path] = "", true
		}
	}
}
