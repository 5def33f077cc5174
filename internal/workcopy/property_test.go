package workcopy

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/agent-container/agent-container/internal/changes"
)

func TestBasePlusSetIsTheEditedTree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { checkRoundTrip(t, nil) })
}

// checkRoundTrip runs random attempts. mount is nil to work without overlays.
func checkRoundTrip(t *rapid.T, mount func(*fixture)) {
	f := newFixture(t, "")
	f.limits.LargeFile, f.limits.LargeDir.Entries = 8, 1
	if mount != nil {
		f.limits.Overlays = 1
	}
	check(t, errors.Join(os.WriteFile(f.root+"/.gitignore", []byte("/big*\n"), 0o644), os.MkdirAll(f.root+"/big1/a/a", 0o755)))
	for range 3 {
		edit(t, f.root)
	}
	base := readTree(t, f.root)
	f.snapshot()
	var from *changes.Set
	edited := base
	for range rapid.IntRange(1, 3).Draw(t, "attempts") {
		f.checkout(from)
		if mount != nil && rapid.IntRange(0, 4).Draw(t, "mounts") < 4 {
			mount(f)
		} else {
			check(t, f.copy.CopyInstead(t.Context()))
		}
		expectSameTree(t, readTree(t, f.copy.Dir), edited)
		for left := rapid.IntRange(0, 2).Draw(t, "checkpoints"); left >= 0; left-- {
			edit(t, f.copy.Dir)
			if rapid.IntRange(0, 4).Draw(t, "killed") == 4 {
				f.takeOver()
			}
			if summary := f.capture(left == 0); summary.Incomplete || len(summary.LeftOut) > 0 {
				t.Fatalf("%+v", summary)
			}
			from, edited = f.set(), readTree(t, f.copy.Dir)
			expectSameTree(t, applied(t, base, from), edited)
		}
	}
	expectSameTree(t, readTree(t, f.root), base)
}

// applied also checks that each change is one, and that its Before is the base's.
func applied(t *rapid.T, base map[string]file, set *changes.Set) map[string]file {
	fileOf := func(v *changes.Version) file {
		if v == nil {
			return file{}
		}
		return file{v.Mode, content(t, set, v)}
	}
	result := maps.Clone(base)
	for _, c := range set.Changes {
		before, after := fileOf(c.Before), fileOf(c.After)
		if before != base[c.Path] || before == after || c.Ignored != strings.HasPrefix(c.Path, "big") {
			t.Fatalf("%+v goes from %v to %v; the base has %v", c, before, after, base[c.Path])
		}
		if result[c.Path] = after; c.After == nil {
			delete(result, c.Path)
		}
	}
	return result
}

// edit makes random edits. Some fail, as on a mount point; the tree that results is what counts.
func edit(t *rapid.T, root string) {
	paths := rapid.Custom(func(t *rapid.T) string {
		below := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "#b"}), 0, 3).Draw(t, "below")
		return filepath.Join(append([]string{root, rapid.SampledFrom([]string{"big1", "a", "big1", "big2", "a.c"}).Draw(t, "top")}, below...)...)
	})
	contents := rapid.SampledFrom([]string{"one", "two", "", "\x00", "a large file", "A LARGE FILE"})
	for range rapid.IntRange(0, 8).Draw(t, "edits") {
		path := paths.Draw(t, "path")
		switch rapid.SampledFrom([]string{"write", "write", "replace", "link", "dir", "remove", "rename", "chmod", "touch", "hard link"}).Draw(t, "edit") {
		case "write":
			makeParents(root, path)
			_ = os.WriteFile(path, []byte(contents.Draw(t, "content")), 0o644)
		case "replace":
			makeParents(root, path)
			_ = errors.Join(os.RemoveAll(path), os.WriteFile(path, []byte(contents.Draw(t, "content")), 0o644))
		case "link":
			makeParents(root, path)
			_ = errors.Join(os.RemoveAll(path), os.Symlink("/nowhere/"+rapid.SampledFrom([]string{"1", "2"}).Draw(t, "target"), path))
		case "dir":
			_ = errors.Join(os.RemoveAll(path), os.MkdirAll(path, 0o755))
		case "remove":
			_ = os.RemoveAll(path)
		case "rename":
			_ = os.Rename(path, paths.Draw(t, "to"))
		case "chmod":
			_ = os.Chmod(path, rapid.SampledFrom([]fs.FileMode{0o700, 0o775}).Draw(t, "mode"))
		case "touch":
			if data, err := os.ReadFile(path); err == nil {
				_ = os.WriteFile(path, data, 0)
			}
		case "hard link":
			_ = os.Link(path, paths.Draw(t, "to"))
		}
	}
}

func makeParents(root, path string) {
	for dir := filepath.Dir(path); dir != root; dir = filepath.Dir(dir) {
		if info, err := os.Lstat(dir); err == nil && !info.IsDir() {
			_ = os.Remove(dir)
		}
	}
	_ = os.MkdirAll(filepath.Dir(path), 0o755)
}
