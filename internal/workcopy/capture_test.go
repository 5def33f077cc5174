package workcopy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/paths"
)

func TestCaptureHasTheAgentsChangesAndNothingElse(t *testing.T) {
	f := newFixture(t, `printf 'results\nlocal.cfg\n' >.gitignore; for n in edited gone local.cfg mode piped rewritten sly touched; do echo old >$n; done`)
	f.project.Exclude = []string{"hidden"}
	f.start().agent(`echo new | tee edited local.cfg hidden; rm gone piped; mkfifo piped; chmod 755 mode; touch touched; cp rewritten r; mv r rewritten
		touch -r sly t; echo new >sly; touch -r t sly; rm t
		mkdir -p results mount/point .git repo/.git empty; echo new | tee results/fit.csv mount/point/a .git/HEAD repo/.git/HEAD repo/a`)
	summary := f.capture(true, "mount/point", ".git")
	f.expect("edited:old>new", "gone:old>-", "!local.cfg:old>new", "mode:old>old", "piped:old>-", "repo/a:->new", "!results/fit.csv:->new", "sly:old>new")
	f.expectLeftOut("piped", "repo/.git")
	if summary.Changes != 8 || summary.Ignored != 2 || summary.Incomplete || summary.Purged {
		t.Errorf("%+v", summary)
	}
}

func TestMode000IsKeptAndACheckpointDisturbsNothing(t *testing.T) {
	if !boundByModes(t) {
		return
	}
	f := newFixture(t, "mkdir dir; echo old | tee dir/a dir/stays").start()
	f.agent("echo 1 | tee dir/a file")
	f.capture(false)
	f.agent("mkdir dir/deep; echo 2 | tee dir/a dir/deep/b file; chmod 0 dir/deep/b dir/deep dir file")
	if !f.capture(false).Incomplete {
		t.Error("the checkpoint claims to be whole")
	}
	f.expect("dir/a:old>1", "file:->1")
	f.agent("test ! -r dir; test ! -r file; chmod 0 .")
	for range 2 {
		if summary := f.capture(true); summary.Incomplete || f.set().Changes[2].After.Mode != 0 {
			t.Errorf("%+v", summary)
		}
		f.expect("dir/a:old>2", "dir/deep/b:->2", "file:->2")
	}
}

func TestPastTheLimitOrdinaryAndSmallFilesGoFirst(t *testing.T) {
	f := newFixture(t, "echo '*.out' >.gitignore; echo a >gone; echo 123456 >gone.out")
	f.limits.Result.Bytes, f.limits.SparseFile, f.limits.DeletedIgnored = 16, 1000, 0
	f.start().agent("echo 123456789 >source; echo 12345 >large.out; echo 1 >small.out; rm gone gone.out; dd if=/dev/null of=hole bs=1 seek=2000")
	if !f.capture(true).Incomplete {
		t.Error("the caller was not told")
	}
	f.expect("gone:a>-", "!gone.out:#>-", "!small.out:->1", "source:->123456789")
	f.expectLeftOut("hole", "large.out")
}

func TestIdleCheckpointWritesNothing(t *testing.T) {
	f := newFixture(t, "echo a >a").start()
	f.agent("echo b >b")
	outwaitRace()
	f.capture(false)
	before := f.sh(f.to, "ls -li")
	if summary := f.capture(false); summary.Changes != 1 || f.sh(f.to, "ls -li") != before {
		t.Errorf("%+v", summary)
	}
	f.agent("echo c >b")
	f.capture(false)
	f.expect("b:->c")
}

const purge = "find . -type f -mtime +30 -exec rm {} +"

func TestPurgeByAgeFindsNothingOld(t *testing.T) {
	f := newFixture(t, "echo old | tee appended deleted restored stays; touch -t 200101010000 *").start()
	f.agent("echo new | tee restored unpacked; touch -t 200001010000 restored unpacked")
	f.capture(false)
	f.sh(f.copy.scratch, purge)
	f.agent("echo new >>appended; rm deleted")
	f.capture(true)
	f.expect("appended:old>old\nnew", "deleted:old>-", "restored:old>new", "unpacked:->new")
}

func TestDeletionsAreNotBelievedAfterAPurge(t *testing.T) {
	f := newFixture(t, "echo old | tee deleted edited retyped stays").start()
	f.agent("rm deleted; echo new | tee edited made")
	f.capture(false)
	f.takeOver()
	f.sh(f.copy.scratch, "find . -type f -exec rm {} +")
	f.agent("mkdir retyped; echo new >retyped/a")
	if !f.capture(true).Purged {
		t.Error("the caller was not told")
	}
	f.expect("deleted:old>-", "edited:old>new", "made:->new", "retyped:old>-", "retyped/a:->new")
	f.expectLeftOut("stays")
}

func TestRemovedCopyLeavesTheLastCheckpoint(t *testing.T) {
	for _, script := range []string{`rm -r "$PWD"`, "rm -r tree", "mv tree old; mkdir tree"} {
		f := newFixture(t, "echo old >a").start()
		f.agent("echo new >b")
		f.capture(false)
		f.sh(f.copy.scratch, script)
		if _, err := f.copy.Capture(t.Context(), f.to, true, nil); !errors.Is(err, ErrRemoved) {
			t.Error(script, err)
		}
		f.expect("b:->new")
	}
}

func TestRemovalUnderWayIsNotRecorded(t *testing.T) {
	f := newFixture(t, "")
	const files = 200
	for i := range files {
		check(t, os.WriteFile(fmt.Sprint(f.root, "/", i), nil, 0o644))
	}
	f.limits.Pause = 300 * time.Millisecond
	f.start().agent("echo new >made")
	f.capture(false)
	f.agent("rm made")
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := range files {
			_ = os.Remove(fmt.Sprint(f.copy.Dir, "/", i))
			time.Sleep(3 * time.Millisecond)
		}
	}()
	f.capture(false)
	<-done
	f.expect("made:->new")
}

func TestCancelledCaptureLeavesTheLastCheckpoint(t *testing.T) {
	f := newFixture(t, "echo old >a").start()
	f.agent("echo new >b")
	f.capture(false)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := f.copy.Capture(ctx, f.to, true, nil); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	f.expect("b:->new")
}

// endsWhen is a context that ends on a condition.
type endsWhen struct {
	context.Context //nolint:containedctx // it is one
	ended           func() bool
}

func (c endsWhen) Err() error {
	if c.ended() {
		return context.DeadlineExceeded
	}
	return nil
}

func TestCaptureOutOfTimeCommitsWhatItHas(t *testing.T) {
	f := newFixture(t, "").start()
	f.agent("echo early >large")
	f.capture(false)
	f.agent("echo much later >large; echo small >small")
	ctx := endsWhen{t.Context(), func() bool {
		packs, _ := filepath.Glob(f.to + "/pack-*")
		stored, _ := os.ReadFile(packs[0])
		return bytes.Contains(stored, []byte("small"))
	}}
	if summary, err := f.copy.Capture(ctx, f.to, true, nil); err != nil || !summary.Incomplete {
		t.Fatal(summary, err)
	}
	f.expect("large:->early", "small:->small")
	f.expectLeftOut("large")
}

func TestSetOutlivesTheBaseAndTheProject(t *testing.T) {
	f := newFixture(t, "echo old | tee a b").start()
	f.agent("echo new >a")
	f.takeOver()
	f.capture(true)
	check(t, errors.Join(paths.RemoveTree(f.baseDir), paths.RemoveTree(f.root), paths.RemoveTree(f.copy.scratch)))
	f.expect("a:old>new")
}
