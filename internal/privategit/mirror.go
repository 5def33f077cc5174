package privategit

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/textfile"
)

// mirror shows the agent what the user has changed since Base. What the agent has changed too is left for deliver.
func (s *Sync) mirror() error {
	theirs, err := s.readUser()
	if err != nil {
		return err
	}
	indexes := map[string]stamp{}
	for name, w := range s.Worktrees {
		if s.user.has(w.file("index.lock")) {
			return errBusy
		}
		if now := s.user.stamp(w.file("index")); now != w.UserIndex {
			indexes[name] = now
		}
	}
	if s.Borrowed == "" {
		if theirs, err = s.withoutHistory(theirs); err != nil {
			return err
		}
	}
	s.noteUserTips(theirs, s.Base)
	// All is read first, so that git inside meets our lock only when something has really changed.
	next := map[string]hostgit.Index{}
	for name, now := range indexes {
		if next[name], err = s.startingIndex(s.Worktrees[name]); err != nil {
			return err
		}
		if s.isAgreed(s.Worktrees[name], next[name]) {
			s.Worktrees[name].UserIndex = now
			delete(next, name)
		}
	}
	for name, w := range s.Worktrees {
		_, hasIndex := next[name]
		if resolve(theirs.Refs, theirs.Worktrees[name].Refs[head]) == resolve(s.Base.Refs, s.Base.Worktrees[name].Refs[head]) && !hasIndex {
			continue
		}
		lock, err := s.agent.lock(w.file("index"))
		if err != nil {
			return err
		}
		defer lock.drop()
		if s.Mode == Write && w.Writable && s.agent.stamp(w.file("index")) != w.AgentIndex && s.agent.has(w.file("index")) {
			return errBusy
		}
	}
	s.setRefsWritable(true)
	defer s.setRefsWritable(false)
	problems := []error{s.mirrorRefs(".", s.Base.Refs, theirs.Refs), s.mirrorStashes(theirs), s.mirrorUpstreams(theirs), s.mirrorWorktrees(theirs)}
	for name, index := range next {
		problems = append(problems, s.mirrorIndex(s.Worktrees[name], index, indexes[name]))
	}
	return errors.Join(problems...)
}

// isAgreed reports whether the agent has an index's entries already, as after the user's `git status`.
func (s *Sync) isAgreed(w *worktree, index hostgit.Index) bool {
	if s.Mode == Write {
		base, err := s.loadIndex(s.own, w.baseIndex())
		return err == nil && sameEntries(base.Entries, index.Entries)
	}
	shown, err := s.loadIndex(s.agent.dir, w.file("index"))
	return err == nil && sameEntries(shown.Entries, w.forAgent(index).Entries)
}

func (s *Sync) mirrorIndex(w *worktree, index hostgit.Index, from stamp) error {
	if s.Mode == Write {
		if err := s.storeIndex(s.own, w.baseIndex(), index); err != nil {
			return err
		}
	}
	err := s.storeIndex(s.agent.dir, w.file("index"), w.forAgent(index))
	if w.AgentIndex, s.dirty = s.agent.stamp(w.file("index")), true; err == nil {
		w.UserIndex = from
	}
	return err
}

// mirrorRefs deletes first, since a new ref may have the name of an old one's directory.
func (s *Sync) mirrorRefs(dir string, base, theirs values) (err error) {
	names := differing(base, theirs)
	for _, deleting := range []bool{true, false} {
		for _, name := range names {
			if (theirs[name] == "") != deleting || staysInside(name) && s.Mode == Write {
				continue
			}
			if unmoved := moveRef(s.agent.dir, path.Join(dir, name), base[name], theirs[name]); unmoved != nil {
				err = unmoved
				continue
			}
			base.set(name, theirs[name])
			s.dirty = true
		}
	}
	return err
}

func (s *Sync) mirrorStashes(theirs state) error {
	sameIDs := func(a, b []string) bool {
		return slices.EqualFunc(a, b, func(a, b string) bool { return stashID(a) == stashID(b) })
	}
	top := func(stashes []string) string {
		if len(stashes) == 0 {
			return ""
		}
		return stashID(stashes[len(stashes)-1])
	}
	if sameIDs(s.Base.Stashes, theirs.Stashes) {
		return nil
	}
	if mine, err := s.readStashes(&side{dir: s.agent.dir, seen: stamps{}}, false, top(s.Base.Stashes)); err != nil || !sameIDs(mine, s.Base.Stashes) {
		return cmp.Or(err, errBusy)
	}
	if err := moveRef(s.agent.dir, stashRef, top(s.Base.Stashes), top(theirs.Stashes)); err != nil {
		return err
	}
	if s.Base.Stashes, s.dirty = theirs.Stashes, true; len(theirs.Stashes) == 0 {
		return nil
	}
	return writeStashes(s.agent.dir, theirs.Stashes)
}

// mirrorUpstreams has git edit a copy of the agent's config. Git follows no include when it writes.
func (s *Sync) mirrorUpstreams(theirs state) error {
	const copied = "config.temp"
	keys := differing(s.Base.Upstreams, theirs.Upstreams)
	if len(keys) == 0 {
		return nil
	}
	next, err := s.agent.lock("config")
	if err != nil {
		return err
	}
	defer next.drop()
	if err := s.own.copyFrom(s.agent.dir, "config", copied); err != nil {
		return err
	}
	for _, key := range keys {
		_ = setConfig(s.git(mainWorktree), filepath.Join(s.own.Name(), copied), key, theirs.Upstreams[key]) // it may be unset already
	}
	text, err := s.own.read(copied, textfile.MiB)
	if err == nil {
		_, err = next.WriteString(text)
	}
	if err != nil {
		return err
	}
	s.Base.Upstreams, s.dirty = theirs.Upstreams, true
	return next.commit()
}

func (s *Sync) mirrorWorktrees(theirs state) error {
	var problems []error
	for name, now := range theirs.Worktrees {
		base, known := s.Base.Worktrees[name]
		switch {
		case !known && s.agent.has(name) || s.user.line(path.Join(name, "locked")) == "initializing":
		case !known:
			if w := s.findWorktree(name, now.GitFile, false); w != nil {
				s.Worktrees[name] = w
			}
			s.Base.Worktrees[name], s.UserOperations[name], s.dirty = now, now.Operation, true
			problems = append(problems, s.createWorktree(name, now, ""))
		case s.Worktrees[name] == nil:
			shown := values{head: base.Refs[head]}
			problems = append(problems, s.mirrorRefs(name, shown, values{head: now.Refs[head]}))
			base.Refs[head] = shown[head]
		default:
			problems = append(problems, s.mirrorRefs(name, base.Refs, now.Refs))
			if !maps.Equal(now.Operation, s.UserOperations[name]) {
				problems = append(problems, writeOperation(s.agent.dir, name, base.Operation, now.Operation))
				base.Operation, s.UserOperations[name], s.dirty = now.Operation, now.Operation, true
				s.Base.Worktrees[name] = base
			}
		}
	}
	for name := range s.Base.Worktrees {
		if name != mainWorktree && !s.user.has(name) {
			problems = append(problems, s.agent.RemoveAll(name))
			delete(s.Base.Worktrees, name)
			delete(s.Worktrees, name)
		}
	}
	return errors.Join(problems...)
}
