package privategit

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
)

// follow updates the files that git inside had to leave alone, where their new content is from the user's own commits.
// It returns the paths that it left.
func (s *Sync) follow(w *worktree) (left []string, err error) {
	index, err := s.userIndex(s.user.dir, w.file("index"), w.Name)
	if err != nil {
		return nil, err
	}
	var before, after hostgit.Index
	for _, name := range slices.Sorted(maps.Keys(w.Stale)) {
		before.Entries = append(before.Entries, w.Stale[name]...)
	}
	after.Entries = slices.DeleteFunc(index.Entries, func(entry hostgit.Entry) bool { _, isStale := w.Stale[entry.Path]; return !isStale })
	wanted := map[string]string{} // as ls-tree begins a record, or nothing for a path that is gone
	for name, in := range byPath(before, after) {
		either := slices.Concat(in...)
		switch {
		case sameEntries(in[0], in[1]) || slices.ContainsFunc(either, func(e hostgit.Entry) bool { return !needsObject(e) || e.Flags&hostgit.SkipWorktree != 0 }):
		case slices.ContainsFunc(either, func(e hostgit.Entry) bool { return e.Flags&hostgit.Stage != 0 }):
			left = append(left, name)
		case len(in[1]) == 0:
			wanted[name] = ""
		default:
			wanted[name] = fmt.Sprintf("%06o %x", in[1][0].Mode(), in[1][0].ID)
		}
	}
	if len(wanted) == 0 {
		return left, nil
	}
	foreign, err := s.notFromUser(w, wanted)
	if err != nil {
		return nil, err
	}
	top, err := openDir(w.Top)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	old := map[string]string{}
	err = s.checkOut(w, before, wanted, func(files dir, name string) { old[name] = fingerprint(files, name) })
	if err == nil {
		err = s.checkOut(w, after, wanted, func(files dir, name string) {
			parent := filepath.Join(w.Top, path.Dir(name))
			if now := fingerprint(top, name); now != fingerprint(files, name) &&
				(foreign[name] || now != old[name] || paths.Real(parent) != parent || place(top, files, name) != nil) {
				left = append(left, name)
			}
		})
	}
	return left, err
}

// checkOut writes the wanted entries to an empty directory, as git would write them to the work tree, and visits every wanted path.
func (s *Sync) checkOut(w *worktree, index hostgit.Index, wanted map[string]string, visit func(files dir, name string)) error {
	whole, err := s.userIndex(s.user.dir, w.file("index"), w.Name)
	if err != nil {
		return err
	}
	var names strings.Builder
	var entries []hostgit.Entry
	for name, in := range byPath(index, whole) {
		if _, isWanted := wanted[name]; isWanted && len(in[0]) == 1 {
			entries = append(entries, in[0]...)
			names.WriteString(name + "\x00")
		} else if path.Base(name) == ".gitattributes" {
			entries = append(entries, in[1]...)
		}
	}
	git, err := s.inEmptyTree(w.Name)
	if err = cmp.Or(err, s.storeIndex(s.own, tempIndex, hostgit.Index{Entries: entries})); err == nil {
		_, err = ask(git, names.String(), "checkout-index", "-z", "--stdin")
	}
	if err != nil {
		return err
	}
	files, err := openDir(git.WorkTree)
	if err != nil {
		return err
	}
	defer files.Close()
	for _, removing := range []bool{true, false} { // a file may take the place of a directory
		for _, name := range slices.Sorted(maps.Keys(wanted)) {
			if (wanted[name] == "") == removing {
				visit(files, name)
			}
		}
	}
	return nil
}

// fingerprint tells files apart as git does. It is empty if there is none.
func fingerprint(d dir, name string) string {
	if target, err := d.Readlink(name); err == nil {
		return "link " + target
	}
	file, err := d.open(name)
	if isAbsent(err) {
		return ""
	} else if err != nil {
		return err.Error()
	}
	defer file.Close()
	sum := sha256.New()
	info, err := file.Stat()
	if _, unread := io.Copy(sum, file); cmp.Or(err, unread) != nil {
		return cmp.Or(err, unread).Error()
	}
	return fmt.Sprint(info.Mode()&0o100, hex.EncodeToString(sum.Sum(nil)))
}

// place makes a path in the work tree what it is in files.
func place(top, files dir, name string) error {
	info, err := files.Lstat(name)
	switch {
	case isAbsent(err) || err == nil && info.IsDir():
		err = top.Remove(name)
		for name = path.Dir(name); name != "." && top.Remove(name) == nil; {
			name = path.Dir(name)
		}
		return err
	case err != nil:
		return err
	case info.Mode()&fs.ModeSymlink == 0:
		return top.copyFrom(files, name, name)
	}
	target, err := files.Readlink(name)
	temp := name + ".agent-container-new"
	if err = cmp.Or(err, top.MkdirAll(path.Dir(name), 0o777), top.Symlink(target, temp)); err != nil {
		return err
	}
	return top.Rename(temp, name)
}

// notFromUser returns the wanted paths whose content is in none of the user's commits. A path may go only if
// it is missing from one of those that HEAD was built on.
func (s *Sync) notFromUser(w *worktree, wanted map[string]string) (foreign map[string]bool, err error) {
	foreign = map[string]bool{}
	for name := range wanted {
		foreign[name] = true
	}
	git, tips := s.git(w.Name), slices.Compact(slices.Sorted(maps.Values(s.UserTips)))
	if len(tips) == 0 {
		return foreign, nil
	}
	listing, err := ask(git, "HEAD\n^"+strings.Join(tips, "\n^"), "rev-list", "--boundary", "--ignore-missing", "--stdin")
	for commit := range strings.FieldsSeq(cmp.Or(listing, "-"+head)) {
		if commit, isUsers := strings.CutPrefix(commit, "-"); isUsers && err == nil {
			var tree string
			tree, err = ask(git, "", "ls-tree", "-r", "-z", "--full-tree", commit)
			found := map[string]string{}
			for record := range strings.SplitSeq(tree, "\x00") {
				if about, name, _ := strings.Cut(record, "\t"); foreign[name] {
					found[name] = strings.Replace(about, " blob", "", 1)
				}
			}
			maps.DeleteFunc(foreign, func(name string, _ bool) bool { return err == nil && found[name] == wanted[name] })
		}
	}
	if err != nil || len(foreign) == 0 {
		return foreign, err
	}
	return foreign, s.searchHistory(git, tips, wanted, foreign)
}

// searchHistory finds the content that came by a cherry-pick or a revert, and takes its paths out of foreign.
func (s *Sync) searchHistory(git hostgit.Repository, tips []string, wanted map[string]string, foreign map[string]bool) error {
	const mostPaths = 200 // more make git slow, and are left to the user
	names := slices.Sorted(maps.Keys(foreign))
	cmd := git.With("GIT_LITERAL_PATHSPECS=1").Command(context.Background(), slices.Concat(
		[]string{"log", "--no-show-signature", "--format=", "--raw", "--root", "--no-abbrev", "--no-renames", "--full-history", "-z", "--ignore-missing", "--stdin", "--"},
		names[:min(len(names), mostPaths)])...)
	var out bytes.Buffer
	cmd.Stdin, cmd.Stdout = strings.NewReader(strings.Join(tips, "\n")), &out
	err := hostgit.Run(cmd)
	for records := bufio.NewReader(&out); ; {
		about, _ := records.ReadString(0)
		name, ended := records.ReadString(0)
		if ended != nil {
			return err
		}
		name = strings.TrimSuffix(name, "\x00")
		if fields := strings.Fields(about); len(fields) == 5 && wanted[name] == fields[1]+" "+fields[3] {
			delete(foreign, name)
		}
	}
}
