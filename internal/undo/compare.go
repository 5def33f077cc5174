package undo

import (
	"iter"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/merge"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/scan"
)

// The reasons why a directory is left out.
const (
	ignoredChanged = "it is an ignored directory"
	ignoredRemoved = "it was an ignored directory"
	notRead        = "it was not covered: "
)

// comparison tells from the two records of a root what may have changed. It reads no file.
type comparison struct {
	*base
	dir *scan.Dir
	// hidden is given absolute paths.
	hidden   func(path string) bool
	setAside changes.PathSet
	// left has the reason for each directory that changed, or may have, and is not covered. removed are those that are gone.
	left    map[string]string
	removed changes.PathSet
}

// comparisons pairs each directory with its base.
func comparisons(header baseHeader, dirs []*scan.Dir, setAside []string) (all []*comparison) {
	hidden := wouldHide(header.Hidden)
	for _, dir := range dirs {
		i := slices.IndexFunc(header.Bases, func(b *base) bool { return b.Root.Path == dir.Path })
		if i < 0 {
			continue
		}
		c := &comparison{base: header.Bases[i], dir: dir, hidden: hidden, setAside: changes.PathSet{}, left: map[string]string{}, removed: changes.PathSet{}}
		for _, path := range setAside {
			if paths.Within(path, dir.Path) {
				c.setAside[paths.Rel(path, dir.Path)] = true
			}
		}
		all = append(all, c)
	}
	return all
}

// found is a change with what the base says about it.
type found struct {
	change
	// unsure is set if the stamps are equal, but too recent to prove anything.
	unsure, tracked, clean bool
	// covered is false in an ignored directory.
	covered bool
}

// all yields every difference outside .git, parents first.
func (c *comparison) all() iter.Seq[found] {
	return func(yield func(found) bool) {
		// A directory without a listing on one side was made or removed, or else that walk did not go there.
		oneSided := changes.PathSet{}
		var dir string
		var names []string
		var known, ignored bool
		for d := range changes.Compare(c.dir.Before, c.dir.After) {
			parent, name := changes.Split(d.Path)
			if parent != dir {
				_, before := c.dir.Before.Dirs[parent]
				_, after := c.dir.After.Dirs[parent]
				dir, known, ignored, names = parent, (before && after || oneSided[parent]) && !merge.InGit(parent), c.isIgnoredDir(parent), names[:0]
				for entry := range c.dir.Before.Dirs[dir].All() {
					names = append(names, entry.Name)
				}
			}
			if !known || merge.InGit(name) || c.hidden(filepath.Join(c.Root.Path, d.Path)) {
				continue
			}
			f := found{change: change{Path: d.Path, Before: stateOf(d.Before), After: stateOf(d.After)}, unsure: d.Unsure()}
			if f.Before.isDir() != f.After.isDir() {
				oneSided[d.Path] = true
			}
			if i, listed := slices.BinarySearch(names, name); listed && f.Before.isFile() && len(c.slots[dir]) == len(names)*slotSize {
				f.takeSlot(c.slots[dir].at(i))
			}
			f.covered = !ignored || f.tracked
			if (f.Before != nil || f.After != nil) && !yield(f) {
				return
			}
		}
	}
}

// stateOf takes sockets, pipes and devices for nothing.
func stateOf(e changes.Entry) *state {
	if e.Name == "" || !e.IsFile() && !e.Mode.IsDir() {
		return nil
	}
	return &state{Stamp: e.Stamp}
}

func (f *found) takeSlot(s slot) {
	f.tracked, f.clean, f.Before.Source = s.isTracked(), s.isClean(), s.source()
	if s.source() == kept {
		f.Before.Hash = s.id()
	} else if s.source().hasBlob() {
		f.Before.Blob, f.clean = s.id(), true
	}
}

// covered yields the changes that undo is about, and notes the directories that it leaves out.
func (c *comparison) covered() iter.Seq[found] {
	return func(yield func(found) bool) {
		for _, dir := range slices.Concat(c.dir.Before.Uncovered, c.dir.After.Uncovered) {
			if !merge.InGit(dir.Path) && !c.isIgnoredDir(dir.Path) {
				c.left[dir.Path] = notRead + dir.Reason
			}
		}
		var last string
		for f := range c.all() {
			if dir, _ := changes.Split(f.Path); !f.covered && !f.unsure && dir != last {
				last = dir
				c.noteIgnored(dir)
			}
			if !f.covered || !c.dropIgnoredDir(&f) {
				continue
			}
			if c.setAside.Covers(f.Path) {
				if !f.Before.isFile() {
					continue
				}
				f.Before = &state{Stamp: f.Before.Stamp, Source: setAside} // even the earlier file may be part of what the run built
			}
			f.Ignored = !f.tracked && c.matcher.Excluded(c.Root.key(f.Path), false)
			if !yield(f) {
				return
			}
		}
	}
}

// noteIgnored names the outermost ignored directory around dir.
func (c *comparison) noteIgnored(dir string) {
	for parent, _ := changes.Split(dir); c.isIgnoredDir(parent); parent, _ = changes.Split(dir) {
		dir = parent
	}
	c.left[dir] = ignoredChanged
	if c.dir.After.Dirs[dir] == "" && !slices.ContainsFunc(c.dir.After.Uncovered, func(l changes.LeftOut) bool { return l.Path == dir }) {
		c.left[dir], c.removed[dir] = ignoredRemoved, true
	}
}

// dropIgnoredDir takes out of a change the directory whose files undo does not know, and reports whether anything is left of it.
func (c *comparison) dropIgnoredDir(f *found) bool {
	if f.Before.isDir() == f.After.isDir() {
		return true
	}
	record, side := c.dir.After, &f.After
	if f.Before.isDir() {
		record, side = c.dir.Before, &f.Before
	}
	listing, wasRead := record.Dirs[f.Path]
	if !wasRead && f.Before.isDir() {
		c.removed[f.Path] = true
		if c.left[f.Path] == "" {
			c.left[f.Path] = ignoredRemoved
		}
	}
	// Without its files, an ignored directory would only mislead the tool that made it. One with tracked files comes back for those.
	if !wasRead || listing != "" && c.isIgnoredDir(f.Path) && c.slots[f.Path] == nil {
		*side = nil
	}
	return f.Before != nil || f.After != nil
}

// leftOut lists the directories that were removed first, and not too many.
func (c *comparison) leftOut() (left []changes.LeftOut) {
	const most = 1000
	for path, reason := range c.left {
		left = append(left, changes.LeftOut{Path: path, Reason: reason})
	}
	slices.SortFunc(left, func(a, b changes.LeftOut) int {
		if c.removed[a.Path] == c.removed[b.Path] {
			return strings.Compare(a.Path, b.Path)
		} else if c.removed[a.Path] {
			return -1
		}
		return 1
	})
	return left[:min(len(left), most)]
}

// moves recognises a file that the run moved from where it was not kept. Removing it as new would lose the only copy.
type moves struct {
	comparisons []*comparison
	// lost has the size and time of each such file. It is filled when first needed.
	lost map[[2]int64]bool
	// unknown is set if a directory is gone of which nothing is known.
	unknown bool
}

func (m *moves) mayHold(c *comparison, file *state) bool {
	const most = 500_000
	if file.Size == 0 || file.Mtime >= c.Started.UnixNano() {
		return false
	}
	if m.lost == nil {
		m.lost = map[[2]int64]bool{}
		for _, c := range m.comparisons {
			for f := range c.all() {
				_, wasRead := c.dir.Before.Dirs[f.Path]
				if m.unknown = m.unknown || f.Before.isDir() && !f.After.isDir() && !wasRead || len(m.lost) == most; m.unknown {
					break
				}
				if f.Before.isFile() && !f.Before.Source.isAvailable() && (f.After == nil || f.After.Inode != f.Before.Inode) {
					m.lost[[2]int64{f.Before.Size, f.Before.Mtime}] = true
				}
			}
		}
	}
	return m.unknown || m.lost[[2]int64{file.Size, file.Mtime}]
}
