package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/idle"
	"github.com/agent-container/agent-container/internal/lab"
	"github.com/agent-container/agent-container/internal/runs"
)

// detached starts a run that is stopped at the end of the test, and returns its record.
func detached(w *lab.World, command string, args ...string) *runs.Run {
	w.TB.Helper()
	id := strings.TrimSpace(w.Run(slices.Concat([]string{command, "--detach"}, args)...).OK().Stdout)
	w.TB.Cleanup(func() { w.Run("stop", id) })
	record, err := runs.Open(w.Home + "/.local/share/agent-container/runs/" + id)
	w.Must(err)
	return record
}

func execIn(w *lab.World, run, script string) lab.Result { return w.Sh(script, "--in", run) }

func listedRun(w *lab.World, id string) runs.Listed {
	var listed []runs.Listed
	w.Run("ps", "--json").OK().JSON(&listed)
	return listed[slices.IndexFunc(listed, func(run runs.Listed) bool { return run.ID == id })]
}

// unplannedServer answers each request with its path.
const unplannedServer = `perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(Listen => 5, LocalAddr => "127.0.0.1:8123") or die;
	while ($c = $s->accept) { (split " ", <$c>)[1] =~ /.*/; $p = $&; 1 while <$c> =~ /\S/; print $c "HTTP/1.0 200 OK\r\n\r\n$p"; close $c }'`

func TestLiveRunIsEnteredAndWidened(t *testing.T) {
	lab.OnFences(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		w.Write(".env", "secret\n")
		w.Write("data/input", "")
		site := w.Serve(saying("reached")).URL
		blocked := strings.TrimPrefix(site, "http://")
		flags := []string{"--rw-dir", ".", "--ro-dir", "data", "--hide", ".env", "--network", "allowlist", "--env-var", "GIVEN=some-value", "--deny-host", "denied.example.org"}
		run := detached(w, "run", append(flags, "--name", "dev", "--output", "pretty", "-p",
			`env | sort > env; echo '{"kind":"spent","usd":1.25}'; curl -s `+site+`; `+strings.ReplaceAll(unplannedServer, "\n", " "))...)
		other := detached(w, "exec", append(flags, "--", "sleep", "600")...)
		w.Run("exec", "--name", "dev", "true").Refused("is named dev")
		w.Run("exec", "--name", "a b", "true").Refused("is no name")
		lab.Eventually(t, "ps shows the server", func() bool { return slices.Equal(listedRun(w, run.ID).Listening, []uint16{8123}) })
		w.Run("ps", "--all").OK().Says("dev", "standin", "running, detached", host.Node(), "$1.25", "8123", blocked, w.Project)
		w.Run("complete", "--", "attach", "d").OK().Says("dev")
		w.Run("complete", "--", "exec", "--in", other.ID[:3]).OK().Says(other.ID)
		if w.Engine == "docker" {
			if found := lab.Docker("ps", "-q", "--filter", "label=agent-container.run="+run.ID, "--filter", "label=agent-container.project="+w.Project); len(strings.Fields(found)) != 1 {
				t.Errorf("the containers with the run's labels are %q", found)
			}
		}

		// A second command has the run's environment, directory and policy, and streams and an exit code of its own.
		execIn(w, "dev", `env | sort | diff - env; pwd; cat .env; touch data/new; curl -sf `+site+`; exit 7`).Exits(7).Prints(w.Project + "\n").Says("Read-only")
		w.Stdin = strings.Repeat("\x00\xff\r\n", 1<<19)
		w.Run("exec", "--in", "dev", "cat").OK().Prints(w.Stdin).Quiet()
		w.Stdin = ""
		w.Run("exec", "--in", "dev", "no-such-program").Exits(127)
		w.Run("exec", "--in", "dev", "--network", "host", "true").Refused("takes no --network")
		execIn(w, "dev", `(until [ -e go-on ]; do sleep .05; done; echo later; touch went-on) & echo now`).OK().Prints("now\n")
		w.Write("go-on", "")
		lab.Eventually(t, "what it left in the background goes on", func() bool { return w.Exists("went-on") })
		left := w.Start("exec", "--in", "dev", "--", "sh", "-c", `trap 'touch hung-up; exit' HUP; touch began; while :; do sleep .05; done`)
		lab.Eventually(t, "it begins", func() bool { return w.Exists("began") })
		w.Must(left.Process.Kill())
		left.Result()
		lab.Eventually(t, "a command whose client is killed is hung up on", func() bool { return w.Exists("hung-up") })

		// The agent has the program, and even a record's way to the socket, but cannot widen its run.
		execIn(w, "dev", fmt.Sprintf(`/.agent-container/guest allow dev --allow-host %s || /.agent-container/guest connect-run %s`, blocked, run.Control.Socket)).
			Refused("no such file")
		w.Run("allow", "dev").Refused("say what to allow")
		w.Run("allow", "dev", "--allow-host", "denied.example.org").Refused("deny_hosts")
		ruled := within(w, w.Cwd)
		ruled.Env = slices.Clone(w.Env)
		withSiteFile(ruled, "[enforce]\nallow_hosts = ['a.example.org']")
		ruled.Run("allow", "dev", "--allow-host", blocked).Refused("allow_hosts")
		execIn(w, "dev", "curl -sf "+site).Exits(22)

		port, hostServer := freePort(), onLocalhost(w, saying("from the host"))
		w.Run("allow", "dev", "--allow-host", blocked, "--publish", port+":8123", "--host-port", hostServer+":7001").OK().Says("localhost:" + port)
		w.Run("allow", "dev", "--publish", port+":8123", "--host-port", hostServer+":7001").OK()
		w.Run("allow", "dev", "--publish", hostServer+":8123").Refused("choose another host port")
		if got := get("http://localhost:" + port + "/page"); got != "/page" {
			t.Errorf("the published port gives %q", got)
		}
		execIn(w, "dev", "curl -sf "+site+"; curl -sf localhost:7001").OK().Prints("reachedfrom the host")
		execIn(w, other.ID, "curl -sf "+site).Exits(22)
		if listed := listedRun(w, run.ID); len(listed.BlockedHosts) > 0 || len(listed.Listening) != 1 || fmt.Sprint(listed.Published) != "["+port+":8123]" {
			t.Errorf("ps gives %+v", listed)
		}

		w.Run("stop", "dev").OK().Says("exit 143").Omits("--allow-host")
		w.Run("stop", other.ID).OK().Says("--allow-host " + blocked)
		w.Run("exec", "--in", "dev", "true").Refused("has ended")
		w.Run("ps").OK().Quiet()
		lab.Eventually(t, "no process is left", func() bool { return len(lab.Processes(w.Dir)) == 0 })
		w.ExpectNo(string(run.Control.Socket), "data/new")
	})
}

func TestDetachedTerminalIsTakenOver(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Sh("true").OK()
		first := w.Terminal()
		first.Type("agent-container exec --detach --name shell --env-var 'PS1=inside> ' -- bash --norc && agent-container attach")
		t.Cleanup(func() { w.Run("stop", "shell") })
		first.Await("inside> ")
		first.Type(`kept=4; echo "size $(stty size)"`)
		first.Await("size 50 160")
		first.Close()

		second := w.Terminal()
		second.Resize(100, 30)
		second.Type(`stty -g > ../before; agent-container attach shell; echo "left $?"; stty -g | cmp - ../before && echo re-stored | tr -d -`)
		second.Await("size 50 160")
		second.Type(`sleep .5; echo "$((kept+1)) $(stty size)"`)
		second.Await("5 30 100")

		// A second shell has a terminal of its own, with job control.
		third := w.Terminal()
		third.Type(`agent-container exec --in shell; echo "shell gave $?"`)
		third.Await("@sandbox")
		third.Type(`echo "own $(stty size)"; sleep 600`)
		third.Await("own 50 160")
		third.Press("C-c")
		third.Type("exit 3")
		third.Await("shell gave 3")

		third.Type(`echo $PPID > ../tmux; agent-container attach; echo "then $?"`)
		second.Await("another terminal has attached")
		second.Await("left 0\nrestored")
		third.Await("5 30 100")
		third.Type(`touch waits; until [ -e go ]; do sleep .05; done; seq 800000; touch flooded; echo end-$((1+1))`)
		lab.Eventually(t, "the line is read", func() bool { return w.Exists("waits") })
		tmux, err := strconv.Atoi(strings.TrimSpace(w.Read("../tmux")))
		w.Must(err)
		w.Must(syscall.Kill(tmux, syscall.SIGSTOP))
		t.Cleanup(func() { _ = syscall.Kill(tmux, syscall.SIGCONT) })
		w.Write("go", "")
		lab.Eventually(t, "the command goes on although its terminal is stalled", func() bool { return w.Exists("flooded") })
		w.Must(syscall.Kill(tmux, syscall.SIGCONT))
		third.Await("800000\nend-2")
		third.Press(`C-\`)
		third.Await("then 0")

		second.Type(`clear; agent-container attach; echo "last $?"`)
		second.Await("end-2")
		second.Type("touch .envrc; exit 9")
		second.Await("last 9")
		if screen := second.Screen(); !strings.Contains(screen, "  .envrc") && !strings.Contains(screen, "/.envrc") {
			t.Errorf("the exit report is not on the screen:\n%s", screen)
		}
		w.Run("ps").OK().Quiet()
		w.Run("logs", "shell").OK().Says("size 50 160\n", "\n799999\n800000\n").Omits("\x1b")
	})
}

// The watchers sleep while a run's files are quiet, and must still see what happens after that.
func TestQuietRunIsStillWatched(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.Write("deep/down/file", "")
		w.Repo()
		w.Write(".env", "old")
		run := detached(w, "exec", "--git", "write", "--hide", ".env", "sleep", "600")
		soon := func(what string, done func() bool) {
			start := time.Now()
			if lab.Eventually(t, what, done); time.Since(start) > idle.Longest/2 {
				t.Errorf("only the slow look saw that %s", what)
			}
		}
		time.Sleep(7 * time.Second)
		execIn(w, run.ID, `git branch inside; cd deep/down; git init -q; git config core.fsmonitor "touch ran"`).OK()
		soon("the branch arrives", func() bool { return w.Host("git rev-parse inside").Code == 0 })
		soon("the config is set aside", func() bool { return w.Host("ls deep/down/.git/config.set-aside-*").Code == 0 })
		time.Sleep(7 * time.Second)
		w.Host("git branch outside; echo new > new; mv new .env").OK()
		soon("the user's branch shows", func() bool { return execIn(w, run.ID, "git rev-parse outside").Code == 0 })
		soon("the file is uncovered", func() bool { return strings.Contains(w.Read(run.MessagesPath()), "can read these now") })
		w.Run("logs").OK().Says("can read these now")
	})
}

func TestDetachedRunEnds(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		w.Run("exec", "--detach", "no-such-program").Refused("not found in the sandbox")

		// The checks are made at once, and no process is left.
		marker := "sleep 600." + strconv.Itoa(os.Getpid()) + strconv.Itoa(len(w.Engine))
		run := detached(w, "exec", "--", "sh", "-c", "setsid "+marker+" & "+plant)
		lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
		w.Must(syscall.Kill(run.Owner().PID(), syscall.SIGKILL))
		lab.Eventually(t, "the config is set aside", func() bool { return w.Host("ls .git/config.set-aside-*").Code == 0 })
		lab.Eventually(t, "no process is left", func() bool { return len(lab.Processes(marker))+len(lab.Processes(w.Dir)) == 0 })
		expectPlantFound(w, w.Run("ps").Says("killed"))
		w.ExpectNo(string(run.Control.Socket))

		// A headless run is followed, a long TMPDIR is no obstacle, and a report that nobody saw is kept.
		w.Setenv("TMPDIR=" + w.Outside + "/" + strings.Repeat("long", 25))
		run = detached(w, "run", "--env-var", "TOKEN=a-long-secret", "-p", "echo first $TOKEN; until [ -e go ]; do sleep .05; done; echo x > .envrc; echo last; exit 4")
		following := w.Start("attach")
		execIn(w, run.ID[:4], "touch go; sleep 600").Refused("the run ended before the command did")
		if result := following.Result(); result.Code != 125 { // on a busy machine, the run may have ended first
			result.Exits(4).Prints("first [$TOKEN]\nlast\n").Says(".envrc")
		}

		// A run on a terminal is reached too, and stopped even while it is suspended.
		front := w.Start("exec", "--name", "front", "--", "sh", "-c", "touch up; sleep 600")
		lab.Eventually(t, "it starts", func() bool { return w.Exists("up") })
		execIn(w, "front", "true").OK()
		w.Run("attach", "front").Refused("not started with --detach")
		w.Must(front.Process.Signal(syscall.SIGSTOP))
		w.Run("stop", "front").OK()
		front.Result().Exits(143)
	})
}

func TestStoppedRunsKeepTheirWork(t *testing.T) {
	w := on(t, "apptainer")
	w.StandIn()
	w.Repo()
	detached(w, "exec", "--copy", "--name", "try", "sleep", "600")
	execIn(w, "try", "echo two > tracked").OK()
	w.Expect("tracked", "one\n")
	w.Run("stop", "try").OK().Says("changed 1 file(s)")
	w.Run("apply", "try").OK()
	w.Expect("tracked", "two\n")

	// One launcher runs both tasks.
	tasks := w.Start("batch", "run", "-j", "2", tasksFile(w, task("first", "touch partial ~/first; sleep 600"), task("second", "until [ -e go ]; do touch ~/second; sleep .05; done")))
	lab.Eventually(t, "both run", func() bool { return w.Exists(inHome(w, "first")) && w.Exists(inHome(w, "second")) })
	w.Run("stop", "first").OK()
	execIn(w, "second", "(sleep 1; touch go) &").OK()
	tasks.Result()
	lab.Eventually(t, "the other task is done", func() bool { return states(w) == "failed done" })
	w.Run("batch", "diff").OK().Says("b/partial")
}

func TestContainmentOfLiveRun(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		run := detached(w, "exec", "sleep", "600")
		socket := string(run.Control.Socket)
		// ask sends a request by hand, and prints the reply.
		ask := fmt.Sprintf(`perl -MIO::Socket::UNIX -e '$s = IO::Socket::UNIX->new("%s") or die "$!"; $SIG{PIPE} = "IGNORE"; print $s pack("n/a*", q({"action":"status"})); print <$s>'`, socket)
		w.Host(ask).OK().Says("activity")
		execIn(w, run.ID, ask).Says("No such file").Omits("activity")

		// A sandbox with another TMPDIR can be given the socket, and still gets no answer.
		other := within(w, w.Cwd)
		other.Env = append(slices.Clone(w.Env), "TMPDIR="+w.Outside)
		other.Sh(ask, "--network", "host", "--ro-dir", filepath.Dir(socket)).OK().Omits("activity")

		if os.Getuid() == 0 {
			w.Host(`setpriv --reuid 54321 --regid 54321 --clear-groups sh -c "$1"`, ask).Says("Permission denied").Omits("activity")
		}

		// A project file cannot send a command to records of its own without approval.
		w.Host(`mkdir forged; cp -a "$1" forged/runs; echo 'data_dir = "forged"' > `+projectFile, filepath.Dir(run.Dir)).OK()
		execIn(w, run.ID, "true").Refused("keep homes and results in")
		w.Must(os.Remove(w.Path(projectFile)))

		// Seen from another login node, its launcher is on a host of another name.
		marker := filepath.Join(run.Dir, "../open", run.ID)
		owner, state := string(run.Owner()), w.Read(run.Dir+"/state.json")
		w.Host(`ln -sfn "$1" "$2"`, strings.Replace(owner, " on "+host.Node(), " on login7", 1), marker).OK()
		w.Write(run.Dir+"/state.json", strings.Replace(state, `"node": "`+host.Node(), `"node": "login7`, 1))
		for _, args := range []string{"stop", "allow --publish 8000", "exec --in " + run.ID} {
			w.Run(strings.Fields(args)...).Refused("is on login7", "ssh login7")
		}
		w.Host(`ln -sfn "$1" "$2"`, owner, marker).OK()
		w.Write(run.Dir+"/state.json", state)
	})
}

// conversationOutlivesTerminal starts a real TUI detached, kills the terminal, and goes on in another.
func conversationOutlivesTerminal(w *lab.World, agent realAgent, flags string) {
	model := withAgent(w, agent)
	first := w.Terminal()
	first.Type("agent-container " + agent.name + " --yolo --detach --name talk " + flags)
	w.TB.Cleanup(func() { w.Run("stop", "talk") })
	awaitSlurm(w, "the TUI starts with nobody attached", func() bool { return strings.Contains(w.Run("logs").Stdout, cmp.Or(agent.trust, agent.ready)) })
	first.Type("agent-container attach talk")
	if agent.trust != "" {
		first.Await(agent.trust)
		time.Sleep(time.Second) // TUIs ignore keys that were pressed before the question could be read
		first.Press(agent.accept...)
	}
	say := func(terminal *lab.Terminal, line, answer string) {
		terminal.Paste(line)
		terminal.Await(line)
		time.Sleep(500 * time.Millisecond) // or Enter counts as pasted
		terminal.Press("Enter")
		terminal.Await(answer)
	}
	first.Await(agent.ready)
	say(first, "RUN: echo sum$((40+2))", "sum42")
	first.Close()

	second := w.Terminal()
	second.Resize(90, 30)
	second.Type("agent-container attach")
	second.Await("sum42")
	second.Await(agent.ready)
	say(second, "RUN: echo sum$((50+3))", "sum53")
	lab.Eventually(w.TB, "the model hears the second result", func() bool { return model.Heard("sum53") })
	second.Press(`C-\`)
	second.Await("run talk goes on")
	w.Run("stop", "talk").OK().Says("it was stopped")
}

func TestRealAgentOutlivesItsTerminal(t *testing.T) {
	t.Parallel()
	for _, agent := range realAgents[:2] {
		t.Run(agent.name, func(t *testing.T) {
			lab.OnEngines(t, func(_ *testing.T, w *lab.World) { conversationOutlivesTerminal(w, agent, "") })
		})
	}
}

func TestDetachedJobIsReachedFromLoginNode(t *testing.T) {
	t.Parallel()
	for _, engine := range lab.Engines {
		for _, agent := range realAgents[:2] {
			t.Run(agent.name+" on "+engine, func(t *testing.T) { conversationOutlivesTerminal(onSlurmWith(t, engine), agent, "--slurm") })
		}
		t.Run("commands on "+engine, func(t *testing.T) {
			w := onSlurmWith(t, engine)
			w.Run("exec", "--detach", "--slurm", "--slurm-arg=--partition=none", "true").Refused("partition")
			held := detached(w, "exec", "--slurm", "--slurm-arg=--begin=now+1hour", "true")
			w.Run("ps").OK().Says("queued, detached")
			w.Run("stop", held.ID).OK()

			run := detached(w, "exec", "--slurm", "--env-var", "SLURM_JOB_ID", "--", "sh", "-c", "echo serving; "+unplannedServer)
			following := w.Start("logs", "-f", run.ID)
			awaitSlurm(w, "ps shows the server", func() bool { return len(listedRun(w, run.ID).Listening) == 1 })
			w.Run("ps").OK().Says(run.Reload().Node, "8123")
			w.Stdin = strings.Repeat("\x00\xff\r\n\x03\x04", 1<<16)
			execIn(w, run.ID, "echo $SLURM_JOB_ID; cat; exit 6").Exits(6).Prints(run.Job + "\n" + w.Stdin)
			w.Stdin = ""
			port := freePort()
			w.Run("allow", "--publish", port+":8123").OK().Says("ssh -N -L "+port, "@"+run.Node)
			if got := get("http://localhost:" + port + "/page"); got != "/page" { // the lab's nodes share this host's loopback
				t.Errorf("the published port gives %q", got)
			}
			w.Run("stop").OK().Says("exit 143")
			following.Result().OK().Says("serving", "exit 143")
			lab.Eventually(t, "no process is left", func() bool { return len(lab.Processes(w.Dir)) == 0 })
		})
	}
}
