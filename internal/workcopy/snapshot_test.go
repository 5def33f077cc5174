package workcopy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
)

func mtime(t *testing.T, path string) time.Time {
	t.Helper()
	info, err := os.Lstat(path)
	check(t, err)
	return info.ModTime()
}

func TestCopyIsTheProjectAtSubmission(t *testing.T) {
	f := newFixture(t, `mkdir -p empty raw/.git data; echo a >raw/a; chmod 664 raw/a; chmod 555 raw; echo b >'#b'; chmod 700 '#b'
		ln -s /nowhere link; echo secret >.env; echo d >data/d; echo i >i.log; echo '*.log' >.gitignore; mkfifo pipe`)
	if err := os.WriteFile(f.root+"/caf\xe9", nil, 0o600); err != nil {
		t.Log("this filesystem takes only UTF-8")
	}
	f.project.Exclude = []string{".env", "data"}
	f.snapshot()
	f.sh(f.root, "rm -r pipe .env data")
	want, wantTime := readTree(t, f.root), mtime(t, f.root+"/i.log")
	f.sh(f.root, "echo later >raw/a; rm link i.log; touch new")
	f.checkout(nil)
	expectSameTree(t, readTree(t, f.copy.Dir), want)
	if !paths.IsDir(f.copy.Dir+"/empty") || paths.Exists(f.copy.Dir+"/raw/.git") || !mtime(t, f.copy.Dir+"/i.log").Equal(wantTime) {
		t.Error("an empty directory, a .git or a time is wrong")
	}
	f.agent("echo n >raw/NOTES")
	f.capture(true)
	f.expect("raw/NOTES:->n")
	if strings.Contains(f.sh(f.baseDir, "cat *"), "secret") {
		t.Error("an excluded file was stored")
	}
}

func TestSparseFilesStaySparse(t *testing.T) {
	f := newFixture(t, "for n in 20 40; do echo a >$n; dd if=$n of=$n bs=1048576 count=1 seek=$n conv=notrunc; dd if=/dev/null of=$n bs=1048576 seek=$((n+5)); done")
	f.limits.LargeFile = 30 << 20
	f.start()
	f.agent("cmp 20 ../../project/20; cmp 40 ../../project/40; echo more | tee -a 20 >>40")
	if summary := f.capture(true); summary.Changes != 2 {
		t.Fatal(summary)
	}
	if used := diskUse(t, f.home); used > 1<<20 {
		t.Errorf("%d bytes on disk", used)
	}
}

func TestSnapshotAndCheckoutWhileABuildRuns(t *testing.T) {
	f := newFixture(t, "echo out >.gitignore; echo s >source; mkdir out obj; touch out/1 out/2 out/3 out/4")
	stop := make(chan struct{})
	var build sync.WaitGroup
	build.Go(func() {
		for i := 0; ; i++ {
			select {
			case <-stop:
				return
			default:
			}
			path := fmt.Sprint(f.root, []string{"/out/t", "/obj/t"}[i%2], i%7)
			_ = os.RemoveAll(path)
			switch i % 3 {
			case 0:
				_ = errors.Join(os.Mkdir(path, 0o755), os.WriteFile(path+"/o", noise(i%9000), 0o644))
			case 1:
				_ = os.WriteFile(path, noise(i%9000), 0o644)
			default:
				_ = os.Symlink("..", path)
			}
		}
	})
	defer build.Wait()
	defer close(stop)
	for range 25 {
		f.start().capture(true)
		f.expect()
		if got := f.agent("cat source"); got != "s\n" || len(f.base.Notes)+len(f.copy.Notes) > 0 {
			t.Fatal(got, f.base.Notes, f.copy.Notes)
		}
	}
}

func TestUnreadablePathsAreNoted(t *testing.T) {
	if !boundByModes(t) {
		return
	}
	f := newFixture(t, `printf 'cache\nbig' >.gitignore; mkdir cache big; touch cache/a file big/1 big/2 big/3 big/4; chmod 0 cache file big/4`).start()
	notes := strings.Join(append(f.base.Notes, f.copy.Notes...), "\n")
	for _, name := range []string{"cache", "file", "big/4"} {
		if !strings.Contains(notes, name+" is not in the copy: permission denied") {
			t.Errorf("%s is not in %s", name, notes)
		}
	}
	f.capture(true)
	f.expect()
}

func TestLiveFilesCostNoQuotaAndNeverLie(t *testing.T) {
	f := newFixture(t, "for n in early late same seen touched; do echo 0123456789 >$n; done")
	f.limits.LargeFile = 10
	f.snapshot()
	if strings.Contains(f.sh(f.baseDir, "cat *"), "0123456789") {
		t.Error("a large file was stored")
	}
	f.sh(f.root, "echo user >early")
	outwaitRace()
	f.checkout(nil)
	if len(f.copy.Notes) != 1 || !strings.HasPrefix(f.copy.Notes[0], "early ") {
		t.Error(f.copy.Notes)
	}
	f.agent("echo agent >seen")
	f.capture(false)
	f.sh(f.root, "touch -r late ../time; echo 9876543210 | tee late >seen; touch -r ../time late")
	f.agent("echo agent | tee early late >same; touch touched")
	f.capture(true)
	f.expect("early:user>agent", "late:?>agent", "same:0123456789>agent", "seen:0123456789>agent")

	// A second attempt builds on the first one's Befores, not on what the project has now.
	f.checkout(f.set()).takeOver()
	f.capture(true)
	f.expect("early:user>agent", "late:?>agent", "same:0123456789>agent", "seen:0123456789>agent")
}

func TestIgnoredFilesPastTheirShareAreLive(t *testing.T) {
	f := newFixture(t, `echo 'i*' >.gitignore; mkdir i1 i2; echo one >i1/f; echo two >i2/f; echo three >i3`)
	f.limits.PinnedIgnored.Bytes = 5
	f.start()
	if stored := f.sh(f.baseDir, "cat pack-*"); !strings.Contains(stored, "one") || strings.Contains(stored, "two") || strings.Contains(stored, "three") {
		t.Error(stored)
	}
	expectSameTree(t, readTree(t, f.copy.Dir), readTree(t, f.root))
}

func TestTooLargeAProjectIsRefusedWithAdvice(t *testing.T) {
	for _, tighten := range []func(*limits){
		func(l *limits) { l.Pinned.Bytes = 5 }, func(l *limits) { l.Pinned.Entries = 1 }, func(l *limits) { l.LargeFile, l.LiveFiles = 1, 5 },
	} {
		f := newFixture(t, "echo 123 >a; echo 456 >b")
		tighten(&f.limits)
		_, err := snapshot(t.Context(), f.baseDir, f.project, f.limits)
		if err == nil || !strings.Contains(err.Error(), "--ro-dir") || paths.Exists(f.baseDir) {
			t.Error(err)
		}
	}
}

func TestDamagedBaseIsAnError(t *testing.T) {
	f := newFixture(t, "echo a >a").snapshot()
	f.sh(f.baseDir, "echo b | tee pack-*")
	if _, err := f.base.Checkout(t.Context(), f.home+"/s", nil); !errors.Is(err, changes.ErrDamaged) {
		t.Error(err)
	}
	f.sh(f.baseDir, "echo >>base")
	if _, err := OpenBase(f.baseDir); !errors.Is(err, changes.ErrDamaged) || errors.Is(err, fs.ErrNotExist) {
		t.Error(err)
	}
}

func TestIgnoredMeansWhatGitMeantAtSubmission(t *testing.T) {
	need(t, "git")
	f := newFixture(t, `git init -q; mkdir -p .git/info sub/build sub/nested ../.config/git; echo '*.global' >../.config/git/ignore
		echo '*.local' >.git/info/exclude; printf '*.top\n/sub/build\n' >.gitignore; cd sub; echo .env >.gitignore
		touch .env tracked.top build/1 build/2 build/3 build/4 build/keep data.csv; ln -s a link.top; git add -f tracked.top build/keep link.top
		cd nested; git init -q; echo '*.in' >.gitignore; touch tracked.in; git add -f tracked.in; git config core.fsmonitor "touch $HOME/ran"
		echo '[broken' >>.git/config`)
	t.Setenv("XDG_CONFIG_HOME", f.home+"/.config")
	f.project.Root, f.project.GitTop, f.project.GitDir = f.root+"/sub", f.root, f.root+"/.git"
	f.start()
	f.sh(f.root, "rm -rf .git .gitignore")
	f.agent(`echo '*.csv' >.gitignore; ln -sf b link.top
		for n in .env a.global a.local a.top tracked.top build/1 build/keep data.csv new.csv nested/a.global nested/a.in nested/a.top nested/tracked.in; do echo >>$n; done`)
	f.capture(true)
	f.expect("!.env:>", ".gitignore:.env>*.csv", "!a.global:->", "!a.local:->", "!a.top:->", "!build/1:>", "build/keep:>", "data.csv:>", "link.top:a>b",
		"!nested/a.global:->", "!nested/a.in:->", "nested/a.top:->", "nested/tracked.in:>", "!new.csv:->", "tracked.top:>")
	if paths.Exists(f.home+"/ran") || len(f.base.Notes) > 0 {
		t.Error("git read the nested repository's config", f.base.Notes)
	}
}

func TestWorktreeAndSubmoduleRules(t *testing.T) {
	need(t, "git")
	f := newFixture(t, `export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@b GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@b
		cd ..; git init -q lib; echo '*.o' >lib/.gitignore; git -C lib add .; git -C lib commit -qm m
		git init -q main; cd main; git commit -qm m --allow-empty; mkdir -p .git/info; echo '*.local' >.git/info/exclude
		echo '*.own' >../excludes; git config core.excludesFile '~/excludes'; git worktree add -q ../project; cd ../project
		git -c protocol.file.allow=always submodule -q add "$HOME/lib" vendor/lib; echo vendor >.gitignore`)
	t.Setenv("HOME", f.home)
	f.project.GitTop, f.project.GitDir = f.root, f.home+"/main/.git/worktrees/project"
	f.start().agent("touch a.local a.own vendor/a vendor/lib/a.o vendor/lib/a.own")
	f.capture(true)
	f.expect("!a.local:->", "!a.own:->", "!vendor/a:->", "!vendor/lib/a.o:->", "vendor/lib/a.own:->")
}

func TestOldTimesBecomeRecentInTheirOrder(t *testing.T) {
	f := newFixture(t, `echo out >.gitignore; mkdir out; touch out/1 out/2 new; touch -t 200101010000 a; touch -t 200201010000 out/a.o same; touch -t 200301010000 b out/3`).start()
	var times []time.Time
	for _, name := range []string{"a", "out/a.o", "same", "b", "new"} {
		times = append(times, mtime(t, f.copy.Dir+"/"+name))
	}
	if !slices.IsSortedFunc(times, time.Time.Compare) || len(slices.Compact(slices.Clone(times))) != 4 || time.Since(times[0]) > 24*time.Hour {
		t.Error(times)
	}
}
