package privategit

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
)

// originFile names the user's repository, in a saved one.
const originFile = "agent-container-origin"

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
	if err == nil && s.agent.has(filepath.Join(name, "index")) && s.Pinned != nil {
		err = saved.copyFrom(s.agent.dir, filepath.Join(name, "index"), "index")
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
}

// ListSaved returns what is saved in a run's directory for it.
func ListSaved(dir string) (all []Saved) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if common, err := os.ReadFile(filepath.Join(dir, entry.Name(), originFile)); err == nil {
			all = append(all, Saved{filepath.Join(dir, entry.Name()), string(common)})
		}
	}
	return all
}

// Import brings the large files into the user's repository and, with commits, all that HEAD needs. It returns HEAD's commit, and moves no ref.
func (saved Saved) Import(ctx context.Context, host hostgit.Git, commits bool) (tip string, err error) {
	scratch, err := os.MkdirTemp("", "agent-container-git-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	s := &Sync{Repository: Repository{Common: saved.Common}, Own: scratch, Agent: filepath.Base(saved.Dir), Adopted: true}
	parent, err := openDir(filepath.Dir(saved.Dir))
	if err != nil {
		return "", err
	}
	defer parent.Close()
	if err := s.open(host, parent); err != nil {
		return "", err
	}
	defer s.close()
	if s.Settings, err = host.Settings(saved.Common, saved.Common); err != nil || !commits {
		return "", cmp.Or(err, ctx.Err(), s.deliverLargeFiles())
	}
	mine, err := s.readAgent()
	if tip = resolve(mine.Refs, mine.Worktrees[mainWorktree].Refs[head]); err != nil || tip == "" {
		return "", err
	}
	refused, err := s.deliverObjects(map[string][]string{head: {tip + "^{commit}"}})
	return tip, cmp.Or(err, refused[head])
}
