package patch

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/agent-container/agent-container/internal/merge"
	"github.com/agent-container/agent-container/internal/merge/treetest"
)

type files = treetest.Tree

var (
	check, text, withMode, link, lines = treetest.Check, treetest.Text, treetest.WithMode, treetest.Link, treetest.Lines
	gone                               treetest.File
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

var (
	everyBase = files{
		"dos": text("a\r\nb\r\n"), "open end": text("a\nb"), "closed": text("a"), "gone": text("x\n"), "gone-empty": text(""), "gone.bin": text("\x00\x01"), "mode": text("m\n"),
		"both": text("1\n"), "link": link("a"), "to-link": text("x"), "to-file": link("x"), "file": text("x"), "dir/f": text("x"), "delta.bin": text("\x00" + noise(200_000)),
		"emptied": text("x\n"), "caf\xe9 \"q\"\t\\\n": text("caf\xe9\n"), "marks": text("-- a\n++ b\n"), "long": text(strings.Repeat("x", 100_000) + "\n"),
	}
	everyEdit = files{
		"dos": text("a\r\nb\r\nc\r\n"), "open end": text("A\nb"), "closed": text("a\n"), "gone": gone, "gone-empty": gone, "gone.bin": gone, "mode": withMode(0o755, "m\n"),
		"both": withMode(0o755, "2\n"), "link": link("b"), "to-link": link("x"), "to-file": text("x"), "file": gone, "file/f": text("y"), "dir/f": gone, "dir": text("y"),
		"delta.bin": text("\x00" + noise(200_000)[:150_000] + "more"), "emptied": text(""), "caf\xe9 \"q\"\t\\\n": text("th\xe9\n"), "marks": text("diff --git a/x b/x\n\\ x\n@@ y\n"),
		"long": text(strings.Repeat("y", 100_000)), "empty": text(""), "a b/c d.bin": text("\x00" + noise(1000)), "naïve": withMode(0o755, "x\n"),
	}
)

func render(t treetest.T, before, after files, options Options) string {
	t.Helper()
	var out strings.Builder
	check(t, Write(&out, treetest.Set(t, before, after), options))
	return out.String()
}

func expectGitApplies(t treetest.T, before, after files) {
	t.Helper()
	dir := treetest.Dir(t)
	files{"patch": text(render(t, before, after, Options{}))}.Write(t, dir)
	check(t, os.Mkdir(dir+"/work", 0o755))
	before.Write(t, dir+"/work")
	treetest.Shell(t, dir+"/work", "test ! -s ../patch || git apply ../patch")
	treetest.Expect(t, treetest.Read(t, dir+"/work"), after)
}

func TestGitAppliesThePatch(t *testing.T) {
	expectGitApplies(t, everyBase, everyBase.With(everyEdit))
	expectGitApplies(t, everyBase.With(everyEdit), everyBase)
	expectGitApplies(t, files{"lines": text("a\n"), "bytes": text(strings.Repeat("x", maxTextSize+1))}, files{"lines": text(strings.Repeat("\n", maxTextLines+1)), "bytes": text("a\n")})
}

// gitDiff runs git diff with these options between two trees, as format 1 did.
func gitDiff(t treetest.T, before, after files, options string) string {
	t.Helper()
	dir := treetest.Dir(t)
	before.Write(t, dir+"/before")
	after.Write(t, dir+"/after")
	return treetest.Shell(t, dir, `mkdir -p before after; git init -q --bare git; export GIT_DIR="$PWD/git"
git -C before --work-tree=. add -A; tree=$(git write-tree); git -C after --work-tree=. add -A; git diff --cached --no-renames `+options+" $tree")
}

func TestTextIsAsGitPrintsIt(t *testing.T) {
	before := everyBase.With(files{"hunks": text(strings.ReplaceAll(lines(40, nil), "line", "-"))})
	after := before.With(everyEdit).With(files{"hunks": text(strings.ReplaceAll(lines(40, map[int]string{1: "+", 8: "+", 16: "+", 40: "+"}), "line", "-")), "out7": text("local\n7\n")})
	textOnly := files{"gone.bin": gone, "delta.bin": gone, "a b/c d.bin": gone}
	before, after = before.With(textOnly), after.With(textOnly)
	if got, want := render(t, before, after, Options{}), gitDiff(t, before, after, "--full-index"); got != want {
		t.Errorf("got:\n%.3000s\nwant:\n%.3000s", got, want)
	}
}

func TestManyEditsStaySmall(t *testing.T) {
	edits := map[int]string{}
	for n := 10; n < 5000; n += 10 {
		edits[n] = "changed"
	}
	got := render(t, files{"f": text(lines(5000, nil))}, files{"f": text(lines(5000, edits))}, Options{})
	if removed := strings.Count(got, "\n-line"); removed != len(edits) {
		t.Errorf("%d lines are removed, want %d", removed, len(edits))
	}
}

func TestOptions(t *testing.T) {
	after := files{"ignored/x": text("x\n"), "bin": text("\x00"), "text": text("\x1b[2J\n")}
	if got := render(t, nil, after, Options{}); strings.Contains(got, "ignored") || !strings.Contains(got, "GIT binary patch") {
		t.Errorf("got:\n%s", got)
	}
	got := render(t, nil, after, Options{Ignored: true, Terminal: true})
	if !strings.Contains(got, "+++ b/ignored/x") || !strings.Contains(got, "Binary files /dev/null and b/bin differ\n") || !strings.Contains(got, `+\x1b[2J`) {
		t.Errorf("got:\n%s", got)
	}
}

func TestABeforeThatWasNotKeptIsNamed(t *testing.T) {
	var out strings.Builder
	err := Write(&out, treetest.Set(t, files{"huge": text("1")}, files{"huge": text("2"), "z": text("z\n")}), Options{})
	if incomplete, ok := errors.AsType[*IncompleteError](err); !ok || !slices.Equal(incomplete.Paths, []string{"huge"}) || !strings.HasSuffix(out.String(), "+z\n") {
		t.Errorf("got %v and:\n%s", err, out.String())
	}
}

func TestStat(t *testing.T) {
	stat := func(before, after files, options Options) string {
		var out strings.Builder
		check(t, WriteStat(&out, treetest.Set(t, before, after), options))
		return out.String()
	}
	before := files{"a": text(lines(5, nil)), "mode": text(""), "gone": text("x\n")}
	after := files{"a": text(lines(9, map[int]string{2: "x"})), "mode": withMode(0o755, ""), "dir/bin": text("\x00")}
	if got, want := stat(before, after, Options{}), gitDiff(t, before, after, "--stat"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	after = files{"a\nb": text("x\n"), "ignored/a": text(""), "ignored/b/c": text(""), "ignored.cfg": text("")}
	if got := stat(nil, after, Options{}); got != " a\\nb | 1 +\n 1 file changed, 1 insertion(+)\n ignored: ignored.cfg\n ignored: ignored/ (2 files)\n" {
		t.Errorf("got:\n%s", got)
	}
	if got := stat(nil, after, Options{Ignored: true}); !strings.Contains(got, " ignored/b/c (ignored) | 0\n") {
		t.Errorf("got:\n%s", got)
	}
}

// importAndApply brings a patch into a workspace as apply does.
func importAndApply(t treetest.T, patch string, options ImportOptions) error {
	t.Helper()
	dir := treetest.Dir(t)
	files{"patch": text(patch)}.Write(t, dir)
	options.Umask = 0o022
	if err := Import(context.Background(), dir+"/patch", dir+"/set", options); err != nil {
		return err
	}
	plan, err := merge.Prepare(context.Background(), merge.Options{Workspace: options.Workspace, JournalDir: dir + "/journal", Programs: treetest.Programs()},
		[]merge.Source{{Name: "task", Set: treetest.Open(t, dir+"/set")}})
	if err != nil {
		return err
	}
	defer plan.Close()
	return plan.Apply(context.Background())
}

func workspace(t treetest.T, tree files) ImportOptions {
	dir := treetest.Dir(t)
	tree.Write(t, dir)
	return ImportOptions{Workspace: dir}
}

func expectImports(t treetest.T, before, after files) {
	t.Helper()
	patch, options := gitDiff(t, before, after, "--binary"), workspace(t, before)
	for range 2 { // the second time, every file already is the After
		check(t, importAndApply(t, patch, options))
		treetest.Expect(t, treetest.Read(t, options.Workspace), after)
	}
}

func TestImport(t *testing.T) {
	expectImports(t, everyBase, everyBase.With(everyEdit))
	expectImports(t, everyBase.With(everyEdit), everyBase)
}

func TestRandomTexts(t *testing.T) {
	line := rapid.OneOf(rapid.SampledFrom([]string{"a\n", "b\n", "\n", "c\r\n", "d"}), rapid.StringMatching(`[e-z]\n`))
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{0, 10, 300}).Draw(t, "size")
		from := rapid.SliceOfN(line, size, size+10).Draw(t, "from")
		to := slices.Clone(from)
		for range rapid.IntRange(0, size/3+1).Draw(t, "edits") {
			at := rapid.IntRange(0, len(to)).Draw(t, "at")
			to = slices.Replace(to, at, min(len(to), at+rapid.IntRange(0, 3).Draw(t, "removed")), rapid.SliceOfN(line, 0, 3).Draw(t, "added")...)
		}
		before, after := files{"f": text(strings.Join(from, ""))}, files{"f": text(strings.Join(to, ""))}
		expectGitApplies(t, before, after)
		expectImports(t, before, after)
	})
}

func TestImportKeepsModes(t *testing.T) {
	patch := gitDiff(t, files{"a": text("1"), "b": text("1")}, files{"a": text("2"), "b": withMode(0o755, "1")}, "--binary")
	options := workspace(t, files{"a": withMode(0o664, "1"), "b": withMode(0o600, "1")})
	check(t, importAndApply(t, patch, options))
	treetest.Expect(t, treetest.Read(t, options.Workspace), files{"a": withMode(0o664, "2"), "b": withMode(0o700, "1")})
}

func TestImportFindsTheBeforeInTheRepository(t *testing.T) {
	edited := func(edits map[int]string) files { return files{"f": text(lines(20, edits))} }
	patch, root := gitDiff(t, edited(nil), edited(map[int]string{5: "agent"}), "--binary"), treetest.Dir(t)
	edited(nil).Write(t, root+"/sub")
	treetest.Shell(t, root, "git init -q; git add -A")
	edited(map[int]string{7: "user"}).Write(t, root+"/sub")
	options := ImportOptions{Workspace: root + "/sub"}
	if _, ok := errors.AsType[*ConflictError](importAndApply(t, patch, options)); !ok {
		t.Fatal("the patch fits without the repository")
	}
	options.Blob = merge.Repository{Programs: treetest.Programs(), GitDir: root + "/.git", WorkTree: root}.Blob
	check(t, importAndApply(t, patch, options))
	treetest.Expect(t, treetest.Read(t, options.Workspace), edited(map[int]string{5: "agent", 7: "user"}))
}

func TestImportWithoutTheBefore(t *testing.T) {
	block := func(fifth string) string { return lines(8, map[int]string{5: fifth}) }
	plain := block("line 5")
	for name, c := range map[string]struct{ before, after, now, want string }{
		"moved":                  {plain, block("a"), "new\n" + plain, "new\n" + block("a")},
		"another task's edit":    {plain + plain, block("a") + plain, block("b") + plain, ""},
		"applied, then edited":   {plain + plain, block("a") + plain, block("a") + plain + "end\n", ""},
		"its block has grown":    {plain + plain, block("a") + plain, block("b\nc\nd") + plain, ""},
		"two places":             {plain + plain, block("a") + plain, "new\n" + plain + plain, ""},
		"no longer at the end":   {plain, plain + "a\n", plain + "b\n", ""},
		"an empty file has text": {"", "a\n", "b\n", ""},
		"binary":                 {"\x00a", "\x00b", "\x00c", ""},
	} {
		t.Run(name, func(t *testing.T) {
			options := workspace(t, files{"f": text(c.now)})
			options.Blob = func(_ context.Context, _ string, w io.Writer) error {
				_, err := io.WriteString(w, "some other object")
				return err
			}
			err := importAndApply(t, gitDiff(t, files{"f": text(c.before)}, files{"f": text(c.after)}, "--binary"), options)
			if _, conflict := errors.AsType[*ConflictError](err); conflict != (c.want == "") {
				t.Fatalf("got %v", err)
			}
			treetest.Expect(t, treetest.Read(t, options.Workspace), files{"f": text(cmp.Or(c.want, c.now))})
		})
	}
}

func TestImportRefusesBadPatches(t *testing.T) {
	good := gitDiff(t, files{"d/f": text("1\n")}, files{"d/f": text("2\n"), "z": text("\x00" + noise(500))}, "--binary")
	for _, patch := range []string{
		"text\n", good[:len(good)/2], strings.Replace(good, "+2", "+3", 1), strings.Replace(good, "@@ -1", "@@ -x", 1),
		strings.ReplaceAll(good, "/z", "/../z"), strings.ReplaceAll(good, "/z", "/.git/z"), strings.ReplaceAll(good, "/d/f", "/link/f"),
	} {
		tree := files{"d/f": text("1\n"), "link": link("d")}
		options := workspace(t, tree)
		if importAndApply(t, patch, options) == nil {
			t.Errorf("this was accepted:\n%s", patch)
		}
		treetest.Expect(t, treetest.Read(t, options.Workspace), tree)
	}
}
