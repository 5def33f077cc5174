package undo

import (
	"context"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/merge/treetest"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/scan"
	"github.com/agent-container/agent-container/internal/spec"
	"github.com/agent-container/agent-container/internal/work"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

var ok = treetest.Check

// world is a project, and runs on it whose agent is a script on the host.
type world struct {
	t     treetest.T
	dir   string
	store runs.Store
	git   hostgit.Git
	// roots are the project itself unless they are set. Its .git is read-only unless gitWrite is.
	roots    []scan.Root
	gitWrite bool
	hidden   plan.Hidden
	setAside []string
	// note and report are what the last run said at its start and end.
	note, report string
}

func newWorld(t treetest.T, script string) *world {
	w := &world{t: t, dir: treetest.Dir(t) + "/project", store: runs.In(treetest.Dir(t)), git: hostgit.Git{Programs: treetest.Programs()}}
	ok(t, os.Mkdir(w.dir, 0o755))
	w.sh(script)
	return w
}

// commit is for a setup script. The pause lets git's index vouch for the files.
const commit = "; git init -q; sleep .02; git add -A; git commit -qm first --allow-empty; "

func (w *world) sh(script string) string {
	w.t.Helper()
	return treetest.Shell(w.t, w.dir, script)
}

// begin returns the run, and a function that ends it.
func (w *world) begin() (*runs.Run, func()) {
	ctx, roots, mounted := context.Background(), w.roots, map[string]bool{w.dir: true, w.dir + "/.git": w.gitWrite}
	if roots == nil {
		roots = []scan.Root{{Path: w.dir, Skip: changes.PathSet{".git": !w.gitWrite}}}
	}
	run, err := w.store.Create(spec.Spec{}, runs.State{Status: runs.Running, Workspace: jsonfile.Path(w.dir), Cwd: jsonfile.Path(w.dir)})
	ok(w.t, err)
	walk, err := scan.Begin(ctx, roots)
	ok(w.t, err)
	walk.Wait()
	note, stop := Begin(ctx, Project{Run: run, Dirs: walk.Dirs, Git: w.git, Hidden: w.hidden, Mounted: mounted})
	w.note = note
	return run, func() {
		defer walk.Close()
		stop()
		walk.Finish(ctx)
		w.report = End(Ending{Run: run, Dirs: walk.Dirs, Git: w.git, SetAside: w.setAside})
		_ = run.End(runs.Exited, nil) // a test may have filled the disk
		run.Close()
	}
}

func (w *world) run(script string) *runs.Run {
	w.t.Helper()
	run, end := w.begin()
	w.sh(script)
	end()
	return run
}

// tryUndo undoes a run, or with nil the one that Latest picks, and returns all that was printed.
func (w *world) tryUndo(run *runs.Run, dryRun bool, names ...string) (string, error) {
	var only []string
	for _, name := range names {
		only = append(only, filepath.Join(w.dir, name))
	}
	if run == nil {
		all, _ := w.store.List()
		var err error
		if run, err = Latest(all, runs.Project{w.dir}, only); err != nil {
			return "", err
		}
	}
	var out strings.Builder
	applier := work.Applier{DryRun: dryRun, Store: w.store, Host: host.Facts{Executable: "/bin/true"}, Programs: w.git.Programs, Console: console.Console{Out: &out, Err: &out}}
	err := Restorer{Applier: applier, Cwd: w.dir}.Undo(context.Background(), run, only)
	return out.String(), err
}

func (w *world) undo(run *runs.Run, names ...string) string {
	w.t.Helper()
	said, err := w.tryUndo(run, false, names...)
	ok(w.t, err)
	return said
}

func (w *world) diff(run *runs.Run, options work.DiffOptions) (out, said string) {
	var stdout, stderr strings.Builder
	ok(w.t, Viewer{DiffOptions: options, Git: w.git, Console: console.Console{Out: &stdout, Err: &stderr}}.Diff(context.Background(), run))
	return stdout.String(), stderr.String()
}

// tree has the directories too.
func (w *world) tree() treetest.Tree {
	tree := treetest.Read(w.t, w.dir)
	ok(w.t, filepath.Walk(w.dir, func(name string, info fs.FileInfo, err error) error {
		if name == w.dir+"/.git" {
			return fs.SkipDir
		}
		if err == nil && info.IsDir() {
			tree[paths.Rel(name, w.dir)] = treetest.WithMode(info.Mode(), "")
		}
		return err
	}))
	return tree
}

func (w *world) expect(want treetest.Tree) {
	w.t.Helper()
	treetest.Expect(w.t, w.tree(), want)
}

// roundTrip checks that undo gives back the very tree.
func (w *world) roundTrip(script string) {
	w.t.Helper()
	before := w.tree()
	said := w.undo(w.run(script))
	w.expect(before)
	says(w.t, said, "undid run", "!cannot", "!left alone")
}

// stored is all that the project's packs hold.
func (w *world) stored() string {
	return treetest.Shell(w.t, Dir(w.store), "find . -name 'pack-*' -exec cat {} +")
}

// settle waits until no stamp is racy.
func settle() { time.Sleep(70 * time.Millisecond) }

// says checks that text has each part, or lacks it if it starts with "!".
func says(t treetest.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if wanted, lacks := strings.CutPrefix(part, "!"); strings.Contains(text, wanted) == lacks {
			t.Fatalf("want %q in:\n%.3000s", part, text)
		}
	}
}

func withLimits(t *testing.T, change func()) {
	usual := limits
	t.Cleanup(func() { limits = usual })
	change()
}
