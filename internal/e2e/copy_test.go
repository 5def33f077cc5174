package e2e

import (
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

func TestCopyOfAFolderWithoutGit(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Write("notes", "1\n2\n3\n4\n5\n")
		w.Write("old", "x\n")
		before := w.Tree(".")
		w.Sh("sed -i 1s/1/one/ notes; rm old; echo y > new; exit 3", "--copy").Exits(3).Says("changed 3 file(s)", "agent-container apply")
		if w.Tree(".") != before {
			t.Error("the run changed the workspace")
		}
		w.Run("diff").OK().Says("-1\n+one\n", "deleted file", "+y\n")
		w.Run("diff", "--stat").OK().Says("notes", "3 files changed").Omits("+one")
		w.Run("ps").OK().Says("not applied")
		w.Run("clean", "--runs").OK()
		w.Run("apply", "--branch").Refused("no git repository")
		w.Host("sed -i 5s/5/five/ notes").OK()
		w.Run("apply").OK()
		w.Host("cat notes new; ls -A").OK().Prints("one\n2\n3\n4\nfive\ny\nnew\nnotes\n")
		w.Run("ps").OK().Omits("not applied")
	})
}

func TestTaskWritesAmongManyIgnoredFiles(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		w.Write(".gitignore", "env/\n")
		w.Repo()
		w.Host("mkdir -p env/lib env/old; echo 1 | tee env/old/a env/lib/{1..1500}; ln -s project ../linked").OK()
		w.Cwd = w.Home + "/linked"
		before := w.Tree(".")
		w.Run("batch", "run", "-j", "2", tasksFile(w,
			task("edit", "echo 2 >> env/lib/1; rm -r env/lib/2 env/old; mv env/lib/3 env/three; echo n > env/new", "check = 'grep 2 env/lib/1 && test ! -e env/old && touch env/built'"),
			task("look", "test $(cat env/lib/* | wc -l) = 1500"))).OK()
		if w.Tree(".") != before {
			t.Error("a task changed the workspace")
		}
		w.Run("batch", "apply", "--ignored").OK()
		w.Host("ls env; cat env/lib/1; ls env/lib | wc -l").OK().Prints("lib\nnew\nthree\n1\n2\n1498\n")
		w.Host(`find "$TMPDIR" ~/.local -name "work-$(agent-container ps --json | grep -m1 '"id"' | cut -d'"' -f4)" 2>/dev/null || true`).OK().Prints("")
	})
}

func TestAwkwardProjectsAreCopied(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Write(".gitignore", "build/\nprivate/\n")
		w.Repo()
		w.Host(`echo 1 > $'caf\xe9'; mkdir -m 000 private; truncate -s 500M sparse; mkfifo pipe; mkdir build`).OK()
		build := w.Command("sh", "-c", "until test -e ../stop; do mkdir -p build/a/b; touch build/a/b/1 build/a/2 tmp.o; rm -rf build/a tmp.o; done")
		w.Must(build.Start())
		const edit = `test $(du -k sparse | cut -f1) -lt 1000 && test $(stat -c %s sparse) = 524288000 && echo 2 | tee -a caf*`
		w.Run("batch", "run", "-j", "2", tasksFile(w, task("a", edit), task("b", "true"), task("c", "true"))).OK()
		w.Write("../stop", "")
		build.Result()
		w.Run("batch", "apply").OK()
		w.Expect("caf\xe9", "1\n2\n")
		w.Host("test $(du -sm ~/.local | cut -f1) -lt 20").OK()
	})
}

func TestBatchIsPinnedAtSubmission(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Repo()
		w.Write("draft", "then\n")
		run := w.Start("batch", "run", "--rw-dir", ".", "--rw-dir", w.Outside,
			tasksFile(w, task("first", pause), task("waiting", "seen=$(cat tracked draft; git log --format=%s; git status --short); echo \"$seen\" > seen")))
		awaitPause(w)
		w.Host("git switch -qc other; echo now | tee tracked draft; git commit -qam second").OK()
		goOn(w)
		run.Result().OK().Says(w.Outside, "read-only")
		w.Run("batch", "diff", "waiting").OK().Says("+one\n+then\n+first\n+?? ").Omits("now", "second", " M ")
	})
}
