package hardlinks

import (
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/merge/treetest"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/scan"
)

// world has the writable directories a and b, in which a/closed is read-only, and a store outside them.
type world struct {
	*testing.T
	dir string
	// cutAt, if set, is a directory of a that the walk before a run does not reach.
	cutAt string
}

func newWorld(t *testing.T, setup string) *world {
	if runtime.GOOS != "linux" {
		t.Skip("it needs GNU's tools and /proc")
	}
	w := &world{T: t, dir: paths.Real(treetest.Dir(t))}
	w.sh("mkdir -p a/closed b store; " + setup)
	return w
}

func (w *world) sh(script string) string { return treetest.Shell(w.T, w.dir, script) }

// state has all that must stay as it is, which leaves out inodes.
func (w *world) state() string {
	return w.sh(`find a b store -printf '%p %M %U:%G %T@ %l\n' | sort; find a b store -type f -exec md5sum {} + | sort`)
}

func (w *world) inodes() string { return w.sh(`find a b store -printf '%p %i %n\n' | sort`) }

// run starts and ends a run, and returns all that it says.
func (w *world) run(command string) (said string, err error) {
	walk, err := scan.Begin(w.Context(), []scan.Root{{Path: w.dir + "/a", Skip: changes.PathSet{"closed": true}}, {Path: w.dir + "/b"}})
	treetest.Check(w.T, err)
	defer walk.Close()
	walk.Wait()
	if a := walk.Dirs[0]; w.cutAt != "" {
		a.Before = a.Tree.Walk(w.Context(), changes.WalkOptions{Skip: func(path string) bool { return a.Skip[path] || path == w.cutAt }})
		a.Before.Uncovered = []changes.LeftOut{{Path: w.cutAt, Reason: changes.OutOfTime}}
	}
	var out strings.Builder
	if err := Separate(w.Context(), walk, w.dir+"/state", console.Console{Err: &out}); err != nil {
		return out.String(), err
	}
	w.sh(command)
	walk.Finish(w.Context())
	for difference := range changes.Compare(walk.Dirs[0].Before, walk.Dirs[0].After) {
		if command == "" && w.cutAt == "" && !difference.Unsure() {
			w.Errorf("%s counts as the run's change", difference.Path)
		}
	}
	return out.String() + strings.Join(Review(walk, w.dir+"/state"), "\n"), nil
}

func (w *world) expectRun(command, want string) {
	w.Helper()
	if said, err := w.run(command); err != nil || !strings.Contains(said, want) || want == "" && said != "" {
		w.Fatalf("want %q, got %q and %v", want, said, err)
	}
}

func (w *world) expectRefusal(texts ...string) {
	w.Helper()
	before := w.state() + w.inodes()
	_, err := w.run("")
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			w.Errorf("want %q in %v", text, err)
		}
	}
	if now := w.state() + w.inodes(); now != before {
		w.Errorf("before:\n%s\nnow:\n%s", before, now)
	}
}

const everyKind = `cd store; mkdir ro; echo 1 > plain; echo 2 > ro/f; echo 3 > twice; : > empty; truncate -s 1M sparse; ln -s nowhere link
	chmod 4751 plain; chmod 444 ro/f; touch -hd 2001-01-01 * ro/f; cd ..; cp -al store a/env; ln store/twice b/twice; chmod 555 a/env/ro
	echo 4 > a/closed/f; ln a/closed/f a/alias; echo 5 > a/inside; ln a/inside b/inside`

func (w *world) expectSeparate() {
	w.Helper()
	if got := w.sh(`find a b store ! -type d -links +1 | sort | xargs`); got != "a/env/twice a/inside b/inside b/twice\n" {
		w.Errorf("these have further names: %s", got)
	}
	w.sh("test a/env/twice -ef b/twice && test $(du -k a/env/sparse | cut -f1) -lt 100")
}

func TestOnlyFilesWithNamesOutsideAreCopied(t *testing.T) {
	w := newWorld(t, everyKind)
	before, inside := w.state(), w.sh("stat -c %i a/inside")
	w.expectRun("", "one-time copy of 7 file(s)")
	w.expectSeparate()
	if now := w.state(); now != before || w.sh("stat -c %i b/inside") != inside {
		t.Errorf("before:\n%s\nnow:\n%s", before, now)
	}
	w.expectRun("", "")
}

func onWrite(t *testing.T, do func(n int) error) {
	var n atomic.Int32
	beforeWrite = func() error { return do(int(n.Add(1))) }
	t.Cleanup(func() { beforeWrite = func() error { return nil } })
}

func TestFailureAtEachStepLosesNothing(t *testing.T) {
	const staged = 8
	for failing := 1; failing <= 2*staged; failing++ {
		w := newWorld(t, everyKind)
		before := w.state()
		onWrite(t, func(n int) error {
			if n == failing {
				return syscall.EDQUOT
			}
			return nil
		})
		if failing <= staged {
			w.expectRefusal("your quota", "free that much", "--mount "+w.dir+"/a/env:", "--mount "+w.dir+"/a/alias:")
		} else if _, err := w.run(""); err == nil || w.state() != before {
			t.Fatalf("at step %d: %v\nbefore:\n%s\nnow:\n%s", failing, err, before, w.state())
		}
		w.expectRun("", "one-time copy")
		w.sh("test -z \"$(find store a/closed ! -type d -links +1)\"")
	}
}

func TestCopiesOfAKilledStartAreRemoved(t *testing.T) {
	w := newWorld(t, "echo 1 > store/f; ln store/f a; echo > a/"+stagedPrefix+"ABCDEFGHIJKLMNOP; echo > a/"+stagedPrefix+"mine")
	w.expectRun("", "one-time copy of 1 file(s)")
	if got := w.sh("LC_ALL=C ls -A a | xargs"); got != stagedPrefix+"mine closed f\n" {
		t.Errorf("a holds %s", got)
	}
}

func TestLargeDataIsNotCopied(t *testing.T) {
	w := newWorld(t, "mkdir -p store/1 store/2 a/data; yes | head -c 200k | tee store/1/f > store/2/f; cp -al store a/data/raw; echo 1 > store/lib; ln store/lib b")
	if w.sh("cp --reflink store/lib cloned 2>/dev/null && echo yes || true") != "" {
		t.Skip("copies are free here")
	}
	defer func(usual int64) { mostCopied = usual }(mostCopied)
	mostCopied = 100e3
	w.expectRefusal("would pass the limit of 100 kB", "read-only:\n  --mount "+w.dir+"/a/data/raw:")
}

func TestNoWriteToTheOldFileIsMissed(t *testing.T) {
	w := newWorld(t, "echo 1 > store/log; ln store/log a")
	log, err := os.OpenFile(w.dir+"/a/log", os.O_WRONLY|os.O_APPEND, 0)
	treetest.Check(t, err)
	w.expectRefusal("has it open for writing", "start again")
	treetest.Check(t, log.Close())

	onWrite(t, func(n int) error {
		if n == 1 {
			w.sh("echo 2 >> a/log")
		}
		return nil
	})
	if _, err := w.run(""); err == nil || !strings.Contains(err.Error(), "changed while") {
		t.Errorf("a write during the copy gives %v", err)
	}
	reader, err := os.Open(w.dir + "/a/log")
	treetest.Check(t, err)
	defer reader.Close()
	w.expectRun("", "one-time copy")
	w.sh("grep -q 2 a/log")
}

func TestWalkThatIsCutShort(t *testing.T) {
	t.Run("a linked tree is noticed", func(t *testing.T) {
		w := newWorld(t, "mkdir -p store/x/y/z a/env; echo 1 > store/x/y/z/f; cp -al store a/env/lib")
		w.cutAt = "env"
		w.expectRun("", "one-time copy")
	})
	t.Run("links that stay inside are looked into once", func(t *testing.T) {
		w := newWorld(t, "mkdir a/build; echo 1 > a/f; ln a/f a/build")
		w.cutAt = "build"
		before := w.inodes()
		w.expectRun("", "reading all")
		if w.inodes() != before {
			t.Error("a link was broken")
		}
		w.expectRun("echo 2 > a/g; ln a/g a/build", "")
		w.expectRun("", "")
		w.sh("sleep .02; mv a/build/g store")
		w.expectRun("", "one-time copy of 1 file(s)")
	})
	t.Run("what only the end of a run finds is said, and copied next time", func(t *testing.T) {
		w := newWorld(t, "mkdir a/big; cd a/big; seq 20 | xargs touch; ln $(ls -U | tail -1) ../../store/f")
		w.cutAt = "big"
		w.expectRun("echo x | tee a/big/*", "1 file(s) with hard links outside")
		w.expectRun("", "one-time copy")
		w.expectRun("", "")
	})
}
