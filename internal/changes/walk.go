package changes

import (
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// walkers is far above the number of cores, because on NFS each one mostly waits.
const walkers = 16

// WalkOptions narrow a walk. The zero value records the whole tree.
type WalkOptions struct {
	// Start lists the directories to read in place of the root.
	Start []string
	// Skip leaves out a path without looking at it. It is called from many goroutines, and
	// perhaps after a walk that was cut short has returned.
	Skip func(path string) bool
	// Filter returns those of a directory's entries to record and go into, in order. It may set
	// their hashes. It is called from the caller's goroutine, for a directory before those in it.
	Filter func(dir string, entries []Info) []Info
	// Keep leaves out an entry that has been looked at, before it takes any memory. It is called as Skip is.
	Keep func(dir string, entry Entry) bool
	// MaxEntries, if positive, leaves a larger directory uncovered.
	MaxEntries int
	// Earlier is a record of the same tree. The listings that are equal share their memory.
	Earlier *Record
}

type listed struct {
	dir     string
	entries []Info
	err     error
}

// Walk records a tree in parallel, breadth first. When ctx ends it returns at once, even if the
// filesystem hangs, and the directories that it did not reach are in Uncovered.
func (t *Tree) Walk(ctx context.Context, options WalkOptions) *Record {
	record := &Record{Dirs: map[string]Listing{}, Started: time.Now()}
	queue := slices.Clone(options.Start)
	if len(queue) == 0 {
		queue = []string{"."}
	}
	work, results := make(chan string, walkers), make(chan listed, walkers)
	defer close(work)
	for range walkers {
		go t.listEach(ctx, work, options, results)
	}
	reading := PathSet{}
	for len(queue)+len(reading) > 0 && ctx.Err() == nil {
		for ; len(queue) > 0 && len(reading) < walkers; queue = queue[1:] {
			reading[queue[0]] = true
			work <- queue[0]
		}
		select {
		case <-ctx.Done():
		case result := <-results:
			delete(reading, result.dir)
			queue = append(queue, record.add(result, options)...)
		}
	}
	for dir := range reading {
		queue = append(queue, dir)
	}
	for _, dir := range queue {
		record.Uncovered = append(record.Uncovered, LeftOut{dir, OutOfTime})
	}
	slices.SortFunc(record.Uncovered, func(a, b LeftOut) int { return strings.Compare(a.Path, b.Path) })
	return record
}

func (t *Tree) listEach(ctx context.Context, dirs <-chan string, options WalkOptions, results chan<- listed) {
	cursor := t.Cursor()
	defer cursor.Close()
	for dir := range dirs {
		// No ordinary program can name what lies deeper, and it bounds the cost of an endless tree.
		result := listed{dir: dir, err: unix.ENAMETOOLONG}
		if len(dir) < unix.PathMax {
			result.entries, result.err = cursor.list(ctx, dir, 0, options)
		}
		if ctx.Err() == nil {
			results <- result
		}
	}
}

// add returns the directories to read next. One that went away may have been renamed, so it counts as not covered.
func (r *Record) add(result listed, options WalkOptions) (dirs []string) {
	if result.err != nil {
		reason := result.err.Error()
		if Gone(result.err) {
			reason = Vanished
		}
		r.Uncovered = append(r.Uncovered, LeftOut{result.dir, reason})
		return nil
	}
	if options.Filter != nil {
		result.entries = options.Filter(result.dir, result.entries)
	}
	listing := NewListing(result.entries)
	if earlier := options.Earlier; earlier != nil && earlier.Dirs[result.dir] == listing {
		listing = earlier.Dirs[result.dir]
	}
	r.Dirs[result.dir] = listing
	for _, entry := range result.entries {
		if entry.Mode.IsDir() {
			dirs = append(dirs, Join(result.dir, entry.Name))
		}
	}
	return dirs
}

// Reasons why a directory is uncovered.
const (
	// Vanished is for a path that went away between being listed and being read.
	Vanished  = "it was moved or removed while it was read"
	OutOfTime = "time ran out"
	TooLarge  = "it has too many entries"
)
