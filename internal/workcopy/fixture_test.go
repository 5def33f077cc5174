package workcopy

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// tester is what *testing.T, *testing.B and *rapid.T share.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
	Context() context.Context
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// fixture is a project, and places for its base, copies and set.
type fixture struct {
	t                       tester
	home, root, baseDir, to string
	project                 Project
	limits                  limits
	base                    *Base
	copy                    *Copy
	copies                  int
}

// newFixture has limits under which a directory of four files is large. It offers no overlays.
func newFixture(t tester, script string) *fixture {
	t.Helper()
	home, err := os.MkdirTemp("", "workcopy")
	check(t, err)
	home = paths.Real(home)
	t.Cleanup(func() { _ = paths.RemoveTree(home) })
	f := &fixture{t: t, home: home, root: home + "/project", baseDir: home + "/base", to: home + "/set", limits: defaultLimits}
	f.limits.LargeDir.Entries, f.limits.Overlays, f.limits.Pause = 3, 0, 0
	env := map[string]string{"PATH": os.Getenv("PATH"), "HOME": home, "GIT_CONFIG_NOSYSTEM": "1"}
	f.project = Project{Root: f.root, Git: hostgit.Git{Programs: host.Facts{Env: env}.Programs(nil)}}
	check(t, os.Mkdir(f.root, 0o755))
	f.sh(f.root, script)
	return f
}

func (f *fixture) sh(dir, script string) string {
	f.t.Helper()
	if script == "" {
		return ""
	}
	cmd := exec.CommandContext(f.t.Context(), "sh", "-ec", "umask 022\n"+script)
	cmd.Dir, cmd.Env = dir, f.project.Git.Programs.Environ()
	output, err := cmd.CombinedOutput()
	if err != nil {
		f.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func (f *fixture) agent(script string) string { f.t.Helper(); return f.sh(f.copy.Dir, script) }

// snapshot goes on with what is on disk, as a task does.
func (f *fixture) snapshot() *fixture {
	f.t.Helper()
	_, err := snapshot(f.t.Context(), f.baseDir, f.project, f.limits)
	check(f.t, err)
	f.base, err = OpenBase(f.baseDir)
	check(f.t, err)
	return f
}

func (f *fixture) checkout(from *changes.Set) *fixture {
	f.t.Helper()
	f.copies++
	var err error
	f.copy, err = f.base.Checkout(f.t.Context(), fmt.Sprint(f.home, "/scratch", f.copies), from)
	check(f.t, err)
	return f
}

func (f *fixture) start() *fixture { f.t.Helper(); return f.snapshot().checkout(nil) }

func (f *fixture) capture(final bool, exclude ...string) *Summary {
	f.t.Helper()
	summary, err := f.copy.Capture(f.t.Context(), f.to, final, exclude)
	check(f.t, err)
	return summary
}

func (f *fixture) takeOver() {
	f.t.Helper()
	var err error
	f.copy, err = OpenCopy(f.copy.scratch)
	check(f.t, err)
}

func (f *fixture) set() *changes.Set {
	f.t.Helper()
	set, err := changes.OpenSet(f.to)
	check(f.t, err)
	f.t.Cleanup(func() { _ = set.Close() })
	return set
}

// expect describes each change as PATH:BEFORE>AFTER, with a "!" first if it is ignored.
func (f *fixture) expect(want ...string) {
	f.t.Helper()
	set := f.set()
	var got []string
	for _, c := range set.Changes {
		line := fmt.Sprintf("%s:%s>%s", c.Path, strings.TrimSpace(content(f.t, set, c.Before)), strings.TrimSpace(content(f.t, set, c.After)))
		if c.Ignored {
			line = "!" + line
		}
		got = append(got, line)
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("got  %q\nwant %q\nleft out: %q", got, want, set.LeftOut)
	}
}

func (f *fixture) expectLeftOut(want ...string) {
	f.t.Helper()
	var got []string
	for _, l := range f.set().LeftOut {
		got = append(got, l.Path)
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("left out %q, want %q", f.set().LeftOut, want)
	}
}

// content is "-" for no file, "?" for an unknown one, and "#" if only the hash was kept.
func content(t tester, set *changes.Set, v *changes.Version) string {
	t.Helper()
	if v == nil {
		return "-"
	}
	r, err := set.Open(v)
	if errors.Is(err, changes.ErrUnavailable) {
		return map[bool]string{true: "?", false: "#"}[v.Hash == changes.Hash{}]
	}
	check(t, err)
	data, err := io.ReadAll(r)
	check(t, err)
	return string(data)
}

type file struct {
	mode    fs.FileMode
	content string
}

func readTree(t tester, root string) map[string]file {
	t.Helper()
	files := map[string]file{}
	check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if target, err := os.Readlink(path); err == nil {
			files[paths.Rel(path, root)] = file{changes.LinkMode, target}
			return nil
		}
		info, err := entry.Info()
		check(t, err)
		data, err := os.ReadFile(path)
		files[paths.Rel(path, root)] = file{info.Mode(), string(data)}
		return err
	}))
	return files
}

func expectSameTree(t tester, got, want map[string]file) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Fatalf("got  %v\nwant %v", got, want)
	}
}

func diskUse(t tester, dir string) (size int64) {
	t.Helper()
	check(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return err
	}))
	return size
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8), byte(size >> 16)}).Read(data)
	return data
}

// outwaitRace lets the project's files age until their stamps can be trusted.
func outwaitRace() { time.Sleep(60 * time.Millisecond) }

func need(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		t.Skip("needs", program)
	}
}

// rerun runs the calling test again under a wrapper, and reports whether this is that run.
func rerun(t *testing.T, wrapper ...string) bool {
	t.Helper()
	if os.Getenv("WORKCOPY_RERUN") != "" {
		return true
	}
	if exec.CommandContext(t.Context(), wrapper[0], append(wrapper[1:], "true")...).Run() != nil {
		t.Skip("needs", wrapper)
	}
	args := []string{os.Args[0], "-test.v", "-test.run=^" + t.Name() + "$", "-rapid.checks=" + flag.Lookup("rapid.checks").Value.String()}
	cmd := exec.CommandContext(t.Context(), wrapper[0], slices.Concat(wrapper[1:], args)...)
	cmd.Env = append(os.Environ(), "WORKCOPY_RERUN=1")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	} else if strings.Contains(string(output), "--- SKIP") {
		t.Skipf("%s", output)
	}
	return false
}

// boundByModes reports whether modes bind this process. For root, it reruns the test without capabilities.
func boundByModes(t *testing.T) bool {
	t.Helper()
	return os.Geteuid() != 0 || rerun(t, "setpriv", "--bounding-set=-all", "--inh-caps=-all")
}
