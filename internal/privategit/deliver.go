package privategit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// deliver brings what the agent has changed since Base to the user's repository. Where the user has changed the same, theirs stays.
func (s *Sync) deliver() error {
	mine, err := s.readAgent()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(differing(s.Base.Refs, mine.Refs), func(name string) bool { return mine.Refs[name] == "" }) {
		time.Sleep(50 * time.Millisecond) // in case these are the first to go in `rm -rf .git`
		if !s.isIntact() {
			return errReplaced
		}
	}
	if err := s.adoptSubmodules(); err != nil {
		return err
	}
	trees, err := s.changedWorktrees(mine)
	if err != nil || len(trees) == 0 && mine.equal(s.Base) {
		return err
	}
	changed := slices.DeleteFunc(differing(s.Base.Refs, mine.Refs), func(name string) bool {
		if staysInside(name) {
			s.Base.Refs.set(name, mine.Refs[name])
		}
		return staysInside(name) || mine.Refs[name] != "" && s.Refused[name].Value == mine.Refs[name] && !s.final
	})
	refused, err := s.deliverObjects(s.neededObjects(mine, changed, trees))
	if err != nil {
		return err
	}
	// Git changes a branch and the index under the index's lock, so we do too.
	for _, tree := range trees {
		if tree.refused = cmp.Or(tree.refused, refused[tree.Name]); tree.refused == nil {
			if err := s.lockUserIndex(tree); err != nil {
				return err
			}
			defer tree.unlock()
		}
	}
	theirs, err := s.readUser()
	if err != nil {
		return err
	}
	s.noteUserTips(theirs, s.Base)
	s.dirty = true
	s.deliverRefs(mine, theirs, changed, refused)
	for _, tree := range trees {
		s.deliverWorktree(tree, mine, theirs)
		tree.unlock()
	}
	return errors.Join(s.deliverStashes(mine, theirs, refused), s.deliverUpstreams(mine, theirs), s.removeWorktrees(mine), s.keepDisplaced())
}

// neededObjects groups the ids that must arrive by what needs them: a ref, a stash or a work tree.
func (s *Sync) neededObjects(mine state, changed []string, trees []*changedWorktree) map[string][]string {
	groups := map[string][]string{}
	for _, name := range changed {
		if s.isID(mine.Refs[name]) {
			groups[name] = []string{mine.Refs[name]}
		}
	}
	for _, entry := range mine.Stashes {
		if !hasStash(s.Base.Stashes, entry) {
			groups[stashID(entry)] = []string{stashID(entry) + "^{commit}"}
		}
	}
	for _, tree := range trees {
		if ids := s.neededByWorktree(tree, mine); len(ids) > 0 {
			groups[tree.Name] = ids
		}
	}
	return groups
}

// refusal is a change that could not be delivered. It is tried again once it has another value, and at the end.
type refusal struct{ Value, Reason string }

func (s *Sync) refuse(name, value string, err error) {
	if delete(s.Refused, name); err != nil {
		s.Refused[name] = refusal{value, err.Error()}
	}
}

// update is a change of one of the user's refs, which fails if that has moved meanwhile.
type update struct{ name, from, to string }

func (s *Sync) deliverRefs(mine, theirs state, changed []string, refused map[string]error) {
	var deletions, others []update
	for _, name := range changed {
		change := update{name, s.Base.Refs[name], mine.Refs[name]}
		switch now := theirs.Refs[name]; {
		case refused[name] != nil:
			s.refuse(name, change.to, refused[name])
		case now == change.to:
			s.delivered(change, nil)
		case now != change.from:
			s.delivered(change, s.keepAside(name, change.to, theirs))
		case change.to == "":
			deletions = append(deletions, change)
		default:
			others = append(others, change)
		}
	}
	// One transaction cannot both delete a/b and create a.
	for _, updates := range [][]update{deletions, others} {
		together := len(updates) > 1 && s.updateRefs(mainWorktree, updates...) == nil
		for _, change := range updates {
			var err error
			if !together {
				err = s.updateRefs(mainWorktree, change)
			}
			if err != nil && s.final && change.to != "" {
				err = s.keepAside(change.name, change.to, theirs)
			} else if err != nil { // it may have moved just now, so the next look decides
				s.refuse(change.name, "", err)
				s.agent.seen = nil
				continue
			}
			s.delivered(change, err)
		}
	}
}

func (s *Sync) delivered(change update, err error) {
	if s.refuse(change.name, change.to, err); err != nil {
		return
	}
	s.Base.Refs.set(change.name, change.to)
	if tip := s.UserTips[change.name]; tip != "" && !strings.HasPrefix(change.name, "refs/remotes/") {
		s.Displaced[strings.TrimPrefix(change.name, "refs/")] = tip
	}
}

func (s *Sync) updateRefs(worktree string, updates ...update) error {
	var commands strings.Builder
	none := strings.Repeat("0", 2*s.objects().IDLength())
	for _, change := range updates {
		if target, isSymbolic := strings.CutPrefix(change.to, symbolic); isSymbolic {
			if _, err := ask(s.git(worktree), "", "symbolic-ref", "-m", s.reflogMessage(change), change.name, target); err != nil {
				return err
			}
			continue
		}
		from := cmp.Or(change.from, none)
		if strings.HasPrefix(from, symbolic) {
			from = ""
		}
		if change.to == "" {
			fmt.Fprintf(&commands, "delete %s\x00%s\x00", change.name, from)
		} else {
			fmt.Fprintf(&commands, "update %s\x00%s\x00%s\x00", change.name, change.to, from)
		}
	}
	if commands.Len() == 0 {
		return nil
	}
	_, err := ask(s.git(worktree), commands.String(), "update-ref", "--no-deref", "-m", s.reflogMessage(updates[0]), "-z", "--stdin")
	return err
}

// reflogMessage words a switch as git does, since `git checkout -` reads it.
func (s *Sync) reflogMessage(change update) string {
	if change.name == head && (strings.HasPrefix(change.from, symbolic) || strings.HasPrefix(change.to, symbolic)) {
		return "checkout: moving from " + strings.TrimPrefix(change.from, symbolic+branches) + " to " + strings.TrimPrefix(change.to, symbolic+branches)
	}
	return "agent-container: run " + s.Run
}

// keepAside gives the agent's tip a name of its own, since the user has moved the same ref.
func (s *Sync) keepAside(name, id string, theirs state) error {
	if !s.isID(id) || strings.HasPrefix(name, "refs/remotes/") {
		return nil
	}
	kind, short := branches, strings.TrimPrefix(strings.TrimPrefix(name, branches), "refs/")
	if tag, isTag := strings.CutPrefix(name, "refs/tags/"); isTag {
		kind, short = "refs/tags/", tag
	}
	aside := strings.ReplaceAll(short, "/", "-") + "-agent-" + id[:8]
	if theirs.Refs[kind+aside] != id {
		if err := s.updateRefs(mainWorktree, update{kind + aside, "", id}); err != nil {
			return err
		}
	}
	s.note("%q was also changed outside the sandbox, and stays as it is there; the agent's is kept as %q", short, aside)
	return nil
}

// noteUserTips remembers the tips that the agent did not make.
func (s *Sync) noteUserTips(theirs, base state) {
	if s.Mode != Write {
		return
	}
	for name, value := range theirs.Refs {
		if value != base.Refs[name] && !strings.HasPrefix(value, symbolic) {
			s.UserTips[name] = value
		}
	}
	for name, tree := range theirs.Worktrees {
		if value := tree.Refs[head]; value != base.Worktrees[name].Refs[head] && s.isID(value) {
			s.UserTips[ownName(name, head)] = value
		}
	}
	for _, entry := range theirs.Stashes {
		if !hasStash(base.Stashes, entry) {
			s.UserTips["stash-"+stashID(entry)[:8]] = stashID(entry)
		}
	}
}

// keepDisplaced gives a ref to each tip of the user's that the agent has left without one.
func (s *Sync) keepDisplaced() error {
	if len(s.Displaced) == 0 {
		return nil
	}
	unreachable, err := ask(s.git(mainWorktree), strings.Join(slices.Collect(maps.Values(s.Displaced)), "\n"),
		"rev-list", "--objects", "--filter=blob:none", "--ignore-missing", "--stdin", "--not", "--all")
	for _, name := range slices.Sorted(maps.Keys(s.Displaced)) {
		if id := s.Displaced[name]; err == nil && strings.Contains(unreachable, id) {
			kept := keptRefs + s.Run + "/" + strings.ReplaceAll(name, "/", "-") + "-" + id[:8]
			if _, err = ask(s.git(mainWorktree), "", "update-ref", kept, id); err == nil {
				s.Kept = append(s.Kept, kept)
				delete(s.Displaced, name)
			}
		}
	}
	return err
}

func (s *Sync) deliverStashes(mine, theirs state, refused map[string]error) error {
	git, stashes := s.git(mainWorktree), slices.Clone(theirs.Stashes)
	for i, entry := range slices.Backward(theirs.Stashes) {
		if !hasStash(s.Base.Stashes, entry) || hasStash(mine.Stashes, entry) {
			continue
		}
		if name := "stash-" + stashID(entry)[:8]; s.UserTips[name] != "" {
			s.Displaced[name] = stashID(entry)
		}
		args := []string{"reflog", "delete", "--updateref", "--rewrite", fmt.Sprintf("%s@{%d}", stashRef, len(stashes)-1-i)}
		if len(stashes) == 1 {
			args = []string{"update-ref", "-d", stashRef, stashID(entry)}
		}
		if _, err := ask(git, "", args...); err != nil {
			return err
		}
		stashes = slices.Delete(stashes, i, i+1)
	}
	var agreed []string
	for _, entry := range mine.Stashes {
		id := stashID(entry)
		err := refused[id]
		if _, message, _ := strings.Cut(entry, "\t"); err == nil && !hasStash(s.Base.Stashes, entry) && !hasStash(stashes, entry) {
			_, err = ask(git, "", "update-ref", "--create-reflog", "-m", cmp.Or(strings.ReplaceAll(message, "\x00", ""), "stash"), stashRef, id)
		}
		if s.refuse("the stash "+id[:8], id, err); err == nil {
			agreed = append(agreed, entry)
		}
	}
	s.Base.Stashes = agreed
	return nil
}

// deliverUpstreams passes on what each branch tracks, if that is a branch here or at one of the user's own remotes.
func (s *Sync) deliverUpstreams(mine, theirs state) error {
	for _, key := range differing(s.Base.Upstreams, mine.Upstreams) {
		value, branch := mine.Upstreams[key], key[len("branch."):strings.LastIndexByte(key, '.')]
		remote := mine.Upstreams["branch."+branch+".remote"]
		isUsable := strings.HasSuffix(key, ".description") || (remote == "." || theirs.Remotes[remote] != "") && (strings.HasSuffix(key, ".remote") || isRefName(value))
		if value != "" && (!isUsable || !isRefName(branches+branch)) {
			continue
		}
		if now := theirs.Upstreams[key]; now == s.Base.Upstreams[key] && now != value {
			if err := setConfig(s.git(mainWorktree), s.Common+"/config", key, value); err != nil {
				return err
			}
		}
		s.Base.Upstreams.set(key, value)
	}
	return nil
}
