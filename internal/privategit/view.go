package privategit

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
)

// isShown reports whether a repository without history has a path. The rules above a listed directory apply in it, so it has those too.
func (s *Sync) isShown(w *worktree, name string) bool {
	if file := path.Base(name); file == ".gitignore" || file == ".gitattributes" {
		return s.Paths.reach(filepath.Join(w.Top, path.Dir(name)), Readable) && s.Paths.At(w.Top+"/"+name) != Hidden
	}
	return s.Paths.At(w.Top+"/"+name) >= Readable
}

// withoutHistory returns the state of a repository that shows only the listed directories: one commit for each work tree, and no other ref.
func (s *Sync) withoutHistory(now state) (shown state, err error) {
	shown = state{Refs: values{}, Upstreams: values{}, Worktrees: map[string]worktreeState{}}
	for name, tree := range now.Worktrees {
		value, w := tree.Refs[head], s.Worktrees[name]
		if w == nil || w.Top == "" {
			if name == mainWorktree {
				shown.Worktrees[name] = worktreeState{Refs: values{head: symbolic + branches + "not-mounted"}}
			}
			continue
		}
		commit, err := s.showCommit(w, resolve(now.Refs, value))
		if err != nil {
			return shown, err
		}
		if branch, isSymbolic := strings.CutPrefix(value, symbolic); isSymbolic {
			shown.Refs.set(branch, commit)
		} else {
			value = commit
		}
		shown.Worktrees[name] = worktreeState{Refs: values{head: value}, Operation: values{}, GitFile: tree.GitFile}
	}
	return shown, nil
}

// showCommit gives the agent a pack with the shown files of a commit and of the index, and returns a commit of the former.
// The latest pack is remembered on this node, so that a repeat run starts no git.
func (s *Sync) showCommit(w *worktree, commit string) (shown string, err error) {
	index, err := s.startingIndex(w)
	if err != nil {
		return "", err
	}
	var staged []string
	for _, entry := range index.Entries {
		if needsObject(entry) {
			staged = append(staged, hex.EncodeToString([]byte(entry.ID)))
		}
	}
	access := Paths{}
	for inner, level := range s.Paths {
		if paths.Within(inner, w.Top) && min(level, Readable) != min(s.Paths.At(filepath.Dir(inner)), Readable) {
			access[inner] = min(level, Readable)
		}
	}
	views := filepath.Join(s.host.CacheDir, "git-view-"+paths.Digest(s.Common, w.Name, fmt.Sprint(access)))
	latest := filepath.Join(views, paths.Digest(append(staged, commit)...))
	if !paths.Exists(latest) {
		if err := s.packView(w, commit, staged, latest); err != nil {
			return "", err
		}
	}
	view, err := openDir(latest)
	if err != nil {
		return "", err
	}
	defer view.Close()
	return view.line("commit"), view.walk("pack", func(name string, _ fs.DirEntry) error {
		if s.agent.has("objects/" + name) {
			return nil
		}
		return s.agent.copyFrom(view, name, "objects/"+name)
	})
}

func (s *Sync) packView(w *worktree, commit string, ids []string, target string) error {
	outdated, _ := filepath.Glob(filepath.Dir(target) + "/*")
	err := os.MkdirAll(filepath.Dir(target), 0o700)
	temp, made := os.MkdirTemp(s.host.CacheDir, "git-view-")
	if err = cmp.Or(err, made, os.MkdirAll(temp+"/view/pack", 0o700)); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(temp) }()
	git, err := s.inEmptyTree(w.Name)
	git = s.withObjectsIn(git, temp)
	shown := ""
	if err == nil && commit != "" {
		shown, err = s.commitShown(git, w, commit)
		ids = append(slices.Clip(ids), shown)
	}
	if err == nil {
		_, err = ask(git, strings.Join(ids, "\n"), "pack-objects", "--quiet", "--revs", "--window=0", "--missing=allow-any", temp+"/view/pack/pack")
	}
	if err = cmp.Or(err, os.WriteFile(temp+"/view/commit", []byte(shown), 0o600)); err != nil {
		return err
	}
	if err := os.Rename(temp+"/view", target); err != nil && !paths.Exists(target) { // or another run was quicker
		return err
	}
	for _, old := range outdated {
		if old != target {
			_ = os.RemoveAll(old)
		}
	}
	return nil
}

func (s *Sync) commitShown(git hostgit.Repository, w *worktree, commit string) (string, error) {
	listing, err := ask(git, "", "ls-tree", "-r", "-z", "--full-tree", commit)
	var index hostgit.Index
	for record := range strings.SplitSeq(listing, "\x00") {
		about, name, _ := strings.Cut(record, "\t")
		if fields := strings.Fields(about); len(fields) == 3 && s.isShown(w, name) {
			mode, _ := strconv.ParseUint(fields[0], 8, 32)
			id, _ := hex.DecodeString(fields[2])
			index.Entries = append(index.Entries, hostgit.NewEntry(name, uint32(mode), string(id)))
		}
	}
	if err = cmp.Or(err, s.storeIndex(s.own, tempIndex, index)); err != nil {
		return "", err
	}
	tree, err := ask(git, "", "write-tree", "--missing-ok")
	if err != nil {
		return "", err
	}
	const nobody = " agent-container <agent-container@invalid> 0 +0000\n"
	message := "The listed directories at " + commit + "\n\nThe history is not shown. Start at the top of the repository, or with --git write.\n"
	return ask(git, "tree "+tree+"\nauthor"+nobody+"committer"+nobody+"\n"+message, "hash-object", "-w", "-t", "commit", "--stdin")
}
