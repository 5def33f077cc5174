package undo

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/agent-container/agent-container/internal/merge/treetest"
	"github.com/agent-container/agent-container/internal/paths"
)

var (
	anyPath = rapid.Custom(func(t *rapid.T) string {
		dirs := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c d"}), 0, 2).Draw(t, "dirs")
		return filepath.Join(append(dirs, rapid.SampledFrom([]string{"a", "b", "c d", "x.log", "a.c", "\xff\n"}).Draw(t, "name"))...)
	})
	anyContent = rapid.SampledFrom([]string{"", "one\n", "two\n", "one\r\ntwo\r\n", "one\r\ntwo\n", "\x00\x01", strings.Repeat("long\n", 2000)})
)

// edit changes a tree at random. Whatever is in the way of a new path goes, and no link is followed.
func edit(t *rapid.T, root string, least, most int) {
	clearWay := func(name string) string {
		for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
			if info, err := os.Lstat(filepath.Join(root, dir)); err == nil && !info.IsDir() {
				ok(t, os.Remove(filepath.Join(root, dir)))
			}
		}
		ok(t, os.MkdirAll(filepath.Join(root, filepath.Dir(name)), 0o755))
		return filepath.Join(root, name)
	}
	for range rapid.IntRange(least, most).Draw(t, "edits") {
		path := clearWay(anyPath.Draw(t, "path"))
		info, err := os.Lstat(path)
		isFile := err == nil && info.Mode().IsRegular()
		switch kind := rapid.SampledFrom([]string{"write", "write", "write", "remove", "link", "mkdir", "chmod", "move"}).Draw(t, "kind"); {
		case kind == "write":
			if !isFile {
				ok(t, os.RemoveAll(path))
			}
			ok(t, os.WriteFile(path, []byte(anyContent.Draw(t, "content")), 0o644))
		case kind == "chmod" && err == nil && info.Mode().Type() != fs.ModeSymlink:
			ok(t, os.Chmod(path, rapid.SampledFrom([]fs.FileMode{0o700, 0o750, 0o777}).Draw(t, "mode")))
		case kind == "move" && !paths.Exists(path+"-moved"):
			_ = os.Rename(path, path+"-moved") // there may be nothing to move
		case kind == "link":
			ok(t, os.RemoveAll(path))
			ok(t, os.Symlink(rapid.SampledFrom([]string{"nowhere", "/nonexistent"}).Draw(t, "target"), path))
		case kind == "mkdir":
			ok(t, os.RemoveAll(path))
			ok(t, os.Mkdir(path, 0o755))
		default:
			ok(t, os.RemoveAll(path))
		}
	}
}

func filesOf(tree treetest.Tree) treetest.Tree {
	tree = maps.Clone(tree)
	maps.DeleteFunc(tree, func(_ string, f treetest.File) bool { return f.Mode.IsDir() })
	return tree
}

// expectedFiles is the model: a path goes back unless the user changed it, or a file that stays is in its way.
func expectedFiles(before, after, now treetest.Tree) treetest.Tree {
	want, restored := filesOf(now), treetest.Tree{}
	for _, name := range treetest.Names(before, after) {
		if before[name] == after[name] || now[name] != after[name] && (now[name].Exists || !after[name].Mode.IsDir()) {
			continue
		}
		delete(want, name)
		if f := before[name]; f.Exists && !f.Mode.IsDir() {
			restored[name] = f
		}
	}
	staying := treetest.Names(want)
	for name, f := range restored {
		if !slices.ContainsFunc(staying, func(other string) bool { return paths.Within(name, other) || paths.Within(other, name) }) {
			want[name] = f
		}
	}
	return want
}

func TestUndoGivesTheExpectedTree(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, "echo '*.log' >.gitignore")
		edit(t, w.dir, 4, 20)
		if setting := rapid.SampledFrom([]string{"", "false", "true", "input"}).Draw(t, "autocrlf"); setting != "" {
			w.sh("git init -q; git config core.autocrlf " + setting + commit)
			w.gitWrite = rapid.Bool().Draw(t, "git write")
			edit(t, w.dir, 0, 5)
		}
		before := w.tree()
		run, end := w.begin()
		edit(t, w.dir, 1, 12)
		if w.gitWrite {
			w.sh("git add -A; git commit -qm agent --allow-empty")
		}
		end()
		after := w.tree()
		edit(t, w.dir, 0, 3)
		now := w.tree()

		listed, err := w.tryUndo(run, true)
		ok(t, err)
		w.expect(now)
		said := w.undo(run)
		says(t, said, listed[:strings.LastIndex(listed, "agent-container:")])
		treetest.Expect(t, filesOf(w.tree()), expectedFiles(before, after, now))
		if maps.Equal(after, now) {
			w.expect(before)
		}
		if strings.Contains(said, "undid run") {
			w.undo(nil)
			treetest.Expect(t, filesOf(w.tree()), filesOf(now))
		}
		if maps.Equal(after, now) {
			w.expect(now)
		}
	})
}
