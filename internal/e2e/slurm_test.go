package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/batch"
	"github.com/agent-container/agent-container/internal/lab"
)

// slurmAsSitesRunIt is part of TestSlurm. Its cases mostly wait for Slurm, so they overlap, whatever -test.parallel says.
func slurmAsSitesRunIt(t *testing.T) {
	var group sync.WaitGroup
	defer group.Wait()
	start := func(name string, engines []string, test func(*lab.World)) {
		for _, engine := range engines {
			group.Go(func() {
				t.Run(name+" on "+engine, func(t *testing.T) {
					w := onSlurmWith(t, engine)
					w.StandIn()
					t.Cleanup(func() { w.Run("batch", "cancel") })
					test(w)
				})
			})
		}
	}
	start("time limit", lab.Engines, timeLimitLeavesWork)
	start("requeue and preemption", lab.Engines, requeuedTaskHasOneResult)
	start("cancel and memory", lab.Engines, endedTasksKeepWork)
	start("few jobs", lab.Engines, thirtyTasksInFiveJobs)
	start("pinned", lab.Engines, waitingTasksArePinned)
	start("copy", lab.Engines, copyOnSlurm)
	start("killed submission", lab.Engines, killedSubmissionStaysLive)
	start("cancel beside resume", lab.Engines, cancelBesideResume)
	start("offline batch", lab.Engines[:1], batchOnOfflineNodes)
	start("offline run", lab.Engines, runOnOfflineNode)
	start("time option", lab.Engines[:1], timeFollowsTimeout)
}

// submit starts a batch, and returns the options that pick its jobs.
func submit(w *lab.World, args ...string) (itsJobs string) {
	w.TB.Helper()
	return "--name=agent-container-" + strings.TrimSpace(w.Run(append([]string{"batch", "run", "--slurm"}, args...)...).OK().Stdout)
}

// awaitSlurm is patient, since a job may queue behind all the other cases.
func awaitSlurm(w *lab.World, what string, done func() bool) {
	w.TB.Helper()
	for deadline := time.Now().Add(8 * time.Minute); !done(); time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			w.TB.Fatalf("gave up waiting until %s\n%s\n%s", what, w.Run("batch", "status"), w.Host("squeue"))
		}
	}
}

func queueOf(w *lab.World, itsJobs, format string) []string {
	return strings.Fields(w.Host(`squeue --noheader --array "$1" --format="$2"`, itsJobs, format).OK().Stdout)
}

func awaitEnd(w *lab.World, itsJobs string) {
	w.TB.Helper()
	awaitSlurm(w, "the jobs end", func() bool { return len(queueOf(w, itsJobs, "%i")) == 0 })
}

func release(w *lab.World, itsJobs string) {
	w.Host("scontrol release " + strings.Join(slices.Compact(queueOf(w, itsJobs, "%F")), ",")).OK()
}

// inHome is a file in the stand-in's home, which all its tasks share.
func inHome(w *lab.World, name string) string { return w.AgentHome("standin") + "/" + name }

// withoutSacct is the same user at a site that has no accounting.
func withoutSacct(w *lab.World) *lab.World {
	w.Host(`mkdir -p "$1"; for p in squeue git; do ln -sf $(PATH=${PATH#*:} command -v $p) "$1"; done`, w.Dir+"/few").OK()
	other := within(w, w.Cwd)
	other.Env = append(slices.Clone(w.Env), "PATH="+w.Dir+"/few")
	return other
}

func expectKilled(w *lab.World, reason string) {
	w.TB.Helper()
	if result := results(w)[0]; result.State != batch.Killed || !strings.Contains(result.Error, reason) {
		w.TB.Errorf("want %q in %+v\n%s", reason, result, w.Host("cat ~/.local/share/agent-container/batches/*/slurm-*"))
	}
}

func timeLimitLeavesWork(w *lab.World) {
	withAgent(w, realAgents[0])
	w.Write(".gitignore", "results\n")
	w.Repo()
	// The partition's default is one minute. Both engines' jobs go to n1, which leaves n2 whole for preemption.
	awaitEnd(w, submit(w, "--slurm-arg=--partition=short", "--slurm-arg=--nodelist=n1",
		tasksFile(w, task("slow", "RUN: echo two >> tracked; mkdir results; echo 1 > results/fit; tail -f /dev/null", "agent = 'claude'"))))
	expectKilled(w, "time limit")
	w.Run("batch", "status").OK().Says("--time=", "results")
	w.Run("batch", "apply", "slow").OK()
	w.Expect("tracked", "one\ntwo\n")
}

func requeuedTaskHasOneResult(w *lab.World) {
	// With the node to itself, it is the only job that the urgent one can displace.
	itsJobs := submit(w, "--slurm-arg=--exclusive", "--slurm-arg=--nodelist=n2",
		tasksFile(w, task("turns", "n=$(($(cat ~/turns | wc -l) + 1)); echo $n > turn$n; echo $n >> ~/turns; test $n = 3 || sleep 600")))
	for turn, interrupt := range []string{"scontrol requeue $1", "sbatch --partition=urgent --nodelist=n2 --output=/dev/null --wrap true"} {
		awaitSlurm(w, "the task runs", func() bool { return strings.Count(w.Read(inHome(w, "turns")), "\n") == turn+1 })
		w.Host(interrupt, queueOf(w, itsJobs, "%i")...).OK()
		awaitSlurm(w, "it is pending", func() bool {
			w.Run("batch", "resume").Refused("still running")
			state := states(w)
			if state != "running" && state != "pending" {
				w.TB.Fatalf("after %q it is %s", interrupt, state)
			}
			return state == "pending"
		})
		w.Run("batch", "resume").Refused("still running")
		w.Run("batch", "diff").OK().Says("b/turn")
	}
	awaitEnd(w, itsJobs)
	expectStates(w, "done")
	w.Expect(inHome(w, "turns"), "1\n2\n3\n")
	w.Run("batch", "diff").OK().Says("b/turn3").Omits("turn1", "turn2")
	if result := results(w)[0]; len(result.Runs) != 3 || result.Error != "" {
		w.TB.Fatalf("the result is %+v", result)
	}
	w.Run("diff", results(w)[0].Runs[1]).OK().Says("b/turn2")
}

func endedTasksKeepWork(w *lab.World) {
	const work = "echo kept > work; touch ~/started; "
	// A Docker container is outside the job, so there the memory is used by a process that starts beside the launcher.
	const hog = "head -c 400M /dev/zero | tail | sleep 600"
	w.Write(w.Dir+"/hog/sbatch", "#!/bin/sh\nsed '1a (until [ -e "+inHome(w, "started")+" ]; do sleep .1; done; "+hog+") \\&' | PATH=${PATH#*:} sbatch \"$@\"\n")
	for _, c := range []struct{ end, reason string }{{"scancel $1", "cancelled"}, {"agent-container batch cancel", "cancelled"}, {"", "out of memory"}} {
		w.Host("rm -f " + inHome(w, "started")).OK()
		script, memory := work+"sleep 600", "--slurm-arg=--mem=1G"
		if c.end == "" {
			if memory = "--slurm-arg=--mem=300M"; w.Engine == "docker" {
				w.Setenv("PATH=" + w.Dir + "/hog:" + w.Getenv("PATH"))
			} else {
				script = work + hog
			}
		}
		itsJobs := submit(w, memory, tasksFile(w, task("ended", script)))
		awaitSlurm(w, "the task runs", func() bool { return w.Exists(inHome(w, "started")) })
		w.Host(c.end, itsJobs).OK()
		awaitEnd(w, itsJobs)
		if strings.HasPrefix(c.end, "scancel") {
			expectKilled(withoutSacct(w), c.reason)
		}
		expectKilled(w, c.reason)
		w.Run("batch", "diff").OK().Says("+kept")
	}
}

// fiveJobs guards the account "limited", whose five jobs are for one batch at a time.
var fiveJobs sync.Mutex

func thirtyTasksInFiveJobs(w *lab.World) {
	fiveJobs.Lock()
	defer fiveJobs.Unlock()
	// After the first task, its job has too little of its minute left for another.
	itsJobs := submit(w, "--jobs=1", "--slurm-arg=--account=limited", "--slurm-arg=--partition=short", countedTasks(w, 30, "sleep 7; "))
	awaitEnd(w, itsJobs)
	expectEachRanOnce(w, 30)
	w.Host("sacct --duplicates --allocations --format=State " + itsJobs).OK().Says("REQUEUED")
}

func countedTasks(w *lab.World, count int, beforeFirst string) string {
	tasks := make([]string, count)
	for i := range tasks {
		tasks[i], beforeFirst = task(fmt.Sprint("t", i), beforeFirst+"echo ran >> ~/runs"), ""
	}
	return tasksFile(w, tasks...)
}

func expectEachRanOnce(w *lab.World, count int) {
	w.TB.Helper()
	expectStates(w, strings.TrimSpace(strings.Repeat("done ", count)))
	w.Expect(inHome(w, "runs"), strings.Repeat("ran\n", count))
}

// signInElsewhere leaves a login, and a note that only that project's home has.
func signInElsewhere(w *lab.World) (usesOwnHome string) {
	within(w, w.Outside).Sh("echo token > ~/.standin/login; touch ~/theirs").OK()
	return "test ! -e ~/theirs && cp ~/.standin/login ~/mine && echo fresh > ~/.standin/login"
}

func expectOwnHomeWasUsed(w *lab.World) {
	w.Expect(inHome(w, "mine"), "token\n")
	within(w, w.Outside).Sh("cat ~/.standin/login; test ! -e ~/mine").OK().Prints("fresh\n")
}

func waitingTasksArePinned(w *lab.World) {
	w.Repo()
	w.Write("uncommitted", "then\n")
	itsJobs := submit(w, "--slurm-arg=--hold", tasksFile(w, task("look", "{ git log --format=%s; cat tracked uncommitted; } > seen; "+signInElsewhere(w))))
	w.Run("batch", "status").OK().Says("pending", "JobHeldUser")
	w.Host("git switch -qc other; echo later | tee tracked > uncommitted; git commit -qam second").OK()
	release(w, itsJobs)
	awaitEnd(w, itsJobs)
	expectStates(w, "done")
	w.Run("batch", "apply").OK()
	w.Expect("seen", "first\none\nthen\n")
	w.Expect("tracked", "later\n")
	expectOwnHomeWasUsed(w)
}

func copyOnSlurm(w *lab.World) {
	w.Repo()
	w.Run("--slurm", "--copy", "-p", "echo two >> tracked; "+signInElsewhere(w)).OK().Says("agent-container apply")
	w.Expect("tracked", "one\n")
	w.Run("apply").OK()
	w.Expect("tracked", "one\ntwo\n")
	expectOwnHomeWasUsed(w)

	run := w.Start("--slurm", "--copy", "-p", "echo three >> tracked; touch ~/started; sleep 600")
	awaitSlurm(w, "it starts", func() bool { return w.Exists(inHome(w, "started")) })
	w.Host("scancel " + storedRuns(w)[0].Job).OK()
	run.Result()
	awaitSlurm(w, "the run ends", func() bool { return storedRuns(w)[0].HasEnded() })
	w.Run("diff").OK().Says("+three")
}

// killedSubmissionStaysLive kills the launcher when Slurm has the second of three arrays, and the launcher has not heard so.
func killedSubmissionStaysLive(w *lab.World) {
	w.Write(w.Dir+"/bin/scontrol", "#!/bin/sh\n[ $1 != show ] || exec echo 'MaxArraySize = 1'\nPATH=${PATH#*:} exec scontrol \"$@\"\n")
	w.Write(w.Dir+"/bin/sbatch", "#!/bin/sh\nPATH=${PATH#*:} sbatch \"$@\"\nmkdir "+w.Outside+"/first 2>/dev/null || kill -9 $PPID\n")
	itsJobs := "--name=agent-container-" + strings.TrimSpace(w.Run("batch", "run", "--slurm", "--slurm-arg=--hold", countedTasks(w, 3, "")).Exits(-1).Stdout)
	expectStates(w, "pending pending pending")
	w.Run("batch", "resume").Refused("still running")
	release(w, itsJobs)
	awaitEnd(w, itsJobs)
	expectEachRanOnce(w, 3)
}

// cancelBesideResume cancels just before, and just after, Slurm gets the array of a resume.
func cancelBesideResume(w *lab.World) {
	itsJobs := submit(w, "--slurm-arg=--hold", countedTasks(w, 2, ""))
	w.Run("batch", "cancel").OK()
	const sbatch, cancel = "PATH=${PATH#*:} sbatch \"$@\"\n", "agent-container batch cancel </dev/null\n"
	for _, script := range []string{cancel + sbatch, sbatch + cancel} {
		w.Write(w.Dir+"/bin/sbatch", "#!/bin/sh -e\ncd "+w.Project+"\n"+script)
		w.Run("batch", "resume").Refused("was cancelled")
		expectStates(w, "not-run not-run")
		if left := queueOf(w, itsJobs, "%i"); len(left) > 0 {
			w.TB.Fatalf("%v are still queued", left)
		}
	}
	w.Write(w.Dir+"/bin/sbatch", "#!/bin/sh\n"+sbatch)
	w.Run("batch", "resume").OK()
	release(w, itsJobs)
	awaitEnd(w, itsJobs)
	expectEachRanOnce(w, 2)
}

func timeFollowsTimeout(w *lab.World) {
	// As inside an allocation, whose memory would clash with the batch's own.
	w.Setenv("SLURM_JOB_ID=1", "SLURM_JOB_PARTITION=debug", "SLURM_MEM_PER_CPU=1")
	for _, c := range []struct{ keys, option, want string }{
		{"", "", "1:00"},
		{"timeout = '20m'", "", "30:00"},
		{"timeout = '20m'\ncheck = 'true'", "", "50:00"},
		{"timeout = '5h'", "", "1:00:00"},
		{"timeout = '20m'", "--slurm-arg=--time=7", "7:00"},
	} {
		itsJobs := submit(w, append(flags("--slurm-arg=--hold --slurm-arg=--partition=short "+c.option), tasksFile(w, task("a", "true", c.keys)))...)
		if got := queueOf(w, itsJobs, "%P,%l"); !slices.Equal(got, []string{"short," + c.want}) {
			w.TB.Errorf("%+v gives %v", c, got)
		}
		w.Run("batch", "cancel").OK()
		w.Run("batch", "resume", "--slurm-arg=--time=9").OK()
		if got := queueOf(w, itsJobs, "%P,%l"); !slices.Equal(got, []string{"short,9:00"}) {
			w.TB.Errorf("resuming %+v gives %v", c, got)
		}
		w.Run("batch", "cancel").OK()
	}
}
