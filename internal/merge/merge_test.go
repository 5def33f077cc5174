package merge

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/merge/treetest"
	"github.com/agent-container/agent-container/internal/paths"
)

type files = treetest.Tree

var (
	check, text, withMode, link, lines = treetest.Check, treetest.Text, treetest.WithMode, treetest.Link, treetest.Lines
	gone                               treetest.File
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	if role := os.Getenv(roleVariable); role != "" {
		playChild(role)
	}
	os.Exit(m.Run())
}

// world is a workspace with its tasks, all on disk so that a child process can open it too.
type world struct {
	t    treetest.T
	root string
	Options
}

func worldAt(t treetest.T, root string) *world {
	return &world{t, root, Options{Workspace: root + "/work", JournalDir: root + "/journal", Programs: treetest.Programs()}}
}

// newWorld makes a workspace with the user's edits, and tasks named 0, 1 and so on that each edited base.
func newWorld(t treetest.T, base, user files, tasks ...files) *world {
	t.Helper()
	w := worldAt(t, treetest.Dir(t))
	check(t, os.Mkdir(w.Workspace, 0o755))
	base.With(user).Write(t, w.Workspace)
	for i, task := range tasks {
		treetest.Store(t, fmt.Sprint(w.root, "/sets/", i), base, base.With(task))
	}
	return w
}

func (w *world) path(name string) string { return filepath.Join(w.Workspace, name) }

func (w *world) shell(script string) string {
	w.t.Helper()
	return treetest.Shell(w.t, w.Workspace, script)
}

func (w *world) prepare() (*Plan, error) {
	var sources []Source
	for i := 0; paths.Exists(fmt.Sprint(w.root, "/sets/", i)); i++ {
		sources = append(sources, Source{strconv.Itoa(i), treetest.Open(w.t, fmt.Sprint(w.root, "/sets/", i))})
	}
	plan, err := Prepare(context.Background(), w.Options, sources)
	if err == nil {
		w.t.Cleanup(plan.Close)
	}
	return plan, err
}

func (w *world) plan() *Plan {
	w.t.Helper()
	plan, err := w.prepare()
	check(w.t, err)
	return plan
}

func (w *world) apply() {
	w.t.Helper()
	check(w.t, w.plan().Apply(context.Background()))
}

// twin starts the second name of a file, which expect passes over.
const twin = "twin-"

// expect also checks that nothing of the apply is left.
func (w *world) expect(want files) {
	w.t.Helper()
	got := treetest.Read(w.t, w.Workspace)
	maps.DeleteFunc(got, func(name string, _ treetest.File) bool { return strings.HasPrefix(name, twin) })
	treetest.Expect(w.t, got, want)
	if state := w.state(false); strings.Contains(state, stagingPrefix) || paths.Exists(w.JournalDir) {
		w.t.Fatalf("the journal or a staging directory is left:\n%s", state)
	}
}

// state describes every entry, directories too.
func (w *world) state(withInodes bool) string {
	tree := treetest.Read(w.t, w.Workspace)
	var state strings.Builder
	check(w.t, filepath.Walk(w.Workspace, func(name string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		name, stat := paths.Rel(name, w.Workspace), info.Sys().(*syscall.Stat_t)
		fmt.Fprintf(&state, "%q %v %d:%d links %d %s", name, info.Mode(), stat.Uid, stat.Gid, stat.Nlink, paths.Digest(tree[name].Content))
		if withInodes {
			fmt.Fprint(&state, " inode ", stat.Ino)
		}
		state.WriteString("\n")
		return nil
	}))
	return state.String()
}

func (w *world) expectUnchanged(before string) {
	w.t.Helper()
	if now := w.state(true); now != before || paths.Exists(w.JournalDir) {
		w.t.Fatalf("the workspace changed, or the journal is left; before:\n%s\nnow:\n%s", before, now)
	}
}

// refused expects a dry run to fail with these words, and to change nothing.
func (w *world) refused(words ...string) error {
	w.t.Helper()
	before := w.state(true)
	_, err := w.prepare()
	expectError(w.t, err, words...)
	w.expectUnchanged(before)
	return err
}

func expectError(t treetest.T, err error, words ...string) {
	t.Helper()
	if err == nil || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
		t.Fatalf("got %v, want an error with %q", err, words)
	}
}

func TestMerges(t *testing.T) {
	edited := func(edits map[int]string) treetest.File { return text(lines(20, edits)) }
	for name, c := range map[string]struct {
		base, user files
		tasks      []files
		want       files
	}{
		"three lines apart, and the user's edit": {
			files{"f": edited(nil)}, files{"f": edited(map[int]string{18: "user"})},
			[]files{{"f": edited(map[int]string{5: "one"})}, {"f": edited(map[int]string{8: "two"})}},
			files{"f": edited(map[int]string{5: "one", 8: "two", 18: "user"})},
		},
		"the same work twice": {
			files{"old": text("x")}, nil, []files{{"old": gone, "new": text("y")}, {"old": gone, "new": text("y")}}, files{"new": text("y")},
		},
		"only the agent's permission bits": {
			files{"a": text("1"), "b": text("1"), "c": text("1"), "d": withMode(0o444, "1")}, files{"a": withMode(0o600, "1"), "b": withMode(0o664, "1"), "c": withMode(0o640, "mine")},
			[]files{{"a": text("2"), "b": withMode(0o744, "2"), "c": withMode(0o744, "1"), "d": withMode(0o444, "2"), "e": withMode(0o400, "")}},
			files{"a": withMode(0o600, "2"), "b": withMode(0o764, "2"), "c": withMode(0o740, "mine"), "d": withMode(0o444, "2"), "e": withMode(0o400, "")},
		},
		"never setuid": {
			files{"a": withMode(0o755, "1"), "b": text("1")}, files{"a": withMode(fs.ModeSetuid|0o755, "1")},
			[]files{{"a": withMode(0o755, "2"), "b": withMode(fs.ModeSetgid|0o6755, "1"), "c": withMode(fs.ModeSetuid|0o4755, "")}},
			files{"a": withMode(0o755, "2"), "b": withMode(0o755, "1"), "c": withMode(0o755, "")},
		},
		"changes of type": {
			files{"file": text("1"), "dir/a": text("2"), "dir/sub/b": text("3"), "link": link("dir"), "plain": text("4")}, nil,
			[]files{{"file": gone, "file/x/y": text("1"), "dir/a": gone, "dir/sub/b": gone, "dir": link("/"), "link": gone, "link/a": text("5"), "plain": link("x")}},
			files{"file/x/y": text("1"), "dir": link("/"), "link/a": text("5"), "plain": link("x")},
		},
		"odd names":                  {nil, nil, []files{{"caf\xe9/a\nb": text("1"), "-x": text("2"), ".gitignore": text("")}}, files{"caf\xe9/a\nb": text("1"), "-x": text("2"), ".gitignore": text("")}},
		"ignored results":            {nil, nil, []files{{"ignored/fit.csv": text("1"), "a": text("2")}}, files{"a": text("2")}},
		"a Before that was not kept": {files{"huge": text("1")}, nil, []files{{"huge": text("2")}}, files{"huge": text("2")}},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, c.base, c.user, c.tasks...)
			w.apply()
			w.expect(c.want)
			before := w.state(true)
			if again := w.plan().Paths(); len(again) > 0 {
				t.Errorf("a second apply would change %q", again)
			}
			w.apply()
			w.expectUnchanged(before)
		})
	}
}

func TestConflicts(t *testing.T) {
	blocks := func(fifth string) files { return files{"f": text(lines(8, map[int]string{5: fifth}) + lines(8, nil))} }
	one := files{"f": text("1\n")}
	for name, c := range map[string]struct {
		base, user files
		tasks      []files
		want       string
	}{
		"identical blocks":        {blocks("line 5"), nil, []files{blocks("a"), {"other": text("")}, blocks("b")}, `f: "2" does not fit with "0": both change the same lines`},
		"the user's edit":         {one, files{"f": text("2\n")}, []files{{"f": text("3\n")}}, `f: "0" does not fit with the workspace as it is now: both change the same lines`},
		"delete against edit":     {one, files{"f": text("2\n")}, []files{{"f": gone}}, "one deletes it"},
		"edit against delete":     {one, nil, []files{{"f": gone}, {"f": text("2\n")}}, `"1" does not fit with "0": one deletes it`},
		"two adds":                {nil, nil, []files{one, {"f": text("2\n")}}, "both add it"},
		"binary":                  {files{"f": text("\x00\n" + lines(9, nil))}, files{"f": text("\x00\x00\n" + lines(9, nil))}, []files{{"f": text("\x00\n" + lines(10, nil))}}, "binary"},
		"links":                   {files{"f": link("a")}, files{"f": link("b")}, []files{{"f": link("c")}}, "it is a link"},
		"file against directory":  {nil, nil, []files{one, {"f/x": text("")}}, `f/x: "1" does not fit with "0": f is a directory on one side`},
		"the user's directory":    {nil, files{"f/x": text("")}, []files{one}, "which holds f/x"},
		"the user's file":         {nil, one, []files{{"f/x/y": text("")}}, "f is a file or link there"},
		"through the user's link": {nil, files{"out": link(".."), "in": link(".git"), ".git/HEAD": text("")}, []files{{"out/x": text(""), "in/hooks/x": text("")}}, "in is a file or link there"},
		"through its own link":    {nil, nil, []files{{"out": link(".."), "out/x": text("")}}, "does not fit with itself"},
		"a Before that was not kept": {
			files{"huge": text(lines(9, nil))}, files{"huge": text(lines(10, nil))}, []files{{"huge": text(lines(9, map[int]string{1: "x"}))}}, "was not kept",
		},
		"a name with an escape": {nil, files{"\x1b[2J": text("1")}, []files{{"\x1b[2J": text("2")}}, `\x1b[2J`},
	} {
		t.Run(name, func(t *testing.T) {
			err := newWorld(t, c.base, c.user, c.tasks...).refused(c.want, "nothing was changed")
			if _, ok := errors.AsType[*ConflictError](err); !ok {
				t.Errorf("got a %T", err)
			}
		})
	}
}

func TestNothingIsWrittenIntoGit(t *testing.T) {
	for _, name := range []string{".git/hooks/pre-commit", "sub/.GiT/config", ".git", ".g\u200cit/config", "GIT~1/config", ".git./config"} {
		_ = newWorld(t, nil, nil, files{name: text("x")}).refused(".git")
	}
}

func TestNoDeletionThroughALink(t *testing.T) {
	w := newWorld(t, files{"d/f": text("1")}, files{"d/f": gone, "d": link("real"), "real/f": text("1")}, files{"d/f": gone})
	w.apply()
	w.expect(files{"d": link("real"), "real/f": text("1")})
}

func TestANamedPipeIsAConflict(t *testing.T) {
	w := newWorld(t, nil, nil, files{"f": text("1")})
	w.shell("mkfifo f")
	_ = w.refused("neither a file nor a link")
}

func TestGitIsNeededOnlyToMergeText(t *testing.T) {
	base := files{"f": text(lines(9, nil))}
	w := newWorld(t, base, files{"f": text(lines(10, nil))}, files{"f": text(lines(9, map[int]string{1: "x"}))})
	w.Programs = host.Programs{}
	_ = w.refused("needs git")
	base.Write(t, w.Workspace)
	w.apply()
}

func TestEmptiedDirectoriesAreRemoved(t *testing.T) {
	w := newWorld(t, files{"a/b/c/f": text(""), "a/keep": text(""), "here/f": text("")}, nil, files{"a/b/c/f": gone, "here/f": gone})
	w.shell("mkdir empty")
	t.Chdir(w.path("here"))
	w.apply()
	if got := w.shell("find . -type d | sort | xargs"); got != ". ./a ./empty ./here\n" {
		t.Errorf("the directories are %s", got)
	}
}

func TestHardLinks(t *testing.T) {
	long := lines(2000, nil)
	base := files{"grows": text("1"), "shrinks": withMode(0o444, long), "ignored/lib": text("1"), "ignored/bin": text("1")}
	task := files{"grows": withMode(0o755, long), "shrinks": withMode(0o444, "2"), "ignored/lib": text("2"), "ignored/bin": withMode(0o755, "1")}
	for other, isInside := range map[string]bool{"../other": false, "closed": false, "sub/.git": false, "inside": true} {
		w := newWorld(t, base, nil, task)
		w.Ignored, w.Closed = true, changes.PathSet{"closed": true}
		w.shell("mkdir -p " + other + "; cp -rl grows shrinks ignored " + other)
		w.apply()
		treetest.Expect(t, treetest.Read(t, w.path(other)), map[bool]files{false: base, true: task}[isInside])
		w.shell("rm -rf " + other)
		w.expect(task)
	}
}

func TestTwoNamesOfOneFile(t *testing.T) {
	linked := func(task files) *world {
		w := newWorld(t, files{"a": text("1"), "b": text("1")}, nil, task)
		w.shell("ln -f a b")
		return w
	}
	w := linked(files{"a": text("22"), "b": text("22")})
	w.apply()
	w.expect(files{"a": text("22"), "b": text("22")})
	w.shell("test a -ef b")
	_ = linked(files{"a": text("2"), "b": text("3")}).refused("hard link")
}

func TestNamesThatDifferInCase(t *testing.T) {
	w := newWorld(t, files{"README": text("1")}, nil, files{"README": gone, "readme": text("1")})
	ignoresCase := paths.Exists(w.path("readme"))
	if !ignoresCase {
		w.shell("ln README readme")
	}
	_ = w.refused("the same name")
	if !ignoresCase {
		t.Skip("the rest needs a TMPDIR that ignores case")
	}
	for _, task := range []files{{"A": text("1"), "a": text("1")}, {"A": link(".."), "a/x": text("")}} {
		w := newWorld(t, nil, nil, task)
		before := w.state(true)
		expectError(t, w.plan().Apply(t.Context()), "nothing was changed")
		w.expectUnchanged(before)
	}
}

func TestSparseStaysSparse(t *testing.T) {
	hole := strings.Repeat("\x00", 8<<20)
	task := files{"new": text(hole + "x"), "old": text("y" + hole), "linked": text("y" + hole + hole)}
	w := newWorld(t, files{"old": text("x"), "linked": text("x")}, nil, task)
	w.shell("ln linked " + twin)
	w.apply()
	w.expect(task)
	if used, _ := strconv.Atoi(strings.Fields(w.shell("du -sk ."))[0]); used > 1000 {
		t.Errorf("the files take %d kB", used)
	}
}

func TestAChangeAfterPrepareIsDetected(t *testing.T) {
	for _, script := range []string{
		"cp -p edited ../time; printf 3 >edited; touch -r ../time edited", "chmod 600 edited", "ln edited ../other", "rm edited",
		"printf 3 >deleted", "printf 3 >new", "printf 3 >there", "mv d real; ln -s real d", "touch made",
	} {
		base := files{"edited": text("1"), "deleted": text("1"), "d/f": text("1")}
		w := newWorld(t, base, files{"there": text("2")}, files{"edited": text("2"), "deleted": gone, "new": text("2"), "there": text("2"), "d/g": text("2"), "made/f": text("")})
		plan := w.plan()
		w.shell(script)
		before := w.state(true)
		expectError(t, plan.Apply(t.Context()), "nothing was changed")
		w.expectUnchanged(before)
	}
}

func TestPermissions(t *testing.T) {
	if rerunAsNobody(t) {
		return
	}
	w := newWorld(t, files{"thesis.tex": text("1\n"), "raw/data": text("")}, nil, files{"thesis.tex": text("1\n2\n"), "raw/NOTES": text("x"), "secret": withMode(0, "x")})
	plan := w.plan()
	w.shell("chmod a-w raw")
	_ = w.refused(w.path("raw") + " is not writable")
	before := w.state(true)
	expectError(t, plan.Apply(t.Context()), "permission denied", "nothing was changed")
	w.expectUnchanged(before)

	// A file that its owner cannot read is rolled back like any other.
	w.shell("chmod u+w raw")
	before = w.state(true)
	failures := 0
	onWrite(t, func(int) error {
		if paths.Exists(w.path("secret")) && failures < 2 { // the link to the old thesis, and the rename that stands in for it
			failures++
			return syscall.EIO
		}
		return nil
	})
	expectError(t, w.plan().Apply(t.Context()), "nothing was changed")
	w.expectUnchanged(before)
	w.apply()
	_, err := w.prepare()
	expectError(t, err, "secret", "make it readable")
}
