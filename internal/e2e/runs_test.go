package e2e

import (
	"encoding/pem"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/lab"
	"github.com/agent-container/agent-container/internal/runs"
)

func storedRuns(w *lab.World, flags ...string) (states []runs.State) {
	w.TB.Helper()
	w.Run(append([]string{"ps", "--json"}, flags...)...).OK().JSON(&states)
	return states
}

func runsDir(w *lab.World) string { return w.Home + "/.local/share/agent-container/runs" }

func TestRunsAreListedWithTheirOutput(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		w.Run("logs").Refused("no run of this project")
		w.Run("-p", "echo first; echo complaint >&2; exit 3").Exits(3)
		w.Run("exec", "no-such-program").Exits(127)
		live := w.Start("-p", "echo early; touch started; until [ -e go ]; do sleep .05; done; echo late")
		lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
		w.Sh("echo private").OK()

		listed := storedRuns(w)
		var outcomes []string
		for _, state := range listed {
			outcomes = append(outcomes, state.Outcome())
		}
		if !slices.Equal(outcomes, []string{"exit 0", "running", "failed", "exit 3"}) {
			t.Fatalf("the runs are %+v", listed)
		}
		w.Run("ps").OK().Says(listed[3].ID, "standin", "exit 3", "echo first;")
		w.Run("logs", listed[3].ID[:6]).OK().Says("first\n", "complaint\n", "exit 3")
		w.Run("logs", listed[2].ID).OK().Says("not found in the sandbox")
		w.Run("logs", listed[0].ID).OK().Prints("").Says("only a headless run's output is kept")
		w.Run("logs", "zz").Refused(`no run "zz"`)

		// With no name it is the only live run, though that is not the latest.
		w.Run("logs").OK().Prints("early\n")
		follower := w.Start("logs", "-f", listed[1].ID)
		w.Run("clean", "--runs").OK().Says("in use")
		w.Write("go", "")
		follower.Result().OK().Prints("early\nlate\n").Says("exit 0")
		live.Result().OK()

		w.Cwd = w.Outside
		if own, all := storedRuns(w), storedRuns(w, "--all"); len(own) != 0 || len(all) != 1 {
			t.Errorf("another project has %+v, and all have %+v", own, all)
		}
		w.Run("ps", "--all").OK().Says(w.Project)
	})
}

func TestStoredRunHoldsNoSecret(t *testing.T) {
	w := on(t, "apptainer")
	w.StandIn()
	w.Repo()
	w.Host("git remote add origin https://me:made-up-remote@example.org/r").OK()
	w.Write(w.Outside+"/env", "FILED=made-up-filed\n")
	w.Setenv("NAMED=made-up-named", "STANDIN_KEY=made-up-key", "STANDIN_URL=http://127.0.0.1:9")
	run := w.Start("--git", "write", "--keys", "inside", "--env-var", "NAMED", "--env-var", "GIVEN=made-up-given", "--env-file", w.Outside+"/env",
		"-p", "echo $NAMED $GIVEN $FILED $STANDIN_KEY; touch started; until [ -e go ]; do sleep .05; done")
	lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
	const search = `ls "$1"/*/spec.json >/dev/null; ! grep -ra made-up "$1"`
	w.Host(`ls "$1"/*/recovery; `+search, runsDir(w)).OK()
	w.Write("go", "")
	run.Result().OK().Prints("made-up-named made-up-given made-up-filed made-up-key\n")
	w.Host(search, runsDir(w)).OK()
	w.Run("logs").OK().Prints("[$NAMED] [$GIVEN] [$FILED] [$STANDIN_KEY]\n")
}

func TestDamagedRecordHarmsNoOther(t *testing.T) {
	w := on(t, "apptainer")
	w.StandIn()
	for i := range 4 {
		w.Run("-p", fmt.Sprint("echo run ", i)).OK()
	}
	listed := storedRuns(w)
	w.Write(runsDir(w)+"/"+listed[0].ID+"/state.json", `{"format": 1, "id": `)
	w.Write(runsDir(w)+"/"+listed[1].ID+"/state.json", `{"format": 99}`)
	w.Must(os.Remove(runsDir(w) + "/" + listed[2].ID + "/state.json"))
	w.Run("ps").OK().Says(listed[0].ID+" is damaged", "later agent-container", listed[2].ID+" is damaged", "echo run 0")
	w.Run("logs").OK().Prints("run 0\n")
	w.Sh("true").OK().Quiet()
	w.Run("clean", "--runs").OK()
	w.Run("ps").OK().Quiet()
}

// plant leaves a file that is reported and a git config that is set aside. It goes on writing the config until it is killed.
const plant = `echo x > .envrc; git init -q; while :; do git config core.fsmonitor "touch ran; false"; touch started; sleep .01; done`

func expectPlantFound(w *lab.World, report lab.Result) {
	w.TB.Helper()
	report.OK().Says("\n  "+w.Path(".envrc"), "config.set-aside-")
	w.Host("git status >/dev/null; rm .envrc started; ! test -e ran; rm -rf .git").OK()
	w.Sh("true").OK().Quiet()
}

// watchdogOf finds the process that would make a launcher's exit checks.
func watchdogOf(launcher int) int {
	watchdogs := lab.Processes("finish-run")
	children := descendants(launcher)
	return children[slices.IndexFunc(children, func(pid int) bool { return watchdogs[pid] != "" })]
}

func TestExitChecksSurviveKill(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		start := func() *lab.Process {
			run := w.Start("exec", "--", "sh", "-c", plant)
			lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
			return run
		}
		// At once, with no further command.
		run := start()
		w.Must(run.Process.Kill())
		run.Result()
		lab.Eventually(t, "the config is set aside", func() bool { return w.Host("ls .git/config.set-aside-*").Code == 0 })
		expectPlantFound(w, w.Run("logs").Says("killed"))

		// Nothing survives, so the next command does it.
		for _, next := range [][]string{{"logs"}, {"exec", "true"}, {"ps"}} {
			run = start()
			w.Must(syscall.Kill(watchdogOf(run.Process.Pid), syscall.SIGKILL))
			w.Must(run.Process.Kill())
			run.Result()
			expectPlantFound(w, w.Run(next...))
		}
	})
}

func TestExitReportSurvivesClosedTerminal(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Write("plant", plant)
		terminal := w.Terminal()
		terminal.Type("agent-container exec sh plant")
		lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
		terminal.Close()
		lab.Eventually(t, "the run ends", func() bool { return len(lab.Processes("finish-run "+w.Dir)) == 0 })
		expectPlantFound(w, w.Sh("true").Says("left this report"))
		w.Run("logs", storedRuns(w)[2].ID).OK().Says(".envrc")
	})
}

func TestUnwritableOutputIsAnError(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		w.StandIn()
		w.Host("agent-container -p 'echo answer' >/dev/full").Refused("output is incomplete", "no space left")
		w.Run("logs").OK().Prints("answer\n")
		w.Host("agent-container --output json -p true >/dev/full").Refused("output is incomplete")
		w.Host("agent-container exec yes >/dev/full").Refused("output is incomplete")
	})
}

func TestSignalEndsRunThatNobodyReads(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Sh("true").OK()
		for script, want := range map[string]struct {
			signal syscall.Signal
			code   int
		}{
			"echo x > .envrc; head -c 100000 /dev/zero; touch started; yes": {syscall.SIGTERM, 143},
			"head -c 100000 /dev/zero; touch started; exec yes":             {syscall.SIGINT, 130},
			"trap '' TERM; head -c 100000 /dev/zero; touch started":         {syscall.SIGTERM, 0},
		} {
			unread, pipe, err := os.Pipe()
			w.Must(err)
			run := w.Command(lab.Binary, "exec", "--", "sh", "-c", script)
			run.Stdout, run.Stderr = pipe, pipe
			w.Must(run.Start())
			lab.Eventually(t, "the pipe is full", func() bool { return w.Exists("started") })
			w.Must(run.Process.Signal(want.signal))
			lab.Eventually(t, "the launcher ends", func() bool { return !alive(run.Process.Pid) })
			run.Result().Exits(want.code)
			w.Must(errors.Join(unread.Close(), pipe.Close(), os.Remove(w.Path("started"))))
			if strings.Contains(script, ".envrc") {
				w.Run("ps").OK().Says("left this report", ".envrc")
			}
		}
	})
}

func TestSlowReaderGetsAllOutput(t *testing.T) {
	w := on(t, "apptainer")
	w.Host("agent-container exec -- sh -c 'head -c 200000 /dev/zero; kill -INT $$' | { sleep 3; wc -c; }").OK().Prints("200000\n")
}

func TestOrdinaryRunIsPlannedOnce(t *testing.T) {
	w := on(t, "apptainer")
	w.StandIn()
	w.Run("-p", "true").OK()
	// Planning reads the guidelines, and nothing else does.
	guidelines := w.Home + "/.config/agent-container/guidelines.txt"
	w.Write(guidelines, "Be brief.")
	watcher, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	w.Must(err)
	defer unix.Close(watcher)
	_, err = unix.InotifyAddWatch(watcher, guidelines, unix.IN_OPEN|unix.IN_CLOSE_NOWRITE) // both, since equal events are merged
	w.Must(err)
	w.Run("-p", "true").OK()
	if size, err := unix.Read(watcher, make([]byte, 4096)); size != 2*unix.SizeofInotifyEvent {
		t.Errorf("the run was planned %d times (%v)", size/2/unix.SizeofInotifyEvent, err)
	}
}

func TestBrokerTrustsBundleThatGoWouldNotFind(t *testing.T) {
	w := on(t, "apptainer")
	w.StandIn()
	api := httptest.NewTLSServer(saying("trusted"))
	t.Cleanup(api.Close)
	w.Write(w.Outside+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})))
	w.Setenv("SSL_CERT_FILE=", "STANDIN_KEY=made-up", "STANDIN_URL="+api.URL)
	const call = `curl -s -H "Authorization: $STANDIN_KEY" $STANDIN_URL`
	w.Sh(call).OK().Says("unknown authority")
	w.Setenv("REQUESTS_CA_BUNDLE=" + w.Outside + "/ca.pem")
	w.Sh(call).OK().Prints("trusted")
}

func TestFullQuotaCostsOnlyTheRecordAsRoot(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		mountOn(w, w.Outside, "-t tmpfs -o size=1M small")
		w.Setenv("AGENT_CONTAINER_DATA_DIR=" + w.Outside + "/data")
		w.Sh("true").OK()
		w.Host(`cat /dev/zero > "$1/filler"`, w.Outside).Exits(1)
		w.Sh("echo x > .envrc; echo ran").OK().Prints("ran\n").Says("not stored", "--data-dir", ".envrc")
		w.Run("ps").OK().Quiet()
	})
}
