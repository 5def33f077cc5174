package workcopy

import (
	"errors"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
)

// Sites purge old files from scratch, and a purged file looks like one that the agent deleted.
// So the copy's files are made recent where that is possible, and canaries show when it did not help.

// recent is how far back times are kept as they are.
const recent = 12 * time.Hour

// timeShift moves old times to just before the recent ones. It keeps their order, which make
// goes by. The zero value changes nothing.
type timeShift struct {
	old       []int64
	end, step int64
}

// newTimeShift takes the time of the filesystem, which also shows whether it keeps fractions of a second.
func newTimeShift(now int64, times iter.Seq[int64]) timeShift {
	s := timeShift{end: now - int64(recent), step: int64(time.Second)}
	for t := range times {
		if t < s.end {
			s.old = append(s.old, t)
		}
	}
	slices.Sort(s.old)
	s.old = slices.Compact(s.old)
	if now%int64(time.Second) != 0 {
		s.step = min(s.step, int64(recent/2)/int64(len(s.old)+1))
	}
	return s
}

func (s timeShift) of(t int64) int64 {
	rank, isOld := slices.BinarySearch(s.old, t)
	if !isOld {
		return t
	}
	return s.end - int64(len(s.old)-rank)*s.step
}

func mtimes(records ...*changes.Record) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for _, record := range records {
			for _, listing := range record.Dirs {
				for entry := range listing.All() {
					if !yield(entry.Mtime) {
						return
					}
				}
			}
		}
	}
}

// There are several canaries so that a purge, which goes in the directory's order, likely meets
// one before the tree. They are older than any checked-out file, and the first is older than anything.
const canaries = 12

func (c *Copy) canary(n int) string { return filepath.Join(c.scratch, "canary-"+strconv.Itoa(n)) }

// makeTree makes Dir between the canaries, because some filesystems list entries by age.
func (c *Copy) makeTree() (err error) {
	for n := range canaries {
		if n == canaries/2 {
			err = errors.Join(err, os.Mkdir(c.Dir, 0o755))
		}
		err = errors.Join(err, os.WriteFile(c.canary(n), nil, 0o600))
	}
	return err
}

func (c *Copy) ageCanaries() error {
	c.state.Oldest = c.state.Ready
	for t := range mtimes(c.state.files) {
		c.state.Oldest = min(c.state.Oldest, t)
	}
	for n := range canaries {
		old := time.Unix(0, c.state.Oldest).Add(-time.Second)
		if n == 0 {
			old = time.Unix(0, 0)
		}
		if err := os.Chtimes(c.canary(n), old, old); err != nil && !changes.Gone(err) {
			return err
		}
	}
	return nil
}

// purged reports whether something outside has removed backdated files, and files as new as the checked-out ones.
func (c *Copy) purged() (backdated, checkedOut bool) {
	for n := 1; n < canaries; n++ {
		if !paths.Exists(c.canary(n)) {
			return true, true
		}
	}
	return !paths.Exists(c.canary(0)), false
}

// lostEntries reports whether anything went away between two records.
func lostEntries(before, after *changes.Record) bool {
	for difference := range changes.Compare(before, after) {
		if difference.After.Name == "" {
			return true
		}
	}
	return slices.ContainsFunc(after.Uncovered, func(l changes.LeftOut) bool { return l.Reason == changes.Vanished })
}
