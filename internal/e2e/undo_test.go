package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

const (
	wreck    = "git clean -fdxq; rm -rf src; echo x >notes"
	exitLine = "files that git cannot give back were deleted or overwritten; `agent-container undo "
)

// withUnsavedWork has each kind of file that git cannot give back, and returns how the project looks.
func withUnsavedWork(w *lab.World) (files string) {
	w.Write(".gitignore", ".env\n")
	w.Write("src/clean.sh", "#!/bin/sh\n")
	w.Write("src/edited", "committed\n")
	w.Repo()
	w.Host("echo uncommitted >>src/edited; echo mine >notes; mkdir -m 700 drafts empty; echo draft >drafts/one; ln -s notes link; (umask 077; echo KEY=1 >.env)").OK()
	return filesIn(w)
}

func filesIn(w *lab.World) string {
	return w.Host(`cd "$1"; find . -name .git -prune -o -printf '%p %M %l\n' -type f -exec md5sum {} + | sort`, w.Project).OK().Stdout
}

func expectFiles(w *lab.World, want string) {
	w.TB.Helper()
	if got := filesIn(w); got != want {
		w.TB.Errorf("the project has\n%s\nwant\n%s", got, want)
	}
}

func TestUndoGivesBackWhatGitCannot(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		before := withUnsavedWork(w)
		w.Sh("true").OK()
		if said := w.Sh(wreck).OK().Says(exitLine, ".env").Stderr; strings.Count(said, "\n") != 1 {
			t.Errorf("want one line, got %q", said)
		}
		wrecked := filesIn(w)
		w.Run("diff").OK().Says("-uncommitted\n", "-mine\n+x\n", "--ignored").Omits("KEY=1")
		w.Run("diff", "--stat").OK().Says("src/clean.sh", "5 files changed", "ignored: .env")
		w.Run("apply").Refused("worked in place", "undo")
		w.Sh("ls").OK().Quiet()
		w.Run("diff").OK().Prints("").Says("has changed no file", "the latest run that changed anything")
		w.Run("undo", "abcdef12").Refused("there is no run")
		w.Run("undo", "--dry-run").OK().Says("restore .env\n", "restore empty/\n")
		expectFiles(w, wrecked)
		w.Run("undo").OK().Says("restore src/edited\n", "takes that back")
		expectFiles(w, before)
		w.Run("undo").OK().Says("remove  .env\n")
		expectFiles(w, wrecked)

		run := storedRuns(w)[3].ID
		w.Write("notes", "written afterwards")
		w.Run("undo", run, "src").OK().Omits(".env")
		w.Run("undo", run, "nothing").Refused("did not change")
		w.Run("undo", run).OK().Says("left alone:\n  notes\n")
		w.Expect("notes", "written afterwards")
		w.Write("notes", "mine\n")
		expectFiles(w, before)

		w.Run("clean").OK().Says("(of "+w.Project+")", "--undo removes it")
		w.Run("clean", "--undo").OK().Omits("--undo removes it")
		w.Run("undo", run).Refused("removed by `clean`")
	})
}

func TestUndoAfterTheLauncherIsKilled(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		before := withUnsavedWork(w)
		run := w.Start("exec", "--", "sh", "-c", wreck+"; touch started; sleep 600")
		lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
		w.Run("diff").OK().Says("so far", "-mine\n+x\n", "-uncommitted\n", "b/started")
		w.Run("undo").Refused("still under way")
		w.Run("clean", "--undo").OK().Says("in use")
		w.Must(run.Process.Kill())
		run.Result()
		w.Run("ps").OK().Says(exitLine)
		w.Write("afterwards", "mine")
		w.Run("undo").OK()
		w.Host("rm afterwards").OK()
		expectFiles(w, before)
	})
}

func TestUndoWithoutGitAndFromASubdirectory(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		before := withUnsavedWork(w)
		w.Cwd = w.Path("src")
		w.Sh("rm clean.sh; echo x >edited").OK().Says(exitLine, "puts back edited\n")
		w.Run("undo", "edited").OK().Prints("restore edited\n")
		w.Run("undo").OK().Prints("restore clean.sh\n")
		expectFiles(w, before)

		w.Cwd = w.Project
		w.Host("rm -rf .git").OK()
		w.Write(w.Outside+"/data", "measured")
		w.Write("secret", "hidden-content")
		w.Sh("rm -rf src drafts .env "+w.Outside+"/data; echo x >notes", "--rw-dir", ".", "--rw-dir", w.Outside, "--hide", "secret").OK().Says(exitLine)
		w.Host(`grep -rlq KEY=1 "$1" && ! grep -r hidden-content "$1" && rm secret`, runsDir(w)).OK()
		w.Cwd = w.Path("empty")
		w.Run("undo").OK().Says("restore ../notes\n")
		expectFiles(w, before)
		w.Expect(w.Outside+"/data", "measured")
	})
}

func TestUndoAfterTheAgentCommits(t *testing.T) {
	w := on(t, "apptainer")
	before := withUnsavedWork(w)
	w.Sh(wreck+"; git add -A; git commit -qm gone", "--git", "write").OK().Says(exitLine)
	w.Run("undo").OK()
	expectFiles(w, before)
	w.Host("git log --format=%s").OK().Prints("gone\nfirst\n")
}

func TestUndoOnSlurm(t *testing.T) {
	w := onSlurm(t)
	before := withUnsavedWork(w)
	w.Sh(wreck, "--slurm").OK().Says(exitLine)
	w.Run("undo").OK()
	expectFiles(w, before)
}

func TestUndoCanBeOffAndIsNotForCopies(t *testing.T) {
	w := on(t, "apptainer")
	withUnsavedWork(w)
	w.Sh("echo x >notes", "--no-undo").OK().Quiet()
	w.Host(`! grep -r KEY=1 "$1"`, runsDir(w)).OK()
	w.Run("undo").Refused("not recorded", "--no-undo")
	w.Run("diff").Refused("not recorded")
	w.Sh("rm notes", "--copy").OK()
	w.Run("undo").Refused("worked on a copy")
	w.Write(projectFile, "undo = false\n")
	w.Sh("rm notes").Refused("undo = false")
}

func TestNoSandboxSeesWhatUndoKeeps(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.Setenv("AGENT_CONTAINER_DATA_DIR=" + w.Path("state"))
		w.Write("notes", "earlier-content")
		w.Sh("echo x >notes").OK().Says(exitLine)
		w.Host("grep -rq earlier-content state").OK()
		w.Sh("grep -r earlier-content .").Exits(1).Quiet()
		w.Sh("true", "--ro-dir", "state/runs/undo").Refused("own directories")
	})
}

func TestFullQuotaCostsOnlyTheUndoAsRoot(t *testing.T) {
	w := on(t, "apptainer")
	mountOn(w, w.Outside, "-t tmpfs -o size=2M,nr_inodes=200 small")
	w.Setenv("AGENT_CONTAINER_DATA_DIR=" + w.Outside + "/data")
	w.Sh("true").OK()
	w.Host("head -c 3000000 /dev/urandom >large; echo mine >notes").OK()
	w.Sh("rm notes; echo ran; echo x >~/kept").OK().Prints("ran\n").Says("undo does not cover large")
	w.Host(`cat /dev/zero >"$1/filler"`, w.Outside).Exits(1)
	w.Run("undo").Refused("nothing was changed", "--data-dir")
	w.ExpectNo("notes")
	w.Host(`rm large "$1/filler"`, w.Outside).OK()
	w.Run("undo").OK()
	w.Expect("notes", "mine\n")

	// With each inode that is freed, the run gets one step further.
	for spare := 8; spare < 17; spare++ {
		w.Run("clean", "--runs").OK()
		w.Host(`cd "$1"; for i in $(seq 200); do touch filler$i 2>&- || break; done; ls | grep filler | head -n $2 | xargs -r rm`, w.Outside, fmt.Sprint(spare)).OK()
		w.Write("notes", "mine")
		said := w.Sh("rm notes; echo ran").OK().Prints("ran\n").Omits("exit checks", "could not be stored").Stderr
		if w.Host(`rm "$1"/filler*`, w.Outside).OK(); strings.Contains(said, "puts back notes") {
			w.Run("undo", storedRuns(w)[0].ID).OK()
			w.Expect("notes", "mine")
		} else if !strings.Contains(said, "--data-dir") {
			t.Errorf("with %d inodes it said %q", spare, said)
		}
	}
}

func TestUndoLeavesAsideWhatWasSetAside(t *testing.T) {
	w := on(t, "apptainer")
	w.Write(".venv/pyvenv.cfg", "")
	w.Write(".venv/bin/python", "#!/bin/sh\n")
	w.Write("notes", "mine")
	w.Sh(`rm notes; cp .venv/bin/python .venv/bin/git; git init -q --bare src; git -C src config core.fsmonitor 'touch ran'`).OK().Says("set aside", exitLine)
	for range 3 { // back, forth and back
		w.Run("undo").OK().Omits("set-aside")
		w.Host(`test -e .venv/bin/git.set-aside-* && ! test -e .venv/bin/git && grep -q fsmonitor src/config.set-aside-* && ! grep -s fsmonitor src/config`).OK()
	}
	w.Expect("notes", "mine")
}

func TestUndoOfRunsAtOnce(t *testing.T) {
	w := on(t, "apptainer")
	for i := range 4 {
		w.Write(fmt.Sprint("notes", i), fmt.Sprint("mine", i))
	}
	before := withUnsavedWork(w)
	w.Host("git rm -q --cached notes?").OK()
	var started []*lab.Process
	for i := range 4 {
		started = append(started, w.Start("exec", "--", "sh", "-c", fmt.Sprint("rm notes", i)))
	}
	for _, run := range started {
		run.Result().OK().Says(exitLine).Omits("cannot be undone", "not cover")
	}
	for _, run := range storedRuns(w) {
		w.Run("undo", run.ID).OK()
	}
	expectFiles(w, before)
}
