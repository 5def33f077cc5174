package workcopy

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func inNamespace(t *testing.T) bool { t.Helper(); return rerun(t, "unshare", "-Urm") }

func (f *fixture) mount(kind, target, options string) error {
	err := unix.Mount(kind, target, kind, 0, options)
	if err == nil {
		f.t.Cleanup(func() { _ = unix.Unmount(target, unix.MNT_DETACH) })
	}
	return err
}

func (f *fixture) tryOverlays() (err error) {
	for _, o := range f.copy.Overlays() {
		err = errors.Join(err, f.mount("overlay", f.copy.Dir+"/"+o.Path, fmt.Sprintf("userxattr,lowerdir=%s,upperdir=%s,workdir=%s", o.Lower, o.Upper, o.Work)))
	}
	return err
}

func (f *fixture) mountOverlays() { f.t.Helper(); check(f.t, f.tryOverlays()) }

// withOverlays reports whether this process is the one that can mount them.
func withOverlays(t *testing.T) bool {
	t.Helper()
	if !inNamespace(t) {
		return false
	}
	if f := overlayFixture(t, "big", "").start(); len(f.copy.Overlays()) == 0 || f.tryOverlays() != nil {
		t.Skip("needs overlayfs with userxattr")
	}
	return true
}

// overlayFixture has large ignored directories, each with the files 1 to 4.
func overlayFixture(t *testing.T, dirs, script string) *fixture {
	t.Helper()
	f := newFixture(t, "echo 'big*' >.gitignore; for d in "+dirs+"; do mkdir -p $d; echo old | tee $d/1 $d/2 $d/3 $d/4; done\n"+script)
	f.limits.Overlays = defaultLimits.Overlays
	return f
}

func (f *fixture) expectOverlays(want ...string) {
	f.t.Helper()
	var got []string
	for _, o := range f.copy.Overlays() {
		got = append(got, o.Path)
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("overlays are %q, want %q", got, want)
	}
}

func TestBasePlusSetIsTheEditedTreeWithOverlays(t *testing.T) {
	if withOverlays(t) {
		rapid.Check(t, func(t *rapid.T) { checkRoundTrip(t, (*fixture).mountOverlays) })
	}
}

func TestCaptureReadsTheUpperDirectory(t *testing.T) {
	if !withOverlays(t) {
		return
	}
	f := overlayFixture(t, "web/big", "mkdir -p web/big/d/e web/big/.git; echo old | tee web/big/d/e/a web/big/d/b web/big/.git/HEAD").start()
	f.expectOverlays("web/big")
	f.agent(`test -z "$(ls -A web/big)"`)
	f.mountOverlays()
	f.agent("cd web/big; echo new | tee 1 4; rm 2; touch 3; rm -r d .git; mkdir -p d/e; echo old >d/b")
	f.sh(f.root, "echo user >web/big/4")
	f.capture(true)
	f.expect("!web/big/1:old>new", "!web/big/2:old>-", "!web/big/4:?>new", "!web/big/d/e/a:old>-")
}

func TestReplacedMountPointIsNamed(t *testing.T) {
	if !withOverlays(t) {
		return
	}
	for _, script := range []string{"mkdir -p web/big; touch web/big/new", "touch web"} {
		f := overlayFixture(t, "web/big", "").start()
		f.agent("mv web moved; " + script)
		if !f.capture(true).Incomplete {
			t.Error("the caller was not told")
		}
		f.expectLeftOut("web/big")
	}
}

func TestOverlaysAreOfferedOnlyWhereTheyWork(t *testing.T) {
	if !withOverlays(t) {
		return
	}
	f := overlayFixture(t, "big big,comma big-hides big-linked big-mount", "mkdir big-mount/m")
	f.project.Exclude = []string{"big-hides/1"}
	f.snapshot()
	f.sh(f.root, "mv big-linked ../elsewhere; ln -s ../elsewhere big-linked")
	check(t, f.mount("tmpfs", f.root+"/big-mount/m", ""))
	f.checkout(nil).expectOverlays("big")
	f.agent("cat big,comma/1 big-hides/2 big-mount/1; test ! -e big-hides/1; test -L big-linked")

	f.sh(f.home, "mkdir scratch2")
	check(t, f.mount("ramfs", f.home+"/scratch2", "")) // it has no xattrs
	f.checkout(nil).expectOverlays()
	f.agent("cat big/1")
}

func TestOthersDirectoriesAreCopied(t *testing.T) {
	f := overlayFixture(t, "big", "")
	if os.Chown(f.root+"/big", -1, os.Getegid()+1) != nil {
		t.Skip("needs another group")
	}
	f.start().expectOverlays()
	f.agent("echo new >big/1")
	if f.sh(f.root, "cat big/1") != "old\n" {
		t.Error("the user's file changed")
	}
}

func TestWithOverlaysTimesStayAndAPurgeIsNoticed(t *testing.T) {
	if !withOverlays(t) {
		return
	}
	f := overlayFixture(t, "big", "touch -t 200101010000 source; touch -t 200201010000 big/1").start()
	f.mountOverlays()
	f.agent("test big/1 -nt source; echo new >made; rm big/2")
	f.sh(f.copy.scratch, "find . -name big -prune -o -type f -mtime +30 -exec rm {} +")
	if !f.capture(true).Purged {
		t.Error("the caller was not told")
	}
	f.expect("!big/2:old>-", "made:->new")
}

func TestFullDiskStillCommitsWhatFits(t *testing.T) {
	if !inNamespace(t) {
		return
	}
	f := newFixture(t, "echo out >.gitignore; echo old >source; mkdir ../set").start()
	check(t, f.mount("tmpfs", f.to, "size=256k"))
	f.agent("echo new >source; mkdir out; echo small >out/small")
	check(t, os.WriteFile(f.copy.Dir+"/large", noise(1<<20), 0o644))
	if !f.capture(true).Incomplete {
		t.Error("the caller was not told")
	}
	f.expect("!out/small:->small", "source:old>new")
	f.expectLeftOut("large")

	// Now the list alone would not fit.
	for i := range 4000 {
		check(t, os.WriteFile(fmt.Sprint(f.copy.Dir, "/out/", i), noise(100+i), 0o644))
	}
	summary := f.capture(true)
	set := f.set()
	if last := set.Changes[len(set.Changes)-1]; !summary.Incomplete || content(t, set, last.After) != "new\n" {
		t.Errorf("%+v", last)
	}
}
