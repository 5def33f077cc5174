package cache

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

const remoteOwner = "process 7 on another-node in x since 1"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

// lockSoon takes a silent owner for dead after 100 ms, and returns nil if it has no lock some time after that.
func lockSoon(t *testing.T, dir string) (unlock func()) {
	ctx, cancel := context.WithTimeout(t.Context(), 700*time.Millisecond)
	defer cancel()
	l := newLocker(dir)
	l.patience = 100 * time.Millisecond
	unlock, _ = l.lock(ctx, func(string) {})
	return unlock
}

func TestSlowWaiterDoesNotJoinHolder(t *testing.T) {
	dir := t.TempDir()
	// The waiter saw an abandoned lock-1 and chose 2. By now that is gone, and 1 is in use again.
	unlock := lockSoon(t, dir)
	if second, err := newLocker(dir).try(2); second != nil || err != nil {
		t.Fatalf("there are two holders, or %v", err)
	}
	unlock()
	// The reverse: it saw nothing and chose 1, which the holder of 2 has removed.
	must(t, os.Symlink("nobody", lockPath(dir, 1)))
	unlock = lockSoon(t, dir)
	if second, err := newLocker(dir).try(1); second != nil || err != nil {
		t.Fatalf("there are two holders, or %v", err)
	}
	unlock()
	expectEmpty(t, dir)
}

func TestOwnClaimIsKnownAfterRepeatedRequest(t *testing.T) {
	l := newLocker(t.TempDir())
	must(t, os.Symlink(string(l.self), lockPath(l.dir, 1)))
	if unlock, err := l.try(1); unlock == nil {
		t.Fatalf("no lock: %v", err)
	} else {
		unlock()
	}
	expectEmpty(t, l.dir)
}

func TestOneHolderAmongMany(t *testing.T) {
	dir := t.TempDir()
	var holders atomic.Int32
	var group sync.WaitGroup
	for worker := range 16 {
		group.Go(func() {
			for round := range 40 {
				unlock, err := newLocker(dir).try(1 + (worker+round)%5) // as if it had looked long ago
				if unlock == nil && err == nil {
					unlock, err = Lock(t.Context(), dir, func(string) {})
				}
				if err != nil {
					t.Error(err)
					return
				}
				if holders.Add(1) != 1 {
					t.Error("there are two holders")
				}
				_ = os.Symlink("nobody", lockPath(dir, 6+round%3))
				time.Sleep(50 * time.Microsecond)
				holders.Add(-1)
				unlock()
			}
		})
	}
	group.Wait()
	lockSoon(t, dir)()
	expectEmpty(t, dir)
}

func TestSilentOwnerLosesLockAndBeatingOneKeepsIt(t *testing.T) {
	for _, owner := range []string{remoteOwner, host.Self().String()} { // the second is format 1, whose PID proves nothing
		dir := t.TempDir()
		must(t, os.Symlink(owner, lockPath(dir, 1)))
		stop := KeepFresh(lockPath(dir, 1), time.Millisecond)
		if lockSoon(t, dir) != nil {
			t.Fatalf("took the lock of %s", owner)
		}
		stop()
		lockSoon(t, dir)()
		expectEmpty(t, dir)
	}
}

func TestLateUnlockSparesNextHolder(t *testing.T) {
	dir := t.TempDir()
	unlock := lockSoon(t, dir)
	must(t, errors.Join(os.Remove(lockPath(dir, 1)), os.Symlink(remoteOwner, lockPath(dir, 1))))
	if unlock(); !isLocked(dir) {
		t.Error("it removed another's lock")
	}
}

// TestMain lets the test binary stand for a process that holds a lock until its input ends.
func TestMain(m *testing.M) {
	dir := os.Getenv("HOLD_LOCK")
	if dir == "" {
		os.Exit(m.Run())
	}
	unlock, err := Lock(context.Background(), dir, func(string) { fmt.Println("waiting") })
	if err != nil {
		os.Exit(1)
	}
	fmt.Println("holding")
	_, _ = io.Copy(io.Discard, os.Stdin)
	unlock()
}

// startLocker returns such a process and its first word.
func startLocker(t *testing.T, dir string, wrapper ...string) (*exec.Cmd, string) {
	self, _ := os.Executable()
	wrapper = append(wrapper, self)
	cmd := exec.CommandContext(t.Context(), wrapper[0], wrapper[1:]...)
	cmd.Env = append(os.Environ(), "HOLD_LOCK="+dir)
	_, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	must(t, errors.Join(inErr, outErr, cmd.Start()))
	t.Cleanup(func() { _ = cmd.Wait() })
	word, _ := bufio.NewReader(out).ReadString('\n')
	return cmd, word
}

func TestSuspendedHolderKeepsLockAndKilledOneLosesIt(t *testing.T) {
	if !paths.Exists("/proc/self/stat") {
		t.Skip("a process's start time is not known here")
	}
	dir := t.TempDir()
	holder, _ := startLocker(t, dir)
	must(t, holder.Process.Signal(syscall.SIGSTOP))
	if lockSoon(t, dir) != nil {
		t.Fatal("there are two holders")
	}
	must(t, holder.Process.Kill())
	unlock, err := Lock(t.Context(), dir, func(string) {})
	must(t, err)
	unlock()
	expectEmpty(t, dir)
}

func TestHolderInAnotherPIDNamespaceIsWaitedFor(t *testing.T) {
	unshare := []string{"unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"}
	if exec.CommandContext(t.Context(), unshare[0], append(unshare[1:], "true")...).Run() != nil {
		t.Skip("no PID namespace can be made here")
	}
	dir := t.TempDir()
	defer lockSoon(t, dir)()
	if _, word := startLocker(t, dir, unshare...); word != "waiting\n" { // our PID does not exist there
		t.Errorf("it said %q", word)
	}
}

func TestDownloadsOutlastOnlyAFailureThatLeavesRoom(t *testing.T) {
	c := Cache{Dir: t.TempDir(), Console: console.Console{Err: io.Discard}}
	const key = "images/a"
	kept := false
	for _, outcome := range []error{io.ErrUnexpectedEOF, io.ErrUnexpectedEOF, syscall.ENOSPC, io.ErrUnexpectedEOF, nil} {
		_, _ = c.Ensure(t.Context(), key, false, func(string, string) (string, error) {
			if paths.Exists(c.Downloads(key)) != kept {
				t.Errorf("before %v, kept is not %v", outcome, kept)
			}
			must(t, os.MkdirAll(filepath.Join(c.Downloads(key), "layer"), 0o700))
			return "1", outcome
		})
		kept = errors.Is(outcome, io.ErrUnexpectedEOF)
		if items := c.Versions(nil); kept && (len(items) != 1 || items[0] != Item{Path: c.Downloads(key)}) {
			t.Errorf("clean would see %v", items)
		}
	}
	if paths.Exists(c.Downloads(key)) {
		t.Error("the downloads outlast the publication")
	}
}
