package merge

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/agent-container/agent-container/internal/merge/treetest"
)

var anyName = rapid.SampledFrom([]string{"a", "b", "c", "a/x", "a/y", "a/x/z", "d/x", "d/e/f", "d/e", "caf\xe9", "e", "f", "g"})

// drawEdits changes a few files, so that the result is a tree too.
func drawEdits(t *rapid.T, base files, most int) files {
	edits := files{}
	for range rapid.IntRange(0, most).Draw(t, "edits") {
		name := anyName.Draw(t, "name")
		if names := treetest.Names(base); len(names) > 0 && rapid.Bool().Draw(t, "existing") {
			name = rapid.SampledFrom(names).Draw(t, "name")
		}
		f := base.With(edits)[name]
		switch kind := rapid.IntRange(0, 9).Draw(t, "kind"); {
		case kind == 9:
			f = link(rapid.SampledFrom([]string{"a", "..", "d"}).Draw(t, "target"))
		case kind == 8:
			f = text("\x00" + rapid.StringN(0, 1, -1).Draw(t, "binary"))
		case !f.Exists || f.Mode.Type() != 0:
			f = text(lines(30, nil))
		case kind == 7:
			f = gone
		case kind == 6:
			f.Mode = rapid.SampledFrom([]fs.FileMode{0o600, 0o664, 0o755, 0o444}).Draw(t, "mode")
		default:
			all := strings.SplitAfter(f.Content, "\n")
			at := rapid.IntRange(0, len(all)-1).Draw(t, "line")
			f.Content = strings.Join(slices.Replace(all, at, at+kind%2, fmt.Sprintln("edit", at, kind)), "")
		}
		for other := range base.With(edits) {
			if f.Exists && (strings.HasPrefix(other, name+"/") || strings.HasPrefix(name, other+"/")) {
				edits[other] = gone
			}
		}
		edits[name] = f
	}
	return edits
}

// threeWay is the oracle for one file.
func threeWay(t *rapid.T, base, ours, theirs treetest.File) (result treetest.File, ok bool) {
	forGit := func(f treetest.File) treetest.File {
		f.Mode &= fs.ModeSymlink | 0o100
		return f
	}
	if slices.ContainsFunc([]treetest.File{base, ours, theirs}, func(f treetest.File) bool { return !f.Exists || f.Mode.Type() != 0 }) {
		if forGit(ours) == forGit(theirs) || forGit(base) == forGit(theirs) {
			return ours, true
		}
		return theirs, forGit(ours) == forGit(base)
	}
	result = ours
	result.Mode = (ours.Mode | theirs.Mode&^base.Mode) &^ (base.Mode &^ theirs.Mode)
	switch {
	case ours.Content == base.Content:
		result.Content = theirs.Content
	case theirs.Content != base.Content && theirs.Content != ours.Content:
		dir := treetest.Dir(t)
		files{"base": text(base.Content), "ours": text(ours.Content), "theirs": text(theirs.Content)}.Write(t, dir)
		ok = treetest.Shell(t, dir, "git merge-file ours base theirs || echo conflict") == ""
		result.Content = treetest.Read(t, dir)["ours"].Content
		return result, ok
	}
	return result, true
}

func oracle(t *rapid.T, base, user files, tasks []files) (files, bool) {
	result := base.With(user)
	for _, task := range tasks {
		for _, name := range treetest.Names(task) {
			merged, ok := threeWay(t, base[name], result[name], task[name])
			if !ok {
				return nil, false
			}
			result = result.With(files{name: merged})
		}
	}
	for name := range result {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if result[dir].Exists {
				return nil, false
			}
		}
	}
	return result, true
}

func TestApplyIsTheThreeWayResultOrNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base := files{"a": text(lines(30, nil)), "d/e/f": text(lines(30, nil))}
		base = base.With(drawEdits(t, base, 4))
		user, tasks := drawEdits(t, base, 3), make([]files, rapid.IntRange(1, 3).Draw(t, "tasks"))
		for i := range tasks {
			tasks[i] = drawEdits(t, base, 4)
		}
		w := newWorld(t, base, user, tasks...)
		for i, name := range treetest.Names(base.With(user)) {
			if base.With(user)[name].Mode.Type() == 0 && rapid.Bool().Draw(t, "hard link") {
				check(t, os.Link(w.path(name), fmt.Sprint(rapid.SampledFrom([]string{w.root, w.Workspace}).Draw(t, "where"), "/", twin, i)))
			}
		}
		want, ok := oracle(t, base, user, tasks)
		if !ok {
			_ = w.refused("the changes conflict")
			return
		}
		before, at := w.state(true), rapid.IntRange(1, 30).Draw(t, "step")
		if w.killed("apply", at) && !w.expectSettled(before, want) {
			onWrite(t, func(n int) error {
				if n == at {
					return syscall.EIO
				}
				return nil
			})
			if err := w.plan().Apply(context.Background()); errors.Is(err, syscall.EIO) {
				w.expectUnchanged(before)
			}
			w.apply()
		}
		w.expect(want)
		// A second apply may find a conflict, as git would, but it never changes anything.
		if plan, err := w.prepare(); err == nil && len(plan.Paths()) > 0 {
			t.Fatalf("a second apply would change %q", plan.Paths())
		}
	})
}
