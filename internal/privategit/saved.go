package privategit

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
)

// In a saved repository, originFile names the user's, and pinnedMark exists if that is the workspace's own.
const (
	originFile = "agent-container-origin"
	pinnedMark = "agent-container-pinned"
)

// save copies the agent's objects and refs to a bare repository with a config of ours, from which git may fetch.
// Its HEAD and index are those of the pinned work tree, if there is one.
func (s *Sync) save(target string, mine state) error {
	if err := os.MkdirAll(target, 0o700); err != nil {
		return err
	}
	saved, err := openDir(target)
	if err != nil {
		return err
	}
	defer saved.Close()
	err = cmp.Or(copyStores(saved, s.agent.dir, s.user.dir), s.indexPacks(saved, target))
	name := cmp.Or(s.pinnedName(), mainWorktree)
	if err == nil && s.Pinned != nil {
		if err = saved.copyFrom(s.agent.dir, filepath.Join(name, "index"), "index"); err == nil || isAbsent(err) {
			err = saved.write(pinnedMark, "")
		}
	}
	if err != nil {
		return err
	}
	_ = saved.Remove(stashLog)
	return errors.Join(
		writeState(saved, mine), saved.write(head, cmp.Or(mine.Worktrees[name].Refs[head], symbolic+branches+"main")+"\n"), saved.write(originFile, s.Common),
	)
}

// copyStores copies the content that neither the target nor the user has.
func copyStores(to, from, user dir) error {
	each := func(name string) error {
		if to.has(name) || user.has(name) {
			return nil
		}
		return to.copyFrom(from, name, name)
	}
	return cmp.Or(objectFiles(from, each), largeFiles(from, func(name, _ string) error { return each(name) }))
}

// indexPacks makes a saved repository usable. The agent's own index of a pack is never taken.
func (s *Sync) indexPacks(saved dir, target string) error {
	if err := cmp.Or(saved.write("config", hostgit.Format(s.ownSettings())), saved.write(alternatesFile, s.objects().Dir+"\n")); err != nil {
		return err
	}
	packs, err := saved.list("objects/pack")
	for _, entry := range packs {
		if name, isPack := strings.CutSuffix("objects/pack/"+entry.Name(), ".pack"); isPack && !saved.has(name+".idx") {
			_, _ = ask(s.git(mainWorktree), "", "index-pack", filepath.Join(target, name+".pack")) // a damaged one stays as it is
		}
	}
	return err
}

// restore starts the agent's repository from what an earlier run on the same copy has saved, if anything.
func (s *Sync) restore(source string, now *state) error {
	if source == "" || !paths.Exists(filepath.Join(source, originFile)) {
		return nil
	}
	saved, err := openDir(source)
	if err != nil {
		return err
	}
	defer saved.Close()
	earlier, err := s.read(&side{dir: saved}, false, nil)
	if err != nil {
		return err
	}
	name := cmp.Or(s.pinnedName(), mainWorktree)
	now.Refs, now.Stashes = earlier.Refs, earlier.Stashes
	now.Worktrees[name] = worktreeState{Refs: earlier.Worktrees[mainWorktree].Refs, GitFile: now.Worktrees[name].GitFile}
	return saved.walk(".", func(name string, entry fs.DirEntry) error {
		isContent := slices.ContainsFunc(Stores, func(store string) bool { return strings.HasPrefix(name, "./"+store+"/") })
		if !isContent || entry.IsDir() || name == "./"+alternatesFile {
			return nil
		}
		return s.agent.copyFrom(saved, name, name)
	})
}

// Saved is the work that a run on a copy did with git, in one repository.
type Saved struct {
	// Dir is a bare repository, and Common is the user's.
	Dir, Common string
	// IsPinned is set for the repository of the workspace itself.
	IsPinned bool
}

// ListSaved returns what is saved in a run's directory for it.
func ListSaved(dir string) (all []Saved) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if common, err := os.ReadFile(filepath.Join(dir, entry.Name(), originFile)); err == nil {
			all = append(all, Saved{filepath.Join(dir, entry.Name()), string(common), paths.Exists(filepath.Join(dir, entry.Name(), pinnedMark))})
		}
	}
	return all
}

// ImportLargeFiles gives the user's repository the content that git-lfs or git-annex stored.
func (saved Saved) ImportLargeFiles() error {
	return saved.use(hostgit.Git{}, (*Sync).deliverLargeFiles)
}

// ImportCommits gives the user's repository all that HEAD needs, and returns HEAD's commit. It moves no ref.
func (saved Saved) ImportCommits(host hostgit.Git) (tip string, err error) {
	err = saved.use(host, func(s *Sync) (err error) {
		if s.Settings, err = host.Settings(saved.Common, saved.Common); err != nil {
			return err
		}
		mine, err := s.readAgent()
		if tip = resolve(mine.Refs, mine.Worktrees[mainWorktree].Refs[head]); err != nil || tip == "" {
			return err
		}
		refused, err := s.deliverObjects(map[string][]string{head: {tip + "^{commit}"}})
		return cmp.Or(err, refused[head])
	})
	return tip, err
}

// use treats the saved repository as the agent's own, since nothing in it has been checked yet.
func (saved Saved) use(host hostgit.Git, do func(*Sync) error) error {
	scratch, err := os.MkdirTemp("", "agent-container-git-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	parent, err := openDir(filepath.Dir(saved.Dir))
	if err != nil {
		return err
	}
	defer parent.Close()
	s := &Sync{Repository: Repository{Common: saved.Common}, Own: scratch, Agent: filepath.Base(saved.Dir)}
	defer s.close()
	if err := s.open(host, parent); err != nil {
		return err
	}
	return do(s)
}
