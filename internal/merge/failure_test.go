package merge

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/merge/treetest"
	"github.com/agent-container/agent-container/internal/paths"
)

// roleVariable makes the test binary a child that is killed: "apply|recover STEP ROOT".
const roleVariable = "MERGE_TEST_ROLE"

type childT struct{}

func (childT) Helper()                           {}
func (childT) Cleanup(func())                    {}
func (childT) Fatalf(format string, args ...any) { panic(fmt.Sprintf(format, args...)) }

func playChild(role string) {
	words := strings.SplitN(role, " ", 3)
	last, _ := strconv.Atoi(words[1])
	w := worldAt(childT{}, words[2])
	onWrite(w.t, func(n int) error {
		if n == last {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			time.Sleep(time.Minute)
		}
		return nil
	})
	if words[0] == "apply" {
		w.apply()
	} else {
		w.recover()
	}
	syscall.Exit(0) // os.Exit waits a second under the race detector
}

// onWrite calls do before each write, with its number.
func onWrite(t treetest.T, do func(n int) error) {
	n := 0
	beforeWrite = func() error {
		n++
		return do(n)
	}
	t.Cleanup(func() { beforeWrite = func() error { return nil } })
}

// killed runs a child until its nth write, and reports whether it had that many.
func (w *world) killed(role string, n int) bool {
	w.t.Helper()
	self, err := os.Executable()
	check(w.t, err)
	cmd := exec.CommandContext(context.Background(), self)
	cmd.Env = append(os.Environ(), fmt.Sprint(roleVariable, "=", role, " ", n, " ", w.root))
	output, err := cmd.CombinedOutput()
	if err != nil && cmd.ProcessState.ExitCode() != -1 {
		w.t.Fatalf("%v\n%s", err, output)
	}
	return err != nil
}

func (w *world) recover() []Recovered {
	w.t.Helper()
	recovered, err := Recover(context.Background(), w.JournalDir, nil)
	check(w.t, err)
	return recovered
}

// rerun runs the current test in a child with other credentials or namespaces.
func rerun(t *testing.T, attributes *syscall.SysProcAttr, variables ...string) {
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	dir := treetest.Dir(t)
	treetest.Shell(t, dir, `cp "$1" test; chmod 755 test; chmod 777 .`, self) // go builds it in a private directory
	cmd := exec.CommandContext(t.Context(), dir+"/test", "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Dir, cmd.SysProcAttr, cmd.Env = dir, attributes, append(append(os.Environ(), "TMPDIR="+dir), variables...)
	output, err := cmd.CombinedOutput()
	if _, failed := errors.AsType[*exec.ExitError](err); failed {
		t.Fatalf("%s", output)
	}
	if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Skipf("this host cannot run it: %v\n%s", err, output)
	}
}

// rerunAsNobody reports whether the test has been run by a child, since root may write anywhere.
func rerunAsNobody(t *testing.T) bool {
	const nobody = 65534
	if os.Geteuid() == 0 {
		rerun(t, &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}})
	}
	return os.Geteuid() == 0
}

var (
	everyBase = files{
		"edited": withMode(0o600, lines(9, nil)), "mode": text("1"), "old/deleted": text("1"), "file": text("1"), "dir/sub/f": text("1"), "link": link("a"),
		"grows": withMode(0o444, lines(500, nil)), "shrinks": text(lines(1500, nil)),
	}
	everyTask = files{
		"edited": withMode(0o600, lines(10, nil)), "mode": withMode(0o755, "1"), "old/deleted": gone, "file": gone, "file/f": text("2"), "dir/sub/f": gone, "dir": text("2"),
		"link": link("b"), "new/deep/f": text("2"), "grows": withMode(0o555, "x"+lines(1000, nil)), "shrinks": text("x" + lines(600, nil)),
	}
)

// everyStep is a world whose apply takes every kind of step.
func everyStep(t treetest.T) *world {
	w := newWorld(t, everyBase, nil, everyTask)
	w.addLinks()
	return w
}

// addLinks has two files written in place, and one replaced since it has a name outside.
func (w *world) addLinks() {
	for _, name := range []string{"grows", "shrinks"} {
		check(w.t, os.Link(w.path(name), w.path(twin+name)))
	}
	check(w.t, os.Link(w.path("edited"), filepath.Join(filepath.Dir(w.Workspace), "edited")))
}

// expectSettled recovers, and expects either all or nothing. It reports which.
func (w *world) expectSettled(before string, after files) (applied bool) {
	w.t.Helper()
	applied = phaseIn(journalDir(w.Options)) == committed
	for _, r := range w.recover() {
		if r.Finished != applied || len(r.Left) > 0 || r.Workspace != w.Workspace || r.Sources[0] != "0" {
			w.t.Fatalf("the report is wrong: %s", r)
		}
	}
	if applied {
		w.expect(after)
	} else {
		w.expectUnchanged(before)
	}
	return applied
}

func TestFailureAtEachStep(t *testing.T) {
	if rerunAsNobody(t) {
		return
	}
	for _, lasting := range []bool{false, true} {
		for failing, reached := 1, true; reached; failing++ {
			w := everyStep(t)
			before := w.state(true)
			reached = false
			onWrite(t, func(n int) error {
				if n == failing || n > failing && lasting {
					reached = true
					return syscall.EIO
				}
				return nil
			})
			err := w.plan().Apply(t.Context())
			onWrite(t, func(int) error { return nil })
			switch {
			case err == nil:
				w.expect(everyBase.With(everyTask))
			case !errors.Is(err, syscall.EIO):
				t.Fatalf("step %d: %v", failing, err)
			case strings.Contains(err.Error(), "nothing was changed"):
				w.expectUnchanged(before)
			case w.expectSettled(before, everyBase.With(everyTask)) != errors.Is(err, ErrUnfinished), !lasting && !errors.Is(err, ErrUnfinished):
				t.Fatalf("step %d: %v", failing, err)
			}
		}
	}
}

func TestKillAtEachStep(t *testing.T) {
	if rerunAsNobody(t) {
		return
	}
	outcomes := map[bool]int{}
	for n := 1; ; n++ {
		w := everyStep(t)
		before := w.state(true)
		if !w.killed("apply", n) {
			break
		}
		outcomes[w.expectSettled(before, everyBase.With(everyTask))]++
	}
	if outcomes[true] == 0 || outcomes[false] == 0 {
		t.Errorf("the outcomes were %v", outcomes)
	}
}

// commitStep is the number of the write that commits the apply of everyStep.
func commitStep(t *testing.T) (last int) {
	w := everyStep(t)
	onWrite(t, func(n int) error {
		if phaseIn(journalDir(w.Options)) == replacing {
			last = n
		}
		return nil
	})
	w.apply()
	onWrite(t, func(int) error { return nil })
	return last
}

func TestKillDuringRecovery(t *testing.T) {
	if rerunAsNobody(t) {
		return
	}
	commit := commitStep(t)
	for _, crash := range []int{commit - 3, commit, commit + 1} { // in a write in place; all replaced; committed
		for n := 1; ; n++ {
			w := everyStep(t)
			before := w.state(true)
			w.killed("apply", crash)
			if !w.killed("recover", n) {
				break
			}
			if w.expectSettled(before, everyBase.With(everyTask)) != (crash > commit) {
				t.Fatalf("a crash at step %d of %d had the wrong outcome", crash, commit)
			}
		}
	}
}

func TestRecoveryKeepsLaterEdits(t *testing.T) {
	w := everyStep(t)
	w.killed("apply", commitStep(t))
	w.shell("printf mine >edited; printf mine >new/deep/f; printf mine >old/deleted; printf mine 1<>shrinks")
	want := everyBase.With(files{"edited": withMode(0o600, "mine"), "new/deep/f": text("mine"), "old/deleted": text("mine"), "shrinks": treetest.Read(t, w.Workspace)["shrinks"]})
	r := w.recover()[0]
	if !slices.Equal(r.Left, []string{"edited", "new/deep/f", "old/deleted", "shrinks"}) || len(r.Saved) != 3 {
		t.Fatalf("the report is %s", r)
	}
	for _, name := range r.Saved {
		original, _, _ := strings.Cut(name, ".before-apply-")
		check(t, os.Chmod(w.path(name), 0o644))
		want[name] = text(everyBase[original].Content)
	}
	w.expect(want)
}

func TestRecoveryDoesNotTrustTheWorkspace(t *testing.T) {
	commit := commitStep(t)
	for _, script := range []string{
		`for f in .agent-container-apply-*/*.old; do if test -f $f; then rm $f; echo planted >$f; fi; done`,
		`d=$(echo .agent-container-apply-*); mv $d ../outside; ln -s ../outside $d`,
		`rm -r .agent-container-apply-*`,
	} {
		w := everyStep(t)
		w.killed("apply", commit)
		w.shell(script + "; mkdir -p ../outside")
		outside := treetest.Read(t, w.root+"/outside")
		if r := w.recover()[0]; !slices.Contains(r.Left, "edited") || !slices.Contains(r.Left, "grows") {
			t.Errorf("the report is %s", r)
		}
		if now := treetest.Read(t, w.Workspace); now["edited"] != everyTask["edited"] || now["grows"] != everyTask["grows"] {
			t.Errorf("%s: a file was put back from an unchecked copy", script)
		}
		treetest.Expect(t, treetest.Read(t, w.root+"/outside"), outside)
	}
}

func TestRecoveryWaitsForAMissingWorkspace(t *testing.T) {
	w := everyStep(t)
	before := w.state(true)
	w.killed("apply", commitStep(t))
	check(t, os.Rename(w.Workspace, w.root+"/away"))
	w.recover()
	check(t, os.Rename(w.root+"/away", w.Workspace))
	w.expectSettled(before, nil)
}

func TestApplyAfterACrash(t *testing.T) {
	w := everyStep(t)
	w.killed("apply", commitStep(t))
	w.apply()
	w.expect(everyBase.With(everyTask))
}

func TestALiveApplyIsLeftAlone(t *testing.T) {
	w := everyStep(t)
	second := w.plan()
	waited, result := make(chan bool), make(chan error)
	second.options.Waiting = func(string) { close(waited) }
	w.OnJournal = func() {
		if w.killed("recover", 1) || len(w.recover()) > 0 {
			t.Error("a live apply was recovered")
		}
		go func() { result <- second.Apply(t.Context()) }()
		<-waited
	}
	w.apply()
	if err := <-result; !errors.Is(err, ErrChanged) {
		t.Errorf("the second apply: %v", err)
	}
	w.expect(everyBase.With(everyTask))
}

func TestAnApplyOnAnotherNodeIsJudgedByItsHeartbeat(t *testing.T) {
	w := everyStep(t)
	j := newJournal(w.plan())
	j.Owner = "process 1 on elsewhere"
	check(t, os.MkdirAll(j.dir, 0o700))
	check(t, j.write())
	check(t, os.Symlink(string(j.Owner), j.dir+"/lock-1"))
	waits := func() (waited bool) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		_, _ = Recover(ctx, w.JournalDir, func(string) {
			waited = true
			cancel()
		})
		return waited
	}
	old := unix.NsecToTimeval(time.Now().Add(-time.Hour).UnixNano())
	for _, name := range []string{j.file(), j.dir + "/lock-1"} {
		if waits() || !hasJournal(j.dir) {
			t.Fatal("a heartbeat was ignored")
		}
		check(t, unix.Lutimes(name, []unix.Timeval{old, old}))
	}
	if !waits() {
		t.Error("a silent lock was not challenged")
	}
	check(t, os.Remove(j.dir+"/lock-1"))
	if len(w.recover()) != 1 || paths.Exists(w.JournalDir) {
		t.Error("the journal was not recovered")
	}
}

func TestCancelAtEachStep(t *testing.T) {
	for cancelling, last := 1, commitStep(t); cancelling <= last; cancelling++ {
		w := everyStep(t)
		before, begun := w.state(true), false
		ctx, cancel := context.WithCancel(t.Context())
		onWrite(t, func(n int) error {
			if n == cancelling {
				begun = phaseIn(journalDir(w.Options)) == replacing
				cancel()
			}
			return nil
		})
		switch err := w.plan().Apply(ctx); {
		case err == nil && cancelling > 1:
			w.expect(everyBase.With(everyTask))
		case begun || !errors.Is(err, context.Canceled):
			t.Fatalf("step %d: %v", cancelling, err)
		default:
			w.expectUnchanged(before)
		}
		cancel()
	}
}
