package changes

import (
	"iter"
	"maps"
)

// Difference is a path at which two records disagree. An absent side has no Name.
type Difference struct {
	Path          string
	Before, After Entry
}

// Unsure reports that the stamps are equal, but Before was racy. Only the content can tell.
func (d Difference) Unsure() bool {
	return d.Before.Name != "" && d.After.Name != "" && d.Before.Stamp == d.After.Stamp
}

// Compare yields what may have changed, one directory at a time, parents first. A file that was
// only touched is included. A directory is included if it came, went, or changed its mode.
// Nothing is said about a directory that either record did not cover.
func Compare(before, after *Record) iter.Seq[Difference] {
	return func(yield func(Difference) bool) {
		uncovered := PathSet{}
		for _, record := range []*Record{before, after} {
			for _, dir := range record.Uncovered {
				uncovered[dir.Path] = true
			}
		}
		dirs := map[string]Listing{}
		maps.Copy(dirs, before.Dirs)
		maps.Copy(dirs, after.Dirs)
		for _, dir := range sortedDirs(dirs) {
			if uncovered.Covers(dir) {
				continue
			}
			for old, now := range Pairs(before.Dirs[dir], after.Dirs[dir]) {
				same := old.Stamp == now.Stamp && !before.Racy(old.Stamp) || old.Mode.IsDir() && old.Mode == now.Mode
				if !same && !yield(Difference{Join(dir, max(old.Name, now.Name)), old, now}) {
					return
				}
			}
		}
	}
}

// Pairs matches the entries of two listings by name. An absent side has no Name.
func Pairs(before, after Listing) iter.Seq2[Entry, Entry] {
	return func(yield func(Entry, Entry) bool) {
		a, b := listingReader{rest: string(before)}, listingReader{rest: string(after)}
		moreA, moreB := a.next(), b.next()
		for moreA || moreB {
			takeA := moreA && (!moreB || a.entry.Name <= b.entry.Name)
			takeB := moreB && (!moreA || b.entry.Name <= a.entry.Name)
			var old, now Entry
			if takeA {
				old = a.entry
				moreA = a.next()
			}
			if takeB {
				now = b.entry
				moreB = b.next()
			}
			if !yield(old, now) {
				return
			}
		}
	}
}
