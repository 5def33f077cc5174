package undo

import (
	"context"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/gitignore"
	"github.com/agent-container/agent-container/internal/merge"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/scan"
	"github.com/agent-container/agent-container/internal/textfile"
)

const (
	// readers is far above the number of cores, because on NFS each one mostly waits.
	readers        = 16
	ignoreName     = ".gitignore"
	attributesName = ".gitattributes"
	rulesLimit     = textfile.MiB
)

// survey finds out which files of a root git can give back. It reads rules and indexes, and no other file.
type survey struct {
	*base
	dir     *scan.Dir
	project *Project
	// covered has the directories that are not ignored, breadth first.
	covered []string
	// beyond has those for which the project's entries did not suffice.
	beyond []string
	// hiddenLinks are absolute.
	hiddenLinks []string

	mu           sync.Mutex
	repositories []*repository
	conversions  conversions
}

func newSurvey(ctx context.Context, project *Project, dir *scan.Dir) *survey {
	s := &survey{dir: dir, project: project}
	top := dir.Path
	for top != "/" && !paths.Exists(filepath.Join(top, ".git")) {
		top = filepath.Dir(top)
	}
	// A repository that ignores the whole root says nothing about what matters in it.
	if top == "/" || !s.startFrom(top) {
		s.startFrom(dir.Path)
	}
	for level := []string{"."}; len(level) > 0; {
		level = s.readLevel(ctx, level)
	}
	for _, repo := range s.repositories {
		s.markTracked(ctx, repo)
	}
	return s
}

// startFrom reads the rules from top down to the root, and reports whether they leave the root in.
func (s *survey) startFrom(top string) bool {
	s.base = &base{
		Root:    root{Path: s.dir.Path, Prefix: paths.Rel(s.dir.Path, top)},
		Started: s.dir.Before.Started, Rules: gitignore.Rules{}.Clone(), slots: map[string]slots{},
	}
	s.matcher, s.repositories, s.conversions = gitignore.NewMatcher(s.Rules), nil, conversions{}
	s.addRepository(".", top)
	for above := s.Root.Prefix; above != "."; {
		above, _ = changes.Split(above)
		s.Rules.Files[above], _ = textfile.ReadIn(filepath.Join(top, above), ignoreName, rulesLimit)
		attributes, _ := textfile.ReadIn(filepath.Join(top, above), attributesName, rulesLimit)
		s.conversions.add(above, attributes)
	}
	return s.Root.Prefix == "." || !s.matcher.Excluded(s.Root.Prefix, true)
}

// readLevel reads the rules in directories of one depth, and returns those in them that are not ignored.
func (s *survey) readLevel(ctx context.Context, level []string) (next []string) {
	var reading errgroup.Group
	reading.SetLimit(readers)
	for _, dir := range level {
		if s.project.entries <= 0 && dir != "." {
			s.beyond = append(s.beyond, dir)
			continue
		}
		count, hasRules, isTop := 0, false, s.dir.Skip[changes.Join(dir, ".git")]
		for entry := range s.dir.Before.Dirs[dir].All() {
			count++
			hasRules, isTop = hasRules || entry.Name == ignoreName || entry.Name == attributesName, isTop || entry.Name == ".git"
			if entry.Mode.IsDir() {
				next = append(next, changes.Join(dir, entry.Name))
			}
		}
		s.covered, s.slots[dir] = append(s.covered, dir), make(slots, count*slotSize)
		s.project.entries -= count
		if hasRules && ctx.Err() == nil {
			reading.Go(func() error { s.readRules(dir); return nil })
		}
		if isTop && dir != "." && ctx.Err() == nil {
			reading.Go(func() error { s.addRepository(s.Root.key(dir), filepath.Join(s.dir.Path, dir)); return nil })
		}
	}
	_ = reading.Wait()
	return slices.DeleteFunc(next, func(dir string) bool {
		_, wasRead := s.dir.Before.Dirs[dir]
		return !wasRead || merge.InGit(dir) || s.isIgnoredDir(dir)
	})
}

func (s *survey) readRules(dir string) {
	cursor := s.dir.Tree.Cursor()
	defer cursor.Close()
	read := func(name string) string {
		if path := changes.Join(dir, name); !s.project.hides(filepath.Join(s.dir.Path, path)) {
			return cursor.Text(path, rulesLimit)
		}
		return ""
	}
	ignore, attributes := read(ignoreName), read(attributesName)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Rules.Files[s.Root.key(dir)] = ignore
	s.conversions.add(s.Root.key(dir), attributes)
}

// file is an entry of the record that has a slot.
type file struct {
	dir string
	changes.Entry
	slot slot
}

func (f file) path() string { return changes.Join(f.dir, f.Name) }

// files yields those whose slot is wanted, breadth first. In an ignored directory, only the tracked ones count.
func (s *survey) files(wanted func(slot) bool) iter.Seq[file] {
	return func(yield func(file) bool) {
		for _, dir := range s.covered {
			known := s.slots[dir]
			if !known.has(wanted) {
				continue
			}
			i, ignored := -1, s.isIgnoredDir(dir)
			for entry := range s.dir.Before.Dirs[dir].All() {
				i++
				f := file{dir, entry, known.at(i)}
				if wanted(f.slot) && entry.IsFile() && (!ignored || f.slot.isTracked()) && !merge.InGit(entry.Name) && !yield(f) {
					return
				}
			}
		}
	}
}

// markHiddenLinks leaves out the links to hidden files, since it may be their names that `hide` gives.
func (s *survey) markHiddenLinks(ctx context.Context) {
	if len(s.project.Hidden.Covered) == 0 {
		return
	}
	for f := range s.files(func(s slot) bool { return !s.isClean() }) {
		if f.Mode != changes.LinkMode || ctx.Err() != nil {
			continue
		}
		if path := filepath.Join(s.dir.Path, f.path()); s.project.hides(paths.Real(path)) {
			f.slot.set(unreadable)
			s.hiddenLinks = append(s.hiddenLinks, path)
		}
	}
}

// finder looks up the files that an index names. It holds one directory for each depth, which suits an index's order.
type finder struct {
	survey *survey
	levels []finderLevel
}

type finderLevel struct {
	dir     string
	entries []changes.Entry
	slots   slots
	next    int
}

// enter returns a level without slots if the directory is not covered.
func (f *finder) enter(dir string) *finderLevel {
	depth := strings.Count(dir, "/")
	if dir != "." {
		depth++
	}
	for len(f.levels) <= depth {
		f.levels = append(f.levels, finderLevel{})
	}
	s, l := f.survey, &f.levels[depth]
	if l.dir == dir {
		return l
	}
	l.dir, l.entries, l.slots, l.next = dir, l.entries[:0], s.slots[dir], 0
	listing := s.dir.Before.Dirs[dir]
	holdsIgnored := l.slots == nil && listing != "" && s.project.entries > 0 && !merge.InGit(dir) && s.isIgnoredDir(dir)
	if l.slots != nil || holdsIgnored {
		l.entries = slices.AppendSeq(l.entries, listing.All())
	}
	if holdsIgnored {
		l.slots = make(slots, len(l.entries)*slotSize)
		s.covered, s.slots[dir] = append(s.covered, dir), l.slots
		s.project.entries -= len(l.entries)
	}
	return l
}

func (l *finderLevel) find(name string) (file, bool) {
	i, found := l.next, l.next < len(l.entries) && l.entries[l.next].Name == name
	if !found {
		i, found = slices.BinarySearchFunc(l.entries, name, func(e changes.Entry, name string) int { return strings.Compare(e.Name, name) })
	}
	if !found {
		return file{}, false
	}
	l.next = i + 1
	return file{l.dir, l.entries[i], l.slots.at(i)}, l.entries[i].IsFile()
}

// recall takes over what an earlier run found out about the files of a directory that have not changed since.
func (s *survey) recall(earlier *base, dir baseDir) {
	if dir.Listing == "" || s.slots[dir.Path] == nil {
		return
	}
	now, then := (&finder{survey: s}).enter(dir.Path), changes.Record{Started: earlier.Started}
	i := -1
	for entry := range dir.Listing.All() {
		i++
		old := dir.Slots.at(i)
		if !wasRead(old) || then.Racy(entry.Stamp) {
			continue
		}
		switch f, found := now.find(entry.Name); {
		case !found || f.Stamp != entry.Stamp:
		case old.source() == inGit && f.slot.id() == old.id():
			f.slot.set(inGit)
		case old.source() == kept && (old.isClean() || !f.slot.isClean()): // else it was committed meanwhile
			f.slot.setHash(hashed, old.id())
		}
	}
}
