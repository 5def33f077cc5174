package privategit

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/textfile"
)

const alternatesFile = "objects/info/alternates"

// create fills the agent's repository. saved, if it exists, holds earlier work on the same copy.
func (s *Sync) create(saved string) error {
	s.user.config, _ = s.user.read("config", textfile.MiB)
	s.user.upstreams, s.user.remotes = upstreamsIn(s.Settings)
	now, err := s.readUser()
	if err != nil {
		return err
	} else if now.Worktrees[mainWorktree].Refs == nil {
		return errors.New("its HEAD is damaged")
	}
	s.pin(&now)
	for name, tree := range now.Worktrees {
		if w := s.findWorktree(name, tree.GitFile, false); w != nil {
			s.Worktrees[name] = w
		}
	}
	if s.Borrowed == "" {
		if now, err = s.withoutHistory(now); err != nil {
			return err
		}
	}
	s.Base = now.clone()
	s.noteUserTips(now, state{})
	if err := s.restore(saved, &now); err != nil {
		return err
	}
	problems := []error{s.writeConfig(), s.copyInfo(), s.copyHooks(), s.borrowStores(), writeState(s.agent.dir, now)}
	for name, tree := range now.Worktrees {
		problems = append(problems, s.createWorktree(name, tree, saved))
	}
	return errors.Join(problems...)
}

// pin puts the workspace's work tree back to its state at submission.
func (s *Sync) pin(now *state) {
	if s.Pinned == nil {
		return
	}
	tree := worktreeState{Refs: values{head: s.Pinned.Commit}, GitFile: now.Worktrees[s.pinnedName()].GitFile}
	if branch, isSymbolic := strings.CutPrefix(s.Pinned.Head, symbolic); isSymbolic && isRefName(branch) {
		tree.Refs[head] = s.Pinned.Head
		now.Refs.set(branch, s.Pinned.Commit)
	} else if s.Pinned.Commit == "" {
		tree.Refs[head] = now.Worktrees[s.pinnedName()].Refs[head]
	}
	now.Worktrees[s.pinnedName()] = tree
}

func (s *Sync) pinnedName() string {
	if s.Pinned == nil {
		return ""
	}
	name, _ := filepath.Rel(s.Common, s.Pinned.GitDir)
	return name
}

// writeState writes the refs and stashes of a new repository.
func writeState(d dir, now state) error {
	refs := maps.Clone(now.Refs)
	if len(now.Stashes) > 0 {
		refs[stashRef] = stashID(now.Stashes[len(now.Stashes)-1])
		if err := writeStashes(d, now.Stashes); err != nil {
			return err
		}
	}
	return cmp.Or(d.MkdirAll("refs", 0o777), writeRefs(d, refs))
}

// createWorktree writes a work tree's own files. One that the agent cannot use gets only what keeps its branch from being checked out twice.
func (s *Sync) createWorktree(name string, tree worktreeState, saved string) error {
	files, w := values{head: tree.Refs[head] + "\n"}, s.Worktrees[name]
	if name != mainWorktree {
		files["gitdir"], files["commondir"] = tree.GitFile+"\n", "../..\n"
		if w == nil {
			files["locked"] = notMounted
		}
	}
	var problems []error
	if w != nil {
		for ref, value := range tree.Refs {
			files[ref] = value + "\n"
		}
		usersOwn := ""
		if s.isSparse() {
			usersOwn, _ = s.user.read(w.file("info/sparse-checkout"), 16*textfile.MiB)
		}
		if usersOwn != "" || w.coversAny() {
			files["info/sparse-checkout"], _ = w.patterns(usersOwn)
		}
		if s.Borrowed != "" {
			files.set("logs/HEAD", s.reflogTail(w))
		}
		problems = append(problems, writeOperation(s.agent.dir, name, nil, tree.Operation), s.createIndex(w, saved))
	}
	for file, content := range files {
		problems = append(problems, s.agent.write(path.Join(name, file), content))
	}
	return errors.Join(problems...)
}

// reflogTail is enough of the log for `git reflog` and `git checkout -`.
func (s *Sync) reflogTail(w *worktree) string {
	const size = 64 << 10
	file, err := s.user.open(w.file("logs/HEAD"))
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := file.Seek(-size, io.SeekEnd) // fails for a shorter log, which is then read whole
	tail, _ := io.ReadAll(io.LimitReader(file, size))
	if start > 0 {
		_, whole, _ := strings.Cut(string(tail), "\n")
		return whole
	}
	return string(tail)
}

func (s *Sync) createIndex(w *worktree, saved string) error {
	w.UserIndex = s.user.stamp(w.file("index"))
	index, err := s.startingIndex(w)
	if err != nil || index.Written.IsZero() && saved == "" {
		return err
	}
	if s.Mode == Write {
		if err := s.storeIndex(s.own, w.baseIndex(), index); err != nil {
			return err
		}
	}
	if w.Name == s.pinnedName() {
		pinned := index
		if file, err := os.Open(filepath.Join(saved, "index")); err == nil && saved != "" {
			defer file.Close()
			if index, err = hostgit.LoadIndex(file, s.objects()); err != nil {
				return err
			}
		}
		refreshForCopy(index, pinned, w.Top, s.Pinned)
		index.Written = time.Time{}
	}
	err = s.storeIndex(s.agent.dir, w.file("index"), w.forAgent(index))
	w.AgentIndex = s.agent.stamp(w.file("index"))
	return err
}

// startingIndex is the user's index, or the pinned one, as far as the agent may see it.
func (s *Sync) startingIndex(w *worktree) (index hostgit.Index, err error) {
	if w.Name != s.pinnedName() {
		index, err = s.userIndex(s.user.dir, w.file("index"), w.Name)
	} else if s.Pinned.Index != "" {
		var base dir
		if base, err = openDir(filepath.Dir(s.Pinned.Index)); err == nil {
			defer base.Close()
			index, err = s.userIndex(base, filepath.Base(s.Pinned.Index), w.Name)
		}
	}
	if s.Borrowed == "" {
		index.Entries, index.Trees = slices.DeleteFunc(index.Entries, func(entry hostgit.Entry) bool { return !s.isShown(w, entry.Path) }), nil
	}
	return index, err
}

// ownSettings describe a repository that has no work tree of its own.
func (s *Sync) ownSettings() []hostgit.Setting {
	settings := []hostgit.Setting{{Key: "core.repositoryformatversion", Value: "0"}, {Key: "core.bare", Value: "true"}}
	if s.objects().SHA256 {
		settings[0].Value = "1"
		settings = append(settings, hostgit.Setting{Key: "extensions.objectformat", Value: "sha256"})
	}
	return settings
}

func (s *Sync) writeConfig() error {
	settings := slices.Concat(s.ownSettings(), s.Settings)
	add := func(key, value string) { settings = append(settings, hostgit.Setting{Key: key, Value: value}) }
	if s.Top != "" {
		settings[1].Value = "false"
		if s.Common != filepath.Join(s.Top, ".git") {
			add("core.worktree", s.Top)
		}
	}
	if s.isPartial() {
		settings[0].Value = "1"
	}
	if s.Mode == ReadOnly {
		add(ReadOnlyKey, "true")
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(s.Worktrees)), (*worktree).coversAny) {
		add("core.sparsecheckout", "true")
		add("sparse.expectfilesoutsideofpatterns", "true")
	}
	s.agent.config, s.agent.upstreams, s.agent.remotes = hostgit.Format(settings), maps.Clone(s.Base.Upstreams), s.Base.Remotes
	return s.agent.write("config", s.agent.config)
}

func (s *Sync) copyInfo() error {
	exclude, err := s.user.read("info/exclude", 16*textfile.MiB)
	for _, name := range slices.Sorted(maps.Keys(s.Worktrees)) {
		_, ignored := s.Worktrees[name].patterns("")
		exclude += "\n" + ignored
	}
	problems := []error{err, s.agent.write("info/exclude", exclude)}
	for _, name := range []string{"info/attributes", "shallow"} {
		if err := s.agent.copyFrom(s.user.dir, name, name); !isAbsent(err) {
			problems = append(problems, err)
		}
	}
	return errors.Join(problems...)
}

// copyHooks leaves links as they are, so that they lead only to what the sandbox shows.
func (s *Sync) copyHooks() error {
	if err := s.agent.MkdirAll("hooks", 0o777); err != nil {
		return err
	}
	hooks, err := openDir(s.Hooks)
	if err != nil {
		return nil // git goes on without them too
	}
	defer hooks.Close()
	return hooks.walk(".", func(name string, entry fs.DirEntry) error {
		if entry.Type().IsRegular() && !strings.HasSuffix(name, ".sample") {
			return s.agent.copyFrom(hooks, name, "hooks/"+name)
		} else if target, err := hooks.Readlink(name); entry.Type() == fs.ModeSymlink && err == nil {
			return cmp.Or(s.agent.MkdirAll(path.Dir("hooks/"+name), 0o777), s.agent.Symlink(target, "hooks/"+name))
		}
		return nil
	})
}

// borrowStores lets git find the user's content. git-lfs looks beside the alternates, and git-annex looks nowhere, so it gets links.
func (s *Sync) borrowStores() error {
	alternates := ""
	if s.Borrowed != "" {
		alternates = path.Join(s.Borrowed, objectsDir) + "\n"
	}
	if err := s.agent.write(alternatesFile, alternates); err != nil || s.Borrowed == "" || !s.user.has(annexDir) {
		return err
	}
	link := func(name string) error {
		if s.agent.has(name) {
			return nil
		}
		return cmp.Or(s.agent.MkdirAll(path.Dir(name), 0o777), s.agent.Symlink(path.Join(s.Borrowed, name), name))
	}
	if s.Mode == ReadOnly {
		return link(annexDir)
	}
	return s.user.walk(annexDir, func(name string, _ fs.DirEntry) error {
		if strings.Count(name, "/") < annexKeyDepth {
			return nil
		}
		return cmp.Or(link(name), fs.SkipDir)
	})
}

// annexKeyDepth counts the slashes in annex/objects/xx/yy/KEY.
const annexKeyDepth = 4
