package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

func TestFailedApplyChangesNothing(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		w.Write("thesis.tex", "intro\n")
		w.Write("raw/data", "1\n")
		w.Repo()
		w.Write("thesis.tex", "intro\nuncommitted\n")
		w.Run("batch", "run", tasksFile(w, task("t", "echo n > raw/NOTES; echo more >> thesis.tex"))).OK()
		w.Host("chmod a-w raw").OK()
		before := w.Tree(".")
		w.Run("batch", "apply", "--dry-run").Refused("raw")
		w.Run("batch", "apply").Refused("raw", "nothing was changed")
		if w.Tree(".") != before {
			t.Error("a failed apply changed the workspace")
		}
		w.Host("chmod u+w raw").OK()
		w.Run("batch", "apply").OK()
		w.Expect("thesis.tex", "intro\nuncommitted\nmore\n")
		w.Expect("raw/NOTES", "n\n")
	})
}

func TestApplyMergesThreeWays(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		const block = "a\nb\nc\nd\ne\nf\ng\nh\n"
		w.StandIn()
		w.Write("blocks", block+block)
		w.Write("near", "1\n2\n3\n4\n5\n6\n7\n8\n9\n")
		w.Repo()
		w.Run("batch", "run", "-j", "2", tasksFile(w, task("left", "sed -i 5s/e/LEFT/ blocks"), task("right", "sed -i 5s/e/RIGHT/ blocks"),
			task("upper", "sed -i 2s/2/two/ near"), task("lower", "sed -i 5s/5/five/ near"))).OK()

		w.Run("batch", "apply").Refused("left", "right", "blocks", "nothing was changed")
		w.Host("git status --short").OK().Prints("")
		for range 2 {
			w.Run("batch", "apply", "left").OK()
			w.Expect("blocks", strings.Replace(block, "e", "LEFT", 1)+block)
		}
		w.Run("batch", "apply", "right").Refused("blocks")
		w.Expect("blocks", strings.Replace(block, "e", "LEFT", 1)+block)

		w.Host("sed -i 8s/8/mine/ near").OK()
		w.Run("batch", "apply", "upper", "lower").OK()
		w.Expect("near", "1\ntwo\n3\n4\nfive\n6\n7\nmine\n9\n")
	})
}

func TestApplyKeepsModesAndLinks(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Host("echo 1 | tee private shared first target; chmod 600 private; chmod 664 shared; ln first second; ln -s target link").OK()
		w.Repo()
		w.Run("batch", "run", tasksFile(w, task("t", "echo 2 | tee -a private shared first link"))).OK()
		w.Run("batch", "apply").OK()
		w.Host("stat -c '%a %s' private shared target; test first -ef second; cat second; readlink link").OK().Prints("600 4\n664 4\n644 4\n1\n2\ntarget\n")
	})
}

func TestIgnoredResultsAreKept(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Write(".gitignore", "results/\nlocal.cfg\n")
		w.Write("local.cfg", "a=1\n")
		w.Repo()
		w.Run("batch", "run", tasksFile(w, task("fit", "mkdir results; echo 0.5 > results/fit.csv; echo b=2 >> local.cfg; echo two >> tracked"))).OK()
		w.Run("batch", "status").OK().Says("results/fit.csv", "local.cfg", "--ignored")
		w.Run("batch", "diff", "--ignored").OK().Says("+0.5", "+b=2")
		w.Run("batch", "apply").OK().Says("--ignored")
		w.ExpectNo("results")
		w.Run("batch", "apply", "--ignored").OK()
		w.Expect("results/fit.csv", "0.5\n")
		w.Expect("local.cfg", "a=1\nb=2\n")
		w.Expect("tracked", "one\ntwo\n")
		w.Run("batch", "status").OK().Omits("--ignored")
	})
}

func TestIgnoredFilesStayOutOfPatches(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		w.Write(".gitignore", "*.log\n")
		w.Write("app/.gitignore", ".env\n")
		w.Write("app/.env", "the secret\n")
		w.Repo()
		w.Write(".git/info/exclude", "*.tmp\n")
		w.Cwd = w.Path("app")
		w.Run("batch", "run", tasksFile(w, task("t", ": > .gitignore; echo noise | tee a.log b.tmp; echo more >> .env; echo 1 > new"))).OK()
		if diff := w.Run("batch", "diff").OK().Says("b/new").Stdout; strings.Contains(diff, "noise") || strings.Contains(diff, "secret") {
			t.Errorf("the patch has ignored files:\n%s", diff)
		}
	})
}

func TestApplyToBranches(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Repo()
		w.Write("draft", "mine\n")
		w.Run("batch", "run", "-j", "2", tasksFile(w, task("one", "echo A > tracked"), task("two", "echo B > tracked; echo b > new"))).OK()
		w.Run("batch", "apply", "--branch").OK().Says("agent/one", "agent/two")
		w.Host("git status --short --branch; cat tracked; git show agent/one:tracked agent/two:tracked; git diff --name-only main agent/two; git fsck").OK().
			Prints("## main\n?? draft\none\nA\nB\nnew\ntracked\n")
	})
}

func TestKilledApplyIsAllOrNothing(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		const files = 400
		w.StandIn()
		w.Host(fmt.Sprintf("mkdir d; for i in $(seq %d); do echo old > d/$i; done", files)).OK()
		w.Repo()
		before := w.Tree("d")
		w.Run("--copy", "-p", "for f in d/*; do echo new > $f; done").OK()
		// The kill comes once the first file has been replaced.
		w.Host(`agent-container apply & until read -r line < d/1 && [ $line = new ]; do :; done 2>/dev/null; kill -9 $! || true`).OK()
		w.Run("ps").OK()
		done := fmt.Sprintf("%7d new\n", files)
		if got := w.Host("cat d/* | sort | uniq -c").OK().Stdout; got != done && w.Tree("d") != before {
			t.Fatalf("the files hold:\n%s", got)
		}
		w.Run("apply").OK()
		w.Host("cat d/* | sort | uniq -c; git status --short | grep -v '^ M d/' || true").OK().Prints(done)
	})
}
