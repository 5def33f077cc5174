package hardlinks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/console"
)

// mostCopied is above any software environment. What is larger is data, which is better made read-only.
var mostCopied int64 = 10e9

var (
	errChanged = errors.New("it changed while it was being copied")
	errNoClone = errors.New("the filesystem cannot share blocks")
)

// replaceAll makes every copy before it puts any in place, so that a spent quota leaves all as it was.
func replaceAll(ctx context.Context, files []*file, con console.Console) error {
	if len(files) == 0 {
		return nil
	}
	if err := checkWriters(files); err != nil {
		return explain(err, files, 0)
	}
	defer keepDirTimes(ctx, files)()
	defer func() { _ = each(context.WithoutCancel(ctx), files, (*file).discard) }()

	largest := slices.MaxFunc(files, func(a, b *file) int { return cmp.Compare(a.Used, b.Used) })
	size, limit := sizeOf(files), min(mostCopied, freeSpace(largest.names[0])/2)
	stage := func(f *file) error { return f.stage(ctx, size > limit) }
	var err error
	if size > limit { // to learn, before anything is said, whether the copies are free
		err = each(ctx, []*file{largest}, stage)
	}
	if err == nil {
		progress := con.Progress(fmt.Sprintf("making a one-time copy of %d file(s) (%s) with hard links outside the writable directories, in %s",
			len(files), console.Size(size), summarize(files)))
		progress.Add(0, size)
		err = each(ctx, files, func(f *file) error {
			defer progress.Add(f.Used, 0)
			return stage(f)
		})
		progress.Close()
	}
	if err == nil {
		err = checkWriters(files) // again, since that may have taken minutes
	}
	if err == nil {
		err = each(ctx, files, (*file).commit)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return explain(err, files, limit)
}

func each(ctx context.Context, files []*file, do func(*file) error) error {
	group, stopped := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for _, f := range files {
		if stopped.Err() != nil {
			break
		}
		group.Go(func() error {
			if err := do(f); err != nil {
				return fileError{f, err}
			}
			return nil
		})
	}
	return cmp.Or(group.Wait(), context.Cause(ctx))
}

func sizeOf(files []*file) (size int64) {
	for _, f := range files {
		size += f.Used
	}
	return size
}

// freeSpace knows nothing of most quotas.
func freeSpace(near name) int64 {
	var disk unix.Statfs_t
	if near.at(func(dir int, _ string) error { return unix.Fstatfs(dir, &disk) }) != nil || disk.Blocks == 0 {
		return 2 * mostCopied
	}
	return int64(min(float64(disk.Bavail)*float64(disk.Bsize), 1<<60))
}

// keepDirTimes spares the user the rebuilds that newer directories would cause.
func keepDirTimes(ctx context.Context, files []*file) (restore func()) {
	times := map[name]*unix.Stat_t{}
	for _, f := range files {
		for _, n := range f.names {
			if dir := n.parent(); times[dir] == nil && ctx.Err() == nil {
				if stat, err := dir.stat(); err == nil {
					times[dir] = &stat
				}
			}
		}
	}
	return func() {
		for dir, stat := range times {
			_ = dir.setTimes(stat) // it may be another user's
		}
	}
}
