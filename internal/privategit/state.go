package privategit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/textfile"
)

// state is all of a repository that is kept in step, apart from its objects and indexes.
type state struct {
	Refs values
	// Upstreams are the settings that say what each branch tracks, and Remotes has each remote's address.
	Upstreams, Remotes values
	// Stashes are lines of the stash's log, oldest first.
	Stashes []string
	// Worktrees go by their directory in the repository, which is "." for the main one.
	Worktrees map[string]worktreeState
}

type worktreeState struct {
	Refs values
	// Operation holds the files of an unfinished merge, rebase or the like.
	Operation values
	// GitFile is the path of a linked work tree's .git.
	GitFile string
}

const (
	mainWorktree = "."
	stashLog     = "logs/" + stashRef
)

// side is the user's repository or the agent's.
type side struct {
	dir
	seen stamps
	// config is the text from which upstreams and remotes were last read.
	config             string
	upstreams, remotes values
}

// errReplaced means that the agent's repository is no longer the one that it was given.
var errReplaced = errors.New("the agent removed or replaced its .git")

// readAgent reads the agent's repository.
func (s *Sync) readAgent() (state, error) {
	now, err := s.read(&s.agent, false, s.Base.Refs)
	if !s.isIntact() {
		return now, errReplaced
	}
	return now, err
}

func (s *Sync) isIntact() bool {
	return s.isRefValue(s.agent.line(head)) && s.agent.has("refs") && s.agent.has(objectsDir) && (s.Adopted || s.agent.has(alternatesFile))
}

func (s *Sync) readUser() (state, error) { return s.read(&s.user, s.Reftable, nil) }

func (s *Sync) read(from *side, reftable bool, known values) (now state, err error) {
	from.seen = stamps{}
	from.seen.note(from.dir, "worktrees")
	linked, err := from.list("worktrees")
	names := []string{mainWorktree}
	for _, entry := range linked {
		if entry.IsDir() && isRefName("refs/"+entry.Name()) {
			names = append(names, "worktrees/"+entry.Name())
		}
	}
	now.Worktrees = map[string]worktreeState{}
	for _, name := range names {
		from.seen.note(from.dir, name)
		tree := worktreeState{Refs: values{}}
		for _, ref := range ownRefs {
			if value := from.line(path.Join(name, ref)); s.isRefValue(value) {
				tree.Refs[ref] = value
			}
		}
		if name != mainWorktree {
			// Git before 2.48 cannot read a relative one, and would prune the work tree.
			if tree.GitFile = from.line(name + "/gitdir"); tree.GitFile != "" && !path.IsAbs(tree.GitFile) {
				tree.GitFile = path.Join(s.Common, name, tree.GitFile)
			}
		}
		if reftable {
			from.seen.note(from.dir, path.Join(name, "reftable"))
			var shared values
			var unread error
			if shared, tree.Refs, unread = s.readReftable(name); name == mainWorktree {
				now.Refs, err = shared, cmp.Or(err, unread)
			}
		}
		var unread error
		if tree.Operation, unread = readOperation(from, name); tree.Refs[head] != "" {
			now.Worktrees[name], err = tree, cmp.Or(err, unread)
		}
	}
	if !reftable && err == nil {
		now.Refs, err = s.readRefs(from.dir, from.seen, known)
	}
	if err != nil {
		return now, err
	}
	now.Stashes, err = s.readStashes(from, reftable, now.Refs[stashRef])
	delete(now.Refs, stashRef)
	s.readUpstreams(from)
	now.Upstreams, now.Remotes = maps.Clone(from.upstreams), from.remotes
	return now, err
}

// readReftable asks git, since the agent's git may be too old for that format and so never sees it.
func (s *Sync) readReftable(worktree string) (shared, own values, err error) {
	shared, own = values{}, values{}
	listing, err := ask(s.git(worktree), "", "for-each-ref", "--include-root-refs", "--format=%(refname) %(objectname) %(symref)")
	for line := range strings.Lines(listing) {
		fields := strings.Fields(line)
		name, value := fields[0], fields[1]
		if len(fields) > 2 {
			value = symbolic + fields[2]
		}
		if slices.Contains(ownRefs, name) {
			own[name] = value
		} else if isRefName(name) {
			shared[name] = value
		}
	}
	if err == nil && own[head] == "" { // a branch with no commit
		own[head], err = ask(s.git(worktree), "", "symbolic-ref", head)
		own[head] = symbolic + own[head]
	}
	return shared, own, err
}

func (s *Sync) readStashes(from *side, reftable bool, top string) (stashes []string, err error) {
	if top == "" {
		return nil, nil
	}
	from.seen.note(from.dir, stashLog) // dropping an older one leaves the ref as it is
	log, err := from.read(stashLog, 16*textfile.MiB)
	if reftable {
		log, err = ask(s.git(mainWorktree), "", "log", "--no-show-signature", "--walk-reflogs", "--format=%H %H %gn <%ge> %ct +0000%x09%gs", stashRef, "--")
	}
	for line := range strings.Lines(log) {
		if _, entry, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); s.isID(stashID(entry)) {
			stashes = append(stashes, entry)
		}
	}
	if reftable {
		slices.Reverse(stashes)
	}
	if len(stashes) == 0 { // its log has expired
		stashes = []string{top + " agent-container <> 0 +0000\t"}
	}
	return stashes, err
}

func stashID(entry string) string {
	id, _, _ := strings.Cut(entry, " ")
	return id
}

func hasStash(stashes []string, entry string) bool {
	return slices.ContainsFunc(stashes, func(other string) bool { return stashID(other) == stashID(entry) })
}

// writeStashes replaces the list in a repository that keeps it in files.
func writeStashes(d dir, stashes []string) error {
	var log strings.Builder
	previous := strings.Repeat("0", len(stashID(stashes[0])))
	for _, entry := range stashes {
		fmt.Fprintf(&log, "%s %s\n", previous, entry)
		previous = stashID(entry)
	}
	return d.write(stashLog, log.String())
}

// readUpstreams has git parse the config as text, and only when that has changed.
func (s *Sync) readUpstreams(from *side) {
	text, err := from.read("config", textfile.MiB)
	if err != nil || text == from.config || text == "" {
		return
	}
	if settings, err := s.host.Parse(text); err == nil {
		from.config = text
		from.upstreams, from.remotes = upstreamsIn(settings)
	}
}

func upstreamsIn(settings []hostgit.Setting) (upstreams, remotes values) {
	upstreams, remotes = values{}, values{}
	for _, setting := range settings {
		setting, _ = setting.Shared()
		switch section, subsection, name := setting.Parts(); {
		case subsection == "":
		case section == "branch" && (name == "remote" || name == "merge" || name == "description"):
			upstreams.set(setting.Key, setting.Value)
		case section == "remote" && name == "url":
			remotes[subsection[1:]] = setting.Value
		}
	}
	return upstreams, remotes
}

func (s state) clone() state {
	s.Refs, s.Upstreams, s.Worktrees = maps.Clone(s.Refs), maps.Clone(s.Upstreams), maps.Clone(s.Worktrees)
	for name, tree := range s.Worktrees {
		s.Worktrees[name] = worktreeState{maps.Clone(tree.Refs), maps.Clone(tree.Operation), tree.GitFile}
	}
	return s
}

// equal leaves out the remotes, which are not kept in step.
func (s state) equal(other state) bool {
	return maps.Equal(s.Refs, other.Refs) && maps.Equal(s.Upstreams, other.Upstreams) && slices.Equal(s.Stashes, other.Stashes) &&
		maps.EqualFunc(s.Worktrees, other.Worktrees, func(a, b worktreeState) bool {
			return a.GitFile == b.GitFile && maps.Equal(a.Refs, b.Refs) && maps.Equal(a.Operation, b.Operation)
		})
}
