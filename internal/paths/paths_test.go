package paths

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestWithinGoesByWholeNames(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"/a/b", "/a"}: true, {"/a", "/a"}: true, {"/a", "/"}: true, {"/ab", "/a"}: false, {"/a", "/a/b"}: false, {"/a", ""}: false,
	} {
		path, dir := pair[0], pair[1]
		if Within(path, dir) != want || WithinAny(path, []string{"/x", dir}) != want {
			t.Errorf("%s within %s is not %v", path, dir, want)
		}
		if oracle, _ := filepath.Rel(dir, path); want && Rel(path, dir) != oracle {
			t.Errorf("%s from %s is %s", path, dir, Rel(path, dir))
		}
	}
}

func TestRealFollowsLinksAsTheKernelDoes(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	err = errors.Join(err, os.MkdirAll(dir+"/a/b", 0o700))
	for name, target := range map[string]string{"deep": "a/b", "absolute": dir + "/deep", "a/up": "..", "dangling": "a/none", "loop": "loop"} {
		err = errors.Join(err, os.Symlink(target, dir+"/"+name))
	}
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"deep", "deep/..", "absolute/../up/deep", "a//./b/"} {
		if oracle, _ := filepath.EvalSymlinks(dir + "/" + name); Real(dir+"/"+name) != oracle {
			t.Errorf("%s is %s, want %s", name, Real(dir+"/"+name), oracle)
		}
	}
	if got := Real(dir + "/dangling/x"); got != dir+"/a/none/x" || Real(dir+"/loop") != dir+"/loop" {
		t.Errorf("got %s and %s", got, Real(dir+"/loop"))
	}
	if _, links := (Links{}).Trace(dir + "/absolute"); !slices.Equal(links, []string{dir + "/absolute", dir + "/deep"}) {
		t.Errorf("followed %v", links)
	}
	if !Exists(dir+"/dangling") || IsDir(dir+"/dangling") || !IsDir(dir+"/deep") || IsFile(dir+"/deep") {
		t.Error("a link is taken for the wrong kind")
	}
}

func TestDigestKeepsValuesApart(t *testing.T) {
	// Stored names are made with it, so it never changes.
	if Digest("ab", "c") == Digest("a", "bc") || Digest("abc") != "ba7816bf8f01cfea414140de" {
		t.Errorf("got %s", Digest("abc"))
	}
}

func TestRemoveTreeOpensDirectoriesAndFollowsNoLink(t *testing.T) {
	dir := t.TempDir()
	err := errors.Join(os.MkdirAll(dir+"/tree/a/b", 0o700), os.Mkdir(dir+"/outside", 0o500), os.Symlink("../../outside", dir+"/tree/a/link"),
		os.Chmod(dir+"/tree/a", 0), os.Chmod(dir+"/tree", 0o500), RemoveTree(dir+"/tree"))
	if info, statErr := os.Stat(dir + "/outside"); err != nil || statErr != nil || info.Mode().Perm() != 0o500 || Exists(dir+"/tree") {
		t.Errorf("got %v and %v", err, statErr)
	}
}
