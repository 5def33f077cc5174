package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/agent-container/agent-container/internal/batch"
	"github.com/agent-container/agent-container/internal/lab"
)

// pause is a script that tells the test that it has got this far, and waits to be told to go on.
const pause = "touch ~/paused; until test -e ~/go; do sleep 0.1; done"

func awaitPause(w *lab.World) {
	w.TB.Helper()
	lab.Eventually(w.TB, "the agent pauses", func() bool { return w.Exists(w.AgentHome("standin") + "/paused") })
	w.Host(`rm "$1/paused"`, w.AgentHome("standin")).OK()
}

func goOn(w *lab.World) { w.Write(w.AgentHome("standin")+"/go", "") }

// copyOf returns where the host has the only live copy, which holds a file of the given name.
func copyOf(w *lab.World, name string) string {
	return strings.TrimSpace(w.Host(`dirname "$(find "$TMPDIR" ~/.local -path "*/work-*/$1" 2>/dev/null)"`, name).OK().Stdout)
}

func TestWorkIsKeptHoweverATaskEnds(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		w.Write(".gitignore", "*.csv\n")
		w.Repo()
		for _, ending := range []struct {
			name, reason string
			signal       syscall.Signal
		}{{"term", "terminated", syscall.SIGTERM}, {"hup", "hangup", syscall.SIGHUP}, {"kill", "killed", syscall.SIGKILL}, {"cancel", "cancelled", 0}} {
			run := w.Start("batch", "run", tasksFile(w, task("t", "echo half | tee "+ending.name+" "+ending.name+".csv; "+pause)))
			awaitPause(w)
			if ending.signal == 0 {
				w.Run("batch", "cancel").OK()
			} else {
				w.Must(run.Process.Signal(ending.signal))
			}
			run.Result()
			if result := results(w)[0]; result.State != batch.Killed || !strings.Contains(result.Error, ending.reason) {
				t.Errorf("after %s, the result is %+v", ending.name, result)
			}
			w.Run("batch", "apply", "--ignored", "t").OK()
			w.Expect(ending.name, "half\n")
			w.Expect(ending.name+".csv", "half\n")
		}
	})
}

func TestLostCopyLeavesItsCheckpoint(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		w.Setenv("TMPDIR=" + w.Outside)
		w.Repo()
		run := w.Start("batch", "run", tasksFile(w, task("t", "echo early > early; "+pause)))
		awaitPause(w)
		lab.Eventually(t, "a checkpoint is saved", func() bool { return strings.Contains(w.Run("batch", "diff").Stdout, "+early") })
		// A lost node takes its scratch with it.
		w.Must(run.Process.Signal(syscall.SIGSTOP))
		w.Host(`rm -rf "$1"`, copyOf(w, "early")).OK()
		w.Must(run.Process.Kill())
		run.Result()
		expectStates(w, "killed")
		w.Run("batch", "apply", "t").OK()
		w.Host("git status --short; cat early").OK().Prints("?? early\nearly\n")
	})
}

func TestInterruptedResumeKeepsEarlierWork(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Repo()
		w.Run("batch", "run", tasksFile(w, task("t", "if test -e ~/ran; then "+pause+"; fi; touch ~/ran; echo half > partial; sleep 600", "timeout = '6s'"))).Exits(1)
		resume := w.Start("batch", "resume")
		awaitPause(w)
		w.Must(resume.Process.Signal(syscall.SIGINT))
		resume.Result()
		w.Run("batch", "apply", "t").OK()
		w.Expect("partial", "half\n")
	})
}

func TestWorkOutlivesPurgesAndOddModes(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Setenv("TMPDIR=" + w.Outside)
		w.Host("echo 1 | tee old unwanted; touch -d '3 years ago' old unwanted").OK()
		w.Repo()
		w.Setenv("AGENT_CONTAINER_CACHE_DIR=" + w.Home + "/cache")
		run := w.Start("batch", "run", tasksFile(w, task("t", "rm unwanted; mkdir shut; echo 1 | tee locked shut/in; chmod 000 locked shut; "+pause)))
		awaitPause(w)
		w.Host(`find "$1" -type f -mtime +30 -delete 2>/dev/null || true; mv ~/cache ~/purged`, copyOf(w, "locked")).OK()
		goOn(w)
		run.Result().OK()
		w.Run("batch", "apply").OK()
		w.Host("ls; stat -c %a locked; chmod 600 locked; cat old locked shut/in").OK().Prints("locked\nold\nshut\ntracked\n0\n1\n1\n1\n")
	})
}
