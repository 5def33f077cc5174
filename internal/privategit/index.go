package privategit

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/hostgit"
)

// loadIndex returns an empty index if there is none.
func (s *Sync) loadIndex(d dir, name string) (hostgit.Index, error) {
	file, err := d.open(name)
	if isAbsent(err) {
		return hostgit.Index{}, nil
	} else if err != nil {
		return hostgit.Index{}, err
	}
	defer file.Close()
	return hostgit.LoadIndex(file, s.objects())
}

// userIndex reads an index that the user's git wrote, and has git make it whole if it is split or sparse.
func (s *Sync) userIndex(d dir, name, worktree string) (hostgit.Index, error) {
	index, err := s.loadIndex(d, name)
	if !errors.Is(err, hostgit.ErrPartialIndex) {
		return index, err
	}
	written := d.stamp(name)
	git, err := s.inEmptyTree(worktree)
	if err = cmp.Or(err, s.own.copyFrom(d, name, tempIndex)); err == nil {
		_, err = ask(git, "", "update-index", "--no-split-index", "--force-write-index")
	}
	if err != nil {
		return index, err
	}
	index, err = s.loadIndex(s.own, tempIndex)
	index.Written = written.time()
	return index, err
}

const tempIndex = "index.temp"

// inEmptyTree is git with tempIndex, and with a work tree in which no agent has written.
func (s *Sync) inEmptyTree(worktree string) (hostgit.Repository, error) {
	git := s.git(worktree).With("GIT_INDEX_FILE=" + filepath.Join(s.own.Name(), tempIndex))
	git.WorkTree = filepath.Join(s.own.Name(), "tree")
	return git, cmp.Or(s.own.RemoveAll("tree"), s.own.Mkdir("tree", 0o700))
}

func (s *Sync) storeIndex(d dir, name string, index hostgit.Index) error {
	return d.replace(name, 0o666, func(file *os.File) error { return index.Write(file, s.objects()) })
}

// checkIndex refuses what git itself would never put in an index.
func checkIndex(index hostgit.Index) error {
	for i, entry := range index.Entries {
		valid := slices.Contains([]uint32{hostgit.ModeFile, hostgit.ModeExecutable, hostgit.ModeLink, hostgit.ModeSubmodule}, entry.Mode())
		for part := range strings.SplitSeq(entry.Path, "/") {
			valid = valid && part != "" && part != "." && part != ".." && !strings.EqualFold(part, ".git")
		}
		if !valid || i > 0 && index.Entries[i-1].Compare(entry) >= 0 {
			return fmt.Errorf("its index has a damaged entry, %q", entry.Path)
		}
	}
	return nil
}

// byPath yields each path of some indexes, with its entries in each.
func byPath(indexes ...hostgit.Index) iter.Seq2[string, [][]hostgit.Entry] {
	return func(yield func(string, [][]hostgit.Entry) bool) {
		next, groups := make([]int, len(indexes)), make([][]hostgit.Entry, len(indexes))
		for {
			first := ""
			for i, index := range indexes {
				if next[i] < len(index.Entries) && (first == "" || index.Entries[next[i]].Path < first) {
					first = index.Entries[next[i]].Path
				}
			}
			for i, index := range indexes {
				start := next[i]
				for next[i] < len(index.Entries) && index.Entries[next[i]].Path == first {
					next[i]++
				}
				groups[i] = index.Entries[start:next[i]]
			}
			if first == "" || !yield(first, groups) {
				return
			}
		}
	}
}

// sameEntries ignores what git saw of the files.
func sameEntries(a, b []hostgit.Entry) bool {
	return slices.EqualFunc(a, b, func(a, b hostgit.Entry) bool {
		return a.Path == b.Path && a.ID == b.ID && a.Mode() == b.Mode() && a.Flags == b.Flags
	})
}

// mergeIndexes gives ours the changes from base to theirs, except at paths that ours has changed too.
func mergeIndexes(base, ours, theirs hostgit.Index) (merged hostgit.Index) {
	merged.Entries = make([]hostgit.Entry, 0, len(theirs.Entries))
	for _, in := range byPath(base, ours, theirs) {
		if sameEntries(in[0], in[1]) && !sameEntries(in[0], in[2]) {
			merged.Entries = append(merged.Entries, in[2]...)
		} else {
			merged.Entries = append(merged.Entries, in[1]...)
		}
	}
	// Git reads again each file that is as recent as the index, so the earlier time is the safe one.
	if merged.Written = theirs.Written; !ours.Written.IsZero() && ours.Written.Before(theirs.Written) {
		merged.Written = ours.Written
	}
	return merged
}

// forAgent tells git to leave alone the files that the sandbox does not let it see or change.
func (w *worktree) forAgent(index hostgit.Index) hostgit.Index {
	covered := w.coverer()
	for i := range index.Entries {
		if entry := &index.Entries[i]; entry.Flags&hostgit.Stage == 0 && covered(entry.Path) {
			entry.Flags |= hostgit.SkipWorktree
		}
	}
	return index
}

// forUser undoes forAgent, given the index that both sides last agreed on. Only in a
// sparse checkout of the user's own can the agent have their git overlook a file.
func (w *worktree) forUser(index, base hostgit.Index, isSparse bool) hostgit.Index {
	covered := w.coverer()
	for path, in := range byPath(index, base) {
		var usersOwn hostgit.Flags
		if len(in[1]) > 0 {
			usersOwn = in[1][0].Flags
		}
		for i := range in[0] {
			entry := &in[0][i]
			flags := entry.Flags &^ (hostgit.AssumeUnchanged &^ usersOwn)
			if flags&hostgit.SkipWorktree != 0 && (!isSparse || covered(path)) {
				*entry = hostgit.NewEntry(path, entry.Mode(), entry.ID) // git inside has not seen the file
				flags = flags&^hostgit.SkipWorktree | usersOwn&hostgit.SkipWorktree
			}
			entry.Flags = flags
		}
	}
	return index
}

// refreshForCopy tells git which files of a copy are unchanged. It would otherwise read them all, through filters that the image may lack.
func refreshForCopy(index, pinned hostgit.Index, top string, pin *Pinned) {
	prefix := strings.TrimPrefix(pin.Workspace+"/", top+"/")
	for name, in := range byPath(index, pinned) {
		name, inCopy := strings.CutPrefix(name, prefix)
		if !inCopy || len(in[1]) != 1 || pin.Changed[name] || len(in[0]) != 1 || in[0][0].ID != in[1][0].ID {
			continue
		}
		var original, copied unix.Stat_t
		if unix.Lstat(path.Join(pin.Workspace, name), &original) == nil && in[1][0].Saw(&original, pinned.Written) &&
			unix.Lstat(path.Join(pin.Dir, name), &copied) == nil && copied.Size == original.Size {
			in[0][0].See(&copied)
		}
	}
}
