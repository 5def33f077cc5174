// Package treetest describes trees of files as values, for the tests of merge and patch.
package treetest

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

// T is what both testing.T and rapid.T offer.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Check ends the test on an error.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Dir makes a directory that is removed after the test, whatever modes it holds.
func Dir(t T) string {
	dir, err := os.MkdirTemp("", "treetest-")
	Check(t, err)
	t.Cleanup(func() { _ = paths.RemoveTree(dir) })
	return paths.Real(dir)
}

// File is a file or a link. The zero value is an absent one.
type File struct {
	Exists  bool
	Mode    fs.FileMode
	Content string
}

// Text is an ordinary file.
func Text(content string) File { return WithMode(0o644, content) }

// WithMode is a file with these permissions.
func WithMode(mode fs.FileMode, content string) File { return File{true, mode, content} }

// Link is a symbolic link.
func Link(target string) File { return File{true, changes.LinkMode, target} }

// Tree holds files by their relative paths.
type Tree map[string]File

// With returns the tree after some edits.
func (tree Tree) With(edits Tree) Tree {
	result := Tree{}
	maps.Copy(result, tree)
	maps.Copy(result, edits)
	maps.DeleteFunc(result, func(_ string, f File) bool { return !f.Exists })
	return result
}

// Names lists the paths of all the trees, sorted.
func Names(trees ...Tree) (names []string) {
	for _, tree := range trees {
		names = slices.AppendSeq(names, maps.Keys(tree))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Write makes the files in dir.
func (tree Tree) Write(t T, dir string) {
	t.Helper()
	for name, f := range tree {
		name = filepath.Join(dir, name)
		Check(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if f.Mode == changes.LinkMode {
			Check(t, os.Symlink(f.Content, name))
			continue
		}
		Check(t, os.WriteFile(name, []byte(f.Content), 0o600))
		Check(t, os.Chmod(name, f.Mode))
	}
}

// Read returns the files in dir, but not those of its repository.
func Read(t T, dir string) Tree {
	t.Helper()
	tree := Tree{}
	Check(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		switch {
		case err != nil:
		case name == filepath.Join(dir, ".git"):
			return fs.SkipDir
		case info.Mode().Type() == fs.ModeSymlink:
			var target string
			target, err = os.Readlink(name)
			tree[paths.Rel(name, dir)] = Link(target)
		case info.Mode().IsRegular():
			var content []byte
			content, err = os.ReadFile(name)
			tree[paths.Rel(name, dir)] = WithMode(info.Mode(), string(content))
		}
		return err
	}))
	return tree
}

// Expect ends the test if the trees differ.
func Expect(t T, got, want Tree) {
	t.Helper()
	var report strings.Builder
	for _, name := range Names(got, want) {
		if g, w := got[name], want[name]; g != w {
			fmt.Fprintf(&report, "\n%q: got %v %v %.300q, want %v %v %.300q", name, g.Exists, g.Mode, g.Content, w.Exists, w.Mode, w.Content)
		}
	}
	if report.Len() > 0 {
		t.Fatalf("the trees differ:%s", report.String())
	}
}

// Store writes the change set between two trees. Paths that begin with "ignored" are ignored,
// and the earlier content of those that begin with "huge" is not kept.
func Store(t T, dir string, before, after Tree) {
	t.Helper()
	w, err := changes.NewSetWriter(dir)
	Check(t, err)
	store := func(f File) (v *changes.Version) {
		if f.Exists {
			v, err = w.Store(f.Mode, strings.NewReader(f.Content))
			Check(t, err)
		}
		return v
	}
	var list []changes.Change
	names := slices.DeleteFunc(Names(before, after), func(name string) bool { return before[name] == after[name] })
	for _, name := range names {
		list = append(list, changes.Change{Path: name, Ignored: strings.HasPrefix(name, "ignored")})
		if strings.HasPrefix(name, "huge") {
			list[len(list)-1].Before = store(before[name])
		}
	}
	Check(t, w.Commit(nil, nil)) // forgets the contents so far
	for i, name := range names {
		if list[i].After = store(after[name]); list[i].Before == nil {
			list[i].Before = store(before[name])
		}
	}
	Check(t, w.Commit(list, nil))
	Check(t, w.Close())
}

// Open opens a set until the test ends.
func Open(t T, dir string) *changes.Set {
	t.Helper()
	set, err := changes.OpenSet(dir)
	Check(t, err)
	t.Cleanup(func() { _ = set.Close() })
	return set
}

// Set is Store and Open.
func Set(t T, before, after Tree) *changes.Set {
	t.Helper()
	dir := Dir(t)
	Store(t, dir, before, after)
	return Open(t, dir)
}

// Programs finds the host's git, which sees no configuration but the given variables.
func Programs(variables ...string) host.Programs {
	env := map[string]string{"PATH": os.Getenv("PATH"), "HOME": "/nonexistent", "GIT_CONFIG_NOSYSTEM": "1"}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		env[name] = value
	}
	return host.Facts{Env: env}.Programs(nil)
}

// Identity is a user for git.
var Identity = []string{"GIT_AUTHOR_NAME=Ada", "GIT_AUTHOR_EMAIL=ada@example.org", "GIT_COMMITTER_NAME=Ada", "GIT_COMMITTER_EMAIL=ada@example.org"}

// Shell runs a script in dir, and returns its output.
func Shell(t T, dir, script string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := Programs(Identity...).Command(context.Background(), "sh", append([]string{"-ec", "umask 022; " + script, "sh"}, args...)...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", script, err, output, stderr.String())
	}
	return string(output)
}

// Lines returns numbered lines, some of which are replaced.
func Lines(count int, replaced map[int]string) string {
	var text strings.Builder
	for n := 1; n <= count; n++ {
		line, found := replaced[n]
		if !found {
			line = fmt.Sprint("line ", n)
		}
		text.WriteString(line + "\n")
	}
	return text.String()
}
