package undo

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/scan"
	"github.com/agent-container/agent-container/internal/spec"
	"github.com/agent-container/agent-container/internal/work"
)

func TestTheExitLineIsOnlyForWhatGitCannotGiveBack(t *testing.T) {
	w := newWorld(t, "echo build/ >.gitignore; mkdir build; echo 1 >build/o; echo 1 >clean"+commit+"echo 1 >notes")
	for _, script := range []string{"echo 2 >clean; git checkout clean", "touch notes; chmod +x notes", "echo 1 >notes", "echo more >>notes", "echo 1 >new; echo 2 >build/o", "rm clean"} {
		if w.run(script); w.report+w.note != "" {
			t.Fatalf("%s: %s%s", script, w.note, w.report)
		}
	}
	run := w.run("echo 2 >notes; rm -r build")
	says(t, w.report, "`agent-container undo "+run.ID+"` puts back notes, but has no copy of build/", "!\n")
	says(t, End(Ending{Run: run}), w.report)
}

func TestWhatCannotComeBackIsNamedAndNotMadeWorse(t *testing.T) {
	withLimits(t, func() { limits.file = 100 })
	w := newWorld(t, "echo out/ >.gitignore; mkdir out; echo result >out/r; seq 100 >large; seq 200 >moved; echo small >f")
	settle()
	said := w.undo(w.run("seq 300 >large; mv moved elsewhere; mv out renamed; seq 400 >f; seq 500 >new"))
	says(t, w.report, "puts back f, but has no copy of large, moved, out/")
	says(t, said, "large: it was over", "moved: it was over", "out/: it was an ignored directory", "elsewhere: it may be", "renamed/r: it may be")
	says(t, w.sh("ls -m; cat f renamed/r"), "elsewhere, f, large, renamed\nsmall\nresult\n")
	w.undo(nil) // what it replaced was kept, though that is large
	w.sh("seq 400 | cmp - f; seq 500 | cmp - new")
}

func TestEditsComeFirstWhenRoomIsShort(t *testing.T) {
	withLimits(t, func() { limits.project = 25 })
	w := newWorld(t, "mkdir -p a z/z; echo 1 >z/z/edited"+commit+"echo 123456789 >z/z/edited; echo abcdefghi >top; echo ABCDEFGHI >a/deep")
	run := w.run("rm -r a z top")
	says(t, w.note, "undo does not cover a/deep: it keeps at most")
	says(t, w.undo(run), "restore z/z/edited", "restore top", "a/deep: there was no room")
}

func TestWhatTheWalkDidNotReachIsNamedAndLeft(t *testing.T) {
	w := newWorld(t, "mkdir far; echo 1 >far/f; echo 1 >near")
	run, err := w.store.Create(spec.Spec{}, runs.State{Workspace: "/project", Cwd: "/"})
	ok(t, err)
	walk, err := scan.Begin(t.Context(), []scan.Root{{Path: w.dir}})
	ok(t, err)
	defer walk.Close()
	walk.Wait()
	delete(walk.Dirs[0].Before.Dirs, "far")
	walk.Dirs[0].Before.Uncovered = []changes.LeftOut{{Path: "far", Reason: changes.OutOfTime}}
	_, stop := Begin(t.Context(), Project{Run: run, Dirs: walk.Dirs, Git: w.git})
	stop()
	w.sh("echo 2 >far/f; echo 2 >near")
	walk.Finish(t.Context())
	End(Ending{Run: run, Dirs: walk.Dirs, Git: w.git})
	ok(t, run.End(runs.Exited, nil))
	says(t, w.undo(run), "far/: it was not covered")
	says(t, w.sh("cat near far/f"), "1\n2\n")
}

func TestEachContentIsStoredOnceAndPrivately(t *testing.T) {
	w := newWorld(t, "echo same >a; echo same >b; echo other >c")
	settle()
	w.run("true")
	listing := func() string {
		return w.sh("cd " + Dir(w.store) + "; stat -c '%n %s %i' */contents/pack* */contents/manifest")
	}
	first := listing()
	w.sh("cp a d")
	w.run("true")
	if again := listing(); again != first || len(w.stored()) != len("same\nother\n") {
		t.Fatalf("first:\n%sthen:\n%s%s", first, again, w.stored())
	}
	if open := w.sh("find " + Dir(w.store) + " -not -type l -perm /077"); open != "" {
		t.Fatalf("others may use %s", open)
	}
	w.sh("echo diff >a") // as long as before
	w.roundTrip("rm a b c d")
}

func TestHiddenFilesAreNeitherStoredNorShown(t *testing.T) {
	w := newWorld(t, "echo SECRET >.env; echo 1 >f")
	w.roots = []scan.Root{{Path: w.dir, Skip: changes.PathSet{".env": true}}}
	w.hidden = plan.Hidden{Covered: []string{w.dir + "/.env"}, Absent: []string{w.dir + "/later"}, Globs: []plan.Glob{{Dir: w.dir, Name: "*.key"}}}
	run := w.run("echo SECRET2 >.env; mkdir later; echo SECRET >later/f; echo SECRET >new.key; echo 2 >f")
	out, _ := w.diff(run, work.DiffOptions{Ignored: true})
	says(t, w.stored()+out+w.undo(run), "restore f", "!SECRET")
	w.sh("test -e new.key -a -e later/f")
}

func TestWhatWasSetAsideStaysAside(t *testing.T) {
	w := newWorld(t, "mkdir d; echo 1 >d/config; echo 1 >f")
	w.setAside = []string{w.dir + "/d/config", w.dir + "/d/config.aside"}
	said := w.undo(w.run("mv d/config d/config.aside; rm f; mkdir -p d/.git d/.GIT; echo x >d/.git/config; echo x >d/.GIT/config"))
	says(t, said, "d/config: the exit checks set it aside")
	says(t, w.sh("ls f d; cat d/.git/config d/.GIT/config"), "f\n", "d:\nconfig.aside\nx\nx\n")
}

func TestLinksAndLockedDirectoriesDoNotMislead(t *testing.T) {
	w := newWorld(t, "mkdir -p d ../outside empty locked; mkdir -m 700 private; echo 1 | tee d/f private/key locked/f a >../outside/f; echo 2 >b; chmod 555 locked; chmod g+s d")
	w.roundTrip("rm -r private empty; ln -f a b; chmod 755 locked; echo 2 >locked/f; chmod 555 locked; mkdir -p new/in; touch new/in/f; chmod -R a-w new; chmod 700 d")
	says(t, w.sh("stat -c %A d"), "drwxr-sr-x")
	w.roundTrip("echo 2 >d/f; chmod 0 d/f a private/key private")
	w.sh("chmod g-s d")
	w.roundTrip("rm -r d; ln -s ../outside d")
	run := w.run("rm -r d")
	w.sh("ln -s ../outside d; echo theirs >../outside/f")
	says(t, w.undo(run), "left alone", "d/f: ")
	says(t, w.sh("cat ../outside/f"), "theirs")
}

func TestEveryRootCounts(t *testing.T) {
	w := newWorld(t, "mkdir ../data; echo 1 >f; echo 1 >../data/f")
	w.roots = []scan.Root{{Path: w.dir}, {Path: paths.Real(w.dir + "/../data")}}
	run := w.run("echo 2 >f; echo 3 >../data/f")
	out, _ := w.diff(run, work.DiffOptions{Stat: true})
	says(t, out, " ../data/f | 2 +-", "2 files changed")
	says(t, w.undo(run), "restore f", "restore ../data/f")
	says(t, w.sh("cat f ../data/f"), "1\n1\n")
}

func TestDiffIsAPatchOfTheRunAlone(t *testing.T) {
	w := newWorld(t, "echo .env >.gitignore; seq 9 >clean; seq 9 >edited; seq 3 >gone"+commit+"echo mine >>edited; echo KEY=1 >.env; cp -a . ../twin")
	run := w.run("echo agent | tee -a clean edited >new; rm gone; chmod +x clean; echo KEY=2 >.env; printf '\\0' >binary")
	w.sh("cp -a . ../after; echo later >>new")
	out, said := w.diff(run, work.DiffOptions{})
	says(t, out+said, "!+mine", "!later", "!KEY", "--ignored shows: .env")
	out, _ = w.diff(run, work.DiffOptions{Ignored: true})
	ok(t, os.WriteFile(w.dir+"/../patch", []byte(out), 0o600))
	w.sh("cd ../twin; git apply ../patch; diff -r -x .git . ../after; test -x clean")
}

func TestWhichRunABareUndoMeans(t *testing.T) {
	w := newWorld(t, "echo out/ >.gitignore; mkdir out; echo 0 | tee a b c >d")
	expect := func(want string) {
		t.Helper()
		says(t, strings.Join(strings.Fields(w.sh("cat a b c d")), ""), want)
	}
	w.run("echo 1 >d")
	w.run("echo 2 | tee a b >c")
	w.run("touch a out/cache")
	w.undo(nil, "a")
	expect("0221")
	says(t, w.undo(nil, "a"), "nothing to undo")
	w.undo(nil, "d")
	expect("0220")
	w.undo(nil)
	expect("0000")
	w.undo(nil)
	expect("0220")
	_, err := w.tryUndo(nil, false, "never")
	says(t, fmt.Sprint(err), "no stored run of this project changed "+w.dir+"/never")

	for wanted, state := range map[string]runs.State{
		"was not recorded": {Status: runs.Exited}, "still under way": {Status: runs.Running}, "worked on a copy": {Status: runs.Exited, Work: &runs.Work{Files: 1}},
	} {
		state.Workspace = jsonfile.Path(w.dir)
		other, err := w.store.Create(spec.Spec{}, state)
		ok(t, err)
		_, err = w.tryUndo(nil, false)
		says(t, fmt.Sprint(err), wanted, "for the run before it")
		ok(t, other.Remove())
	}
	expect("0220")
}

func TestALateEndLeavesLaterEditsAlone(t *testing.T) {
	w := newWorld(t, "echo 0 | tee a >b")
	run, end := w.begin()
	withLimits(t, func() { limits.dying = 0 })
	w.sh("rm a; sleep .02; echo user >b; echo user >c")
	run.Close() // another process ends it
	end()
	says(t, w.undo(run), "restore a", "left alone:\n  b\n  c\n")
}

func TestTwoRunsAtOnceKeepTheirOwn(t *testing.T) {
	w := newWorld(t, "echo first >a")
	first, endFirst := w.begin()
	w.sh("rm a; echo second >b")
	unlock, err := cache.Lock(t.Context(), placeOf(first).dir, nil) // as while it keeps a large project
	ok(t, err)
	second, endSecond := w.begin()
	unlock()
	w.sh("rm b")
	endSecond()
	ok(t, placeOf(first).prune(w.store))
	endFirst()
	ok(t, placeOf(first).prune(w.store))
	w.undo(second)
	w.undo(first)
	says(t, w.sh("cat a b"), "first\nsecond\n")
}

func TestTheOldestArePruned(t *testing.T) {
	const size = 1 << 20
	withLimits(t, func() { limits.project, limits.all, limits.runs = 4*size+size/2, 3*size, 8 })
	rewrite := fmt.Sprint("head -c ", size, " /dev/urandom >f")
	w := newWorld(t, rewrite)
	other := *w
	other.dir = newWorld(t, rewrite).dir
	other.run("rm f")
	oldest := w.run(rewrite)
	for range 12 {
		w.roundTrip(rewrite)
		if kept := List(w.store); kept[0].Bytes > 2*limits.project {
			t.Fatalf("it keeps %+v", kept)
		}
	}
	_, err := w.tryUndo(oldest, false)
	says(t, fmt.Sprint(err), "has been pruned")
	if kept := List(w.store); len(kept) != 1 || kept[0].Project != w.dir {
		t.Fatalf("it keeps %+v", kept)
	}

	limits.project = 1 << 30
	for i := range 40 {
		w.run(fmt.Sprint("echo ", i, " >f"))
	}
	if entries, _ := os.ReadDir(placeOf(oldest).dir); len(entries) > 2*limits.runs {
		t.Fatalf("there are %d files", len(entries))
	}
	w.undo(nil)
	says(t, w.sh("cat f"), "38")
}

func TestADamagedCopyIsNamedAndTheRestComesBack(t *testing.T) {
	w := newWorld(t, "echo first >a; echo second >b")
	run := w.run("rm a b")
	w.sh("sed -i s/first/FIRST/ " + placeOf(run).shared(contentsName) + "/pack-*")
	says(t, w.undo(run), "restore b", "a: its copy is gone")
}
