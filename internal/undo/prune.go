package undo

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/runs"
)

// Kept is what undo has for one project.
type Kept struct {
	Dir, Project string
	Bytes        int64
	InUse        bool

	used time.Time
}

// List returns every project's, the latest first.
func List(store runs.Store) (all []Kept) {
	entries, _ := os.ReadDir(Dir(store))
	for _, entry := range entries {
		dir := filepath.Join(Dir(store), entry.Name())
		info, err := entry.Info()
		if err != nil || !paths.Exists(filepath.Join(dir, projectName)) {
			continue
		}
		k := Kept{Dir: dir, Bytes: paths.Size(dir), InUse: inUse(store, dir), used: info.ModTime()}
		k.Project, _ = os.Readlink(filepath.Join(dir, projectName))
		all = append(all, k)
	}
	slices.SortFunc(all, func(a, b Kept) int { return b.used.Compare(a.used) })
	return all
}

func inUse(store runs.Store, dir string) bool {
	return slices.ContainsFunc(store.Opened(), func(run *runs.Run) bool {
		return run.Work == nil && placeOf(run).dir == dir && (!run.HasEnded() || paths.Exists(run.RecoveryPath()))
	})
}

// Remove deletes it. The link goes last, so that List still finds what a failure leaves.
func (k Kept) Remove() (err error) {
	entries, _ := os.ReadDir(k.Dir)
	for _, entry := range entries {
		if entry.Name() != projectName {
			err = errors.Join(err, os.RemoveAll(filepath.Join(k.Dir, entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(k.Dir)
}

// Outdated picks from List those that are too old, or past the size that all projects may take. The latest may have any size.
func Outdated(all []Kept) (old []Kept) {
	var total int64
	for i, k := range all {
		if !k.InUse && (time.Since(k.used) > limits.age || i > 0 && total+k.Bytes > limits.all) {
			old = append(old, k)
		} else {
			total += k.Bytes
		}
	}
	return old
}

// prune keeps the disk use bounded. Most runs pay only for one listing and a few stats.
func prune(store runs.Store, p place) {
	const day = 24 * time.Hour
	entries, _ := os.ReadDir(p.dir)
	size := paths.Size(p.shared(contentsName))
	if isDue(p.shared("pruned"), day, size) || size > limits.project || len(entries) > limits.runs*5/4+5 {
		_ = p.prune(store) // or the next time
	}
	if isDue(p.shared("counted"), time.Hour, size) {
		for _, k := range Outdated(List(store)) {
			_ = k.Remove()
		}
	}
}

// isDue reports whether a chore was last done long ago, or when the contents were much smaller. If so, it counts as done.
// The stamp is a link, which takes no block.
func isDue(stamp string, every time.Duration, size int64) bool {
	step := string(rune('a' + min(25, size*10/limits.project)))
	info, err := os.Lstat(stamp)
	if then, _ := os.Readlink(stamp); err == nil && time.Since(info.ModTime()) < every && step <= then {
		return false
	}
	_ = os.Remove(stamp)
	_ = os.Symlink(step, stamp)
	return true
}

// uses has the size of each content that something names.
type uses map[changes.Hash]int64

// prune removes the project's oldest runs, and then the contents that nothing names.
func (p place) prune(store runs.Store) error {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	unlock, err := cache.Lock(ctx, p.dir, func(string) {})
	if err != nil {
		return err
	}
	defer unlock()
	used := uses{}
	journals, err := p.sweep(store, used)
	if err != nil {
		return err
	}
	var total int64
	undoable := 0
	for i, journal := range jobsLast(store, journals) {
		more, last, err := usesOf(filepath.Join(p.dir, journal.Name()), used)
		if err != nil && !errors.Is(err, changes.ErrDamaged) {
			return err
		}
		for _, size := range more {
			total += size
		}
		total += journal.Size()
		// The latest two stay whatever their size, since one may be the undo of the other.
		if err != nil || time.Since(journal.ModTime()) > limits.age || i >= limits.runs && undoable > 0 || total > limits.project && undoable >= 2 {
			old := place{p.dir, strings.TrimSuffix(journal.Name(), changesSuffix)}
			if err := errors.Join(os.Remove(old.own(changesSuffix)), os.RemoveAll(old.own(contentsSuffix))); err != nil {
				return err
			}
			continue
		}
		maps.Copy(used, more)
		undoable += min(1, last.Summary.Changed)
	}
	return p.dropUnused(used)
}

// jobsLast moves all but the latest few submitted jobs to the end, or one array would push out every other run.
func jobsLast(store runs.Store, journals []fs.FileInfo) (ordered []fs.FileInfo) {
	var last []fs.FileInfo
	jobs := 0
	for _, journal := range journals {
		if run, err := runs.Open(filepath.Join(store.Dir, strings.TrimSuffix(journal.Name(), changesSuffix))); err == nil && run.SubmittedBy != "" {
			if jobs++; jobs > limits.runs/5 {
				last = append(last, journal)
				continue
			}
		}
		ordered = append(ordered, journal)
	}
	return append(ordered, last...)
}

// sweep removes the files of runs that are gone, adds what the bases name, and returns the journals, newest first.
// It fails if a file is renamed meanwhile, since it may then have missed what that names.
func (p place) sweep(store runs.Store, used uses) (journals []fs.FileInfo, err error) {
	entries, err := os.ReadDir(p.dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		path, suffix := filepath.Join(p.dir, entry.Name()), filepath.Ext(entry.Name())
		run := &runs.Run{Dir: filepath.Join(store.Dir, strings.TrimSuffix(entry.Name(), suffix))}
		var info fs.FileInfo
		switch {
		case entry.Name() == lastName, suffix == beforeSuffix && run.IsOpen():
			_, err = readBase(path, used.addKept)
		case suffix == changesSuffix && paths.Exists(run.Dir):
			info, err = entry.Info()
			journals = append(journals, info)
		case suffix == contentsSuffix && paths.Exists(run.Dir) && paths.Exists(strings.TrimSuffix(path, suffix)+changesSuffix):
		case suffix != "" && !run.IsOpen():
			err = os.RemoveAll(path)
		}
		if err != nil && !errors.Is(err, changes.ErrDamaged) {
			return nil, err
		}
	}
	slices.SortFunc(journals, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	return journals, nil
}

func (u uses) addKept(_ *base, dir baseDir) {
	for i := range len(dir.Slots) / slotSize {
		if s := dir.Slots.at(i); s.source() == kept {
			u[s.id()] = 0
		}
	}
}

// usesOf returns what a journal names beside what is used already.
func usesOf(journal string, used uses) (more uses, last part, err error) {
	more = uses{}
	last, err = readJournal(journal, func(p part) {
		for _, c := range p.Changes {
			for _, side := range []*state{c.Before, c.After} {
				if !side.hasHash() {
					continue
				}
				if _, known := used[side.Hash]; !known {
					more[side.Hash] = side.Size
				}
			}
		}
	})
	return more, last, err
}

func (p place) dropUnused(used uses) error {
	if !changes.HasSet(p.shared(contentsName)) {
		return nil
	}
	set, err := changes.NewSetWriter(p.shared(contentsName))
	if err != nil {
		return err
	}
	return errors.Join(set.CommitOnly(func(hash changes.Hash) bool { _, is := used[hash]; return is }), set.Close())
}
