package privategit

import (
	"cmp"
	"encoding/hex"
	"errors"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
)

// changedWorktree is a work tree in which the agent has changed something.
type changedWorktree struct {
	*worktree
	// index is the agent's, as the user's git would have it, and is nil unless it differs from base.
	index, base *hostgit.Index
	stamp       stamp
	// stale are the changed paths whose files git inside left alone, with their entries in base.
	stale   map[string][]hostgit.Entry
	refused error
	lock    *pending
}

func ownName(worktree, ref string) string { return path.Join(worktree, ref) }

// changedWorktrees must be called after the refs were read: git writes an index first, or holds its lock until it has.
func (s *Sync) changedWorktrees(mine state) (trees []*changedWorktree, err error) {
	for _, name := range slices.Sorted(maps.Keys(mine.Worktrees)) {
		now := mine.Worktrees[name]
		before, known := s.Base.Worktrees[name]
		w := s.Worktrees[name]
		if !known && !s.user.has(name+"/"+head) || w != nil && now.GitFile != before.GitFile {
			w = s.findWorktree(name, now.GitFile, true)
		}
		if w == nil || !w.Writable {
			continue
		}
		// A checkout can be slow, and the checks set aside a .git that leads to no record.
		if now.GitFile != before.GitFile {
			if err := s.user.write(w.file("gitdir"), now.GitFile+"\n"); err != nil {
				return nil, err
			}
		}
		if !s.final && (s.agent.has(w.file("index.lock")) || s.agent.line(w.file("locked")) == "initializing") {
			return nil, errBusy
		}
		tree := &changedWorktree{worktree: w, stamp: s.agent.stamp(w.file("index"))}
		if tree.stamp != w.AgentIndex && tree.stamp != (stamp{}) {
			tree.refused = s.compareIndex(tree)
		}
		if tree.index != nil || tree.refused != nil || now.GitFile != before.GitFile || !maps.Equal(now.Refs, before.Refs) || !maps.Equal(now.Operation, before.Operation) {
			trees = append(trees, tree)
		} else {
			w.AgentIndex = tree.stamp
		}
	}
	return trees, nil
}

func (s *Sync) compareIndex(tree *changedWorktree) error {
	base, err := s.loadIndex(s.own, tree.baseIndex())
	index, unread := s.loadIndex(s.agent.dir, tree.file("index"))
	if err = cmp.Or(err, unread, checkIndex(index)); err != nil {
		return err
	}
	tree.stale = map[string][]hostgit.Entry{}
	covered := tree.coverer()
	for name, in := range byPath(index, base) {
		isSkipped := len(in[0]) == 1 && in[0][0].Flags&hostgit.SkipWorktree != 0 && !s.isSparse()
		isSame := len(in[0]) == 1 && len(in[1]) == 1 && in[0][0].ID == in[1][0].ID && in[0][0].Mode() == in[1][0].Mode()
		if !isSame && (isSkipped || covered(name)) {
			tree.stale[name] = slices.Clone(in[1])
		}
	}
	if index = tree.forUser(index, base, s.isSparse()); !sameEntries(index.Entries, base.Entries) {
		index.Trees = nil
		tree.index, tree.base = &index, &base
	}
	return nil
}

func (s *Sync) neededByWorktree(tree *changedWorktree, mine state) (ids []string) {
	now, before := mine.Worktrees[tree.Name], s.Base.Worktrees[tree.Name]
	for name, value := range now.Refs {
		if id := resolve(mine.Refs, value); id != "" && id != resolve(s.Base.Refs, before.Refs[name]) {
			ids = append(ids, id+"^{commit}")
		}
	}
	if !maps.Equal(now.Operation, before.Operation) {
		ids = append(ids, s.namedIDs(now.Operation)...)
	}
	if tree.index == nil {
		return ids
	}
	for _, in := range byPath(*tree.index, *tree.base) {
		for _, entry := range in[0] {
			if isPromised := s.isPartial() && entry.Flags&hostgit.SkipWorktree != 0; needsObject(entry) && !isPromised && !sameEntries(in[0], in[1]) {
				ids = append(ids, hex.EncodeToString([]byte(entry.ID))+"^{blob}")
			}
		}
	}
	return ids
}

// lockUserIndex does not let a lock that outlasts the run keep the agent's commits from the user.
func (s *Sync) lockUserIndex(tree *changedWorktree) error {
	lock, err := s.user.lock(tree.file("index"))
	if err == nil {
		tree.lock = lock
	} else if s.lastTry {
		tree.refused = errors.New("your git holds index.lock; once that is gone, `git reset` brings the index up to date")
		return nil
	}
	return err
}

func (tree *changedWorktree) unlock() {
	if tree.lock != nil {
		tree.lock.drop()
	}
}

func (s *Sync) deliverWorktree(tree *changedWorktree, mine, theirs state) {
	now, label := mine.Worktrees[tree.Name], "HEAD and the index of "+console.Line(cmp.Or(tree.Top, tree.Name))
	err := tree.refused
	if err == nil && now.GitFile != s.Base.Worktrees[tree.Name].GitFile {
		err = s.recordWorktree(tree.worktree, now, theirs)
	}
	if err == nil {
		err = cmp.Or(s.deliverOwnRefs(tree.Name, now, theirs), s.deliverOperation(tree.Name, now, theirs), s.deliverIndex(tree))
	}
	s.refuse(label, "", err)
}

// recordWorktree tells the user's git of a work tree that the agent has added or moved.
func (s *Sync) recordWorktree(w *worktree, now worktreeState, theirs state) error {
	base, known := s.Base.Worktrees[w.Name]
	var problems []error
	if !known {
		base = worktreeState{Refs: values{}, Operation: values{}}
		problems = append(problems, s.user.write(w.file("commondir"), "../..\n"))
		if w.Top == "" {
			problems = append(problems, s.user.write(w.file("locked"), inHome))
		}
		// Git needs some HEAD before it can be told the right one.
		problems = append(problems, s.user.write(w.file(head), symbolic+branches+".invalid\n"))
		if s.Reftable {
			problems = append(problems, s.user.MkdirAll(w.file("reftable"), 0o777))
		} else {
			base.Refs[head] = now.Refs[head]
			problems = append(problems, s.user.write(w.file(head), now.Refs[head]+"\n"))
		}
		theirs.Worktrees[w.Name] = worktreeState{Refs: maps.Clone(base.Refs), Operation: values{}}
	}
	base.GitFile = now.GitFile
	s.Base.Worktrees[w.Name], s.Worktrees[w.Name] = base, w
	return errors.Join(problems...)
}

// removeWorktrees drops the record of each work tree that the agent has removed, files and all.
func (s *Sync) removeWorktrees(mine state) error {
	for name, w := range s.Worktrees {
		if _, exists := mine.Worktrees[name]; exists || s.agent.has(name) || !w.Writable || w.Top != "" && (s.Paths.At(w.Top) != Writable || paths.Exists(filepath.Join(w.Top, ".git"))) {
			continue
		}
		if tip := s.UserTips[ownName(name, head)]; tip != "" {
			s.Displaced[name] = tip
		}
		if err := s.user.RemoveAll(name); err != nil {
			return err
		}
		_, _ = s.user.Remove("worktrees"), s.own.Remove(w.baseIndex())
		delete(s.Worktrees, name)
		delete(s.Base.Worktrees, name)
	}
	return nil
}

func (s *Sync) deliverOwnRefs(name string, now worktreeState, theirs state) error {
	base := s.Base.Worktrees[name]
	for _, ref := range differing(base.Refs, now.Refs) {
		var err error
		if current := theirs.Worktrees[name].Refs[ref]; current == base.Refs[ref] {
			err = s.updateRefs(name, update{ref, current, now.Refs[ref]})
		} else if ref == head && current != now.Refs[ref] {
			err = s.keepAside("detached", now.Refs[ref], theirs)
		}
		if err != nil {
			return err
		}
		if tip := s.UserTips[ownName(name, ref)]; tip != "" {
			s.Displaced[ownName(name, "detached")] = tip
		}
		base.Refs.set(ref, now.Refs[ref])
	}
	return nil
}

// deliverOperation lets the user finish a merge or rebase, unless they have begun one of their own.
func (s *Sync) deliverOperation(name string, now worktreeState, theirs state) error {
	base, current := s.Base.Worktrees[name], theirs.Worktrees[name].Operation
	if maps.Equal(base.Operation, now.Operation) {
		return nil
	}
	if maps.Equal(current, s.UserOperations[name]) {
		checked, commands := checkedOperation(now.Operation, current)
		if err := writeOperation(s.user.dir, name, current, checked); err != nil {
			return err
		}
		s.UserOperations[name], s.Commands[name] = checked, commands
	}
	base.Operation = now.Operation
	s.Base.Worktrees[name] = base
	return nil
}

func (s *Sync) deliverIndex(tree *changedWorktree) error {
	if tree.index == nil {
		tree.AgentIndex = tree.stamp
		return nil
	}
	theirs, err := s.userIndex(s.user.dir, tree.file("index"), tree.Name)
	if err != nil {
		return err
	}
	merged := mergeIndexes(*tree.base, theirs, *tree.index)
	if err := merged.Write(tree.lock.File, s.objects()); err != nil {
		return err
	}
	if info, err := s.user.Stat(tree.file("index")); err == nil { // as in a repository that a group shares
		_ = tree.lock.Chmod(info.Mode().Perm())
	}
	if err := cmp.Or(tree.lock.Sync(), tree.lock.commit()); err != nil {
		return err
	}
	if sameEntries(merged.Entries, tree.index.Entries) {
		tree.UserIndex = s.user.stamp(tree.file("index"))
	}
	if tree.Stale == nil {
		tree.Stale = map[string][]hostgit.Entry{}
	}
	for name, entries := range tree.stale {
		if _, noted := tree.Stale[name]; !noted {
			tree.Stale[name] = entries
		}
	}
	tree.AgentIndex = tree.stamp
	return s.storeIndex(s.own, tree.baseIndex(), *tree.index)
}

// setConfig changes one key in a config file. An empty value removes it.
func setConfig(git hostgit.Repository, file, key, value string) error {
	if value != "" {
		_, err := ask(git, "", "config", "--file", file, "--replace-all", "--", key, strings.ReplaceAll(value, "\x00", ""))
		return err
	}
	_, err := ask(git, "", "config", "--file", file, "--unset-all", "--", key)
	return err
}
