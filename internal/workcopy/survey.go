package workcopy

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
)

// survey decides what to pin. It reads no content but ignore rules, so a project that is too large is refused quickly.
type survey struct {
	origin
	rules  *ruleReader
	cursor *changes.Cursor
	// holdsExcluded has the directories above an excluded path, which an overlay would show.
	holdsExcluded changes.PathSet
	// smallDirs are ignored, and pinned whole.
	smallDirs, liveFiles  changes.PathSet
	liveDirs              []liveDir
	pinned, pinnedIgnored amount
	liveBytes             int64
	notes                 []string
}

func (s *survey) run(ctx context.Context, tree *changes.Tree) (*changes.Record, error) {
	s.holdsExcluded, s.smallDirs, s.liveFiles = changes.PathSet{}, changes.PathSet{}, changes.PathSet{}
	for path := range s.Exclude {
		for path != "." {
			path, _ = changes.Split(path)
			s.holdsExcluded[path] = true
		}
	}
	s.cursor = tree.Cursor()
	defer s.cursor.Close()
	ctx, refuse := context.WithCancelCause(ctx)
	defer refuse(nil)
	record := tree.Walk(ctx, changes.WalkOptions{Skip: s.Exclude.Covers, Filter: func(dir string, entries []changes.Info) []changes.Info {
		s.readRules(dir, entries)
		entries = slices.DeleteFunc(entries, func(entry changes.Info) bool { return !s.admit(ctx, dir, entry) })
		if !s.pinned.within(s.Limits.Pinned) || s.liveBytes > s.Limits.LiveFiles {
			refuse(fmt.Errorf("%s is too large to copy: the limits are %d files, %s, and %s more in files above %s; "+
				"pass directories of data with --ro-dir, or list them in .gitignore", s.Root, s.Limits.Pinned.Entries,
				console.Size(s.Limits.Pinned.Bytes), console.Size(s.Limits.LiveFiles), console.Size(s.Limits.LargeFile)))
		}
		return entries
	}})
	if _, read := record.Dirs["."]; !read && ctx.Err() == nil {
		return nil, fmt.Errorf("cannot read %s: %s", s.Root, record.Uncovered[0].Reason)
	}
	return record, context.Cause(ctx)
}

func (s *survey) readRules(dir string, entries []changes.Info) {
	if s.smallDirs.Covers(dir) {
		return
	}
	for _, entry := range entries {
		if entry.Name == ignoreName {
			s.rules.Rules.Files[s.rules.key(dir)] = s.cursor.Text(changes.Join(dir, ignoreName), ignoreLimit)
		}
		if entry.Name != ".git" || dir == "." {
			continue
		}
		if err := s.rules.addNested(s.Root, dir); err != nil {
			s.notes = append(s.notes, console.Line(fmt.Sprintf("git cannot list the tracked files of %s (%v), so only its ignore rules count", dir, err)))
		}
	}
}

// admit counts an entry, and reports whether it belongs in the record.
func (s *survey) admit(ctx context.Context, dir string, entry changes.Info) bool {
	if isGit(entry.Name) || !entry.IsFile() && !entry.Mode.IsDir() {
		return false
	}
	path := changes.Join(dir, entry.Name)
	key, size := s.rules.key(path), amount{Entries: 1, Bytes: entry.Used}
	ignored := !s.smallDirs.Covers(dir) && s.rules.matcher.Ignored(key, entry.Mode.IsDir())
	switch {
	case entry.Mode.IsDir() && ignored && !s.rules.holdsTracked[key] && !s.holdsExcluded[path]:
		found := s.measure(ctx, path, entry)
		if !found.Seen.within(s.Limits.LargeDir) || !s.pinnedIgnored.plus(found.Seen).within(s.Limits.PinnedIgnored) {
			s.liveDirs = append(s.liveDirs, found)
			return false
		}
		s.smallDirs[path], s.pinnedIgnored = true, s.pinnedIgnored.plus(found.Seen)
	case entry.Mode.IsDir():
	case entry.Size > s.Limits.LargeFile || ignored && s.pinnedIgnored.Bytes+size.Bytes > s.Limits.PinnedIgnored.Bytes:
		s.liveFiles[path] = true
		s.liveBytes += size.Bytes
		size.Bytes = 0
	case ignored:
		s.pinnedIgnored.Bytes += size.Bytes
	}
	s.pinned = s.pinned.plus(size)
	return true
}

// measure looks at a directory only until it proves large. It goes breadth first, so the owners that it sees are a fair sample.
func (s *survey) measure(ctx context.Context, path string, top changes.Info) liveDir {
	uid, gid := os.Geteuid(), os.Getegid()
	found := liveDir{Path: path, Owned: top.UID == uid && top.GID == gid}
	for queue := []string{path}; len(queue) > 0 && found.Seen.within(s.Limits.LargeDir); queue = queue[1:] {
		entries, _ := s.cursor.List(ctx, queue[0], int(s.Limits.LargeDir.Entries-found.Seen.Entries)+1, nil) // a later walk names what is unreadable
		for _, entry := range entries {
			found.Owned = found.Owned && entry.UID == uid && entry.GID == gid
			found.Seen.Entries++
			if !entry.Mode.IsDir() {
				found.Seen.Bytes += entry.Used
			} else if !isGit(entry.Name) {
				queue = append(queue, changes.Join(queue[0], entry.Name))
			}
		}
	}
	return found
}
