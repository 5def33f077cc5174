package merge

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
)

// Recovered tells what became of an interrupted apply.
type Recovered struct {
	Workspace string
	// Sources are the names of the sources, so that the caller can mark them as applied.
	Sources []string
	// Finished is true if the apply had committed. Otherwise it was rolled back.
	Finished bool
	// Left are the files that someone changed meanwhile, and that stay as they are.
	Left []string
	// Saved are new files in the workspace, with what some of those held before the apply.
	Saved []string
}

// String is the report for the user.
func (r Recovered) String() string {
	verb := "rolled back"
	if r.Finished {
		verb = "finished"
	}
	text := fmt.Sprintf("an interrupted apply in %s was %s", console.Line(r.Workspace), verb)
	if len(r.Left) > 0 {
		text += "\nthese were changed meanwhile and stay as they are, so check them:" + console.Listing(r.Left)
	}
	if len(r.Saved) > 0 {
		text += "\ntheir earlier content is in:" + console.Listing(r.Saved)
	}
	return text
}

func (j *journal) outcome() Recovered {
	return Recovered{Workspace: j.Workspace, Sources: j.Sources, Finished: j.phase == committed, Left: slices.Sorted(slices.Values(j.left)), Saved: slices.Sorted(slices.Values(j.saved))}
}

// Recover rolls back or finishes every apply whose process is gone. With nothing to do, it costs one failed open.
//
// It calls waiting, if set, before it waits for another recovery, or for the lock of a process on another node to expire.
func Recover(ctx context.Context, journalDir string, waiting func(owner string)) (all []Recovered, err error) {
	entries, err := os.ReadDir(journalDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		recovered, dirErr := recoverDir(ctx, filepath.Join(journalDir, entry.Name()), waiting)
		if recovered != nil {
			all = append(all, *recovered)
		}
		err = errors.Join(err, dirErr)
	}
	_ = os.Remove(journalDir) // if it is empty
	return all, err
}

var errLive = errors.New("another apply is under way in this workspace")

func recoverDir(ctx context.Context, dir string, waiting func(owner string)) (*Recovered, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	unlock, err := lock(ctx, dir, func(owner string) {
		if !isAbandoned(dir) {
			cancel(errLive)
		} else if waiting != nil {
			waiting(owner)
		}
	})
	var recovered *Recovered
	if err == nil {
		defer unlock()
		recovered, err = recoverLocked(dir)
	}
	if errors.Is(err, errLive) || errors.Is(err, errNoWorkspace) {
		return nil, nil
	}
	return recovered, err
}

// isAbandoned judges a process on another node by the heartbeat of its lock. The lock then judges it again, on one clock.
func isAbandoned(dir string) bool {
	const silence = 90 * time.Second
	j, err := readJournal(dir, false)
	if j == nil || err != nil || j.phase == drafting {
		return false
	}
	if liveness := j.Owner.Liveness(); liveness != host.Unknown {
		return liveness == host.Dead
	}
	entries, _ := os.ReadDir(dir)
	return !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		info, err := entry.Info()
		return err != nil || time.Since(info.ModTime()) < silence
	})
}

// errNoWorkspace keeps the journal, since the workspace may be on a disk that only another node has.
var errNoWorkspace = errors.New("the workspace is missing")

func recoverLocked(dir string) (*Recovered, error) {
	j, err := readJournal(dir, true)
	switch {
	case j == nil:
		return nil, err
	case j.phase == drafting:
		return nil, j.settle()
	case j.Owner != host.Self() && j.Owner.Liveness() == host.Alive:
		// A suspended process loses its lock, but may go on at any time.
		return nil, fmt.Errorf("%w, by %s; let it go on or end it", errLive, j.Owner)
	}
	if j.tree, err = openTree(j.Workspace); isAbsent(err) {
		return nil, errNoWorkspace
	}
	if err == nil {
		defer j.tree.close()
		err = j.settle()
	}
	if err != nil {
		return nil, fmt.Errorf("an apply in %s was interrupted, and recovering failed: %w; the next command tries again, or remove %s to give up", console.Line(j.Workspace), err, dir)
	}
	recovered := j.outcome()
	return &recovered, nil
}

// claim takes a workspace's lock for a new apply, once any earlier one is settled.
func claim(ctx context.Context, dir string, waiting func(owner string)) (unlock func(), err error) {
	if waiting == nil {
		waiting = func(string) {}
	}
	if unlock, err = lock(ctx, dir, waiting); err != nil {
		return nil, err
	}
	recovered, err := recoverLocked(dir)
	if err == nil && recovered != nil && len(recovered.Left) > 0 {
		err = fmt.Errorf("%s\nthen apply again", recovered)
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

// lock makes dir. Unlocking removes it and its parent if they are empty, so it may have to be made again.
func lock(ctx context.Context, dir string, waiting func(owner string)) (func(), error) {
	const attempts = 100
	for attempt := 1; ; attempt++ {
		var unlock func()
		err := os.MkdirAll(dir, 0o700)
		if err == nil {
			unlock, err = cache.Lock(ctx, dir, waiting)
		}
		if err == nil {
			return func() {
				unlock()
				_ = os.Remove(dir)
				_ = os.Remove(filepath.Dir(dir))
			}, nil
		}
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrExist) || attempt == attempts {
			return nil, fmt.Errorf("locking the workspace: %w", err)
		}
	}
}
