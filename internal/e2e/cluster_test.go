package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/batch"
	"github.com/agent-container/agent-container/internal/lab"
	"github.com/agent-container/agent-container/internal/runs"
)

// onSlurm uses only the lab's own cluster. It logs each Slurm command in Outside/calls.
func onSlurm(tb testing.TB) *lab.World { return onSlurmWith(tb, "apptainer") }

func onSlurmWith(tb testing.TB, engine string) *lab.World {
	lab.Need(tb, os.Getenv("LAB_SLURM") != "", "the lab's Slurm")
	w := lab.New(tb, engine)
	for _, program := range []string{"sbatch", "squeue", "scontrol", "scancel"} {
		w.Write(w.Dir+"/bin/"+program, fmt.Sprintf("#!/bin/sh\necho %s >> %s/calls\nPATH=${PATH#*:} exec %[1]s \"$@\"\n", program, w.Outside))
	}
	w.Setenv("PATH=" + w.Dir + "/bin:" + w.Getenv("PATH"))
	return w
}

// The cases share four cores, so they take turns.
func TestSlurm(t *testing.T) {
	t.Parallel()
	t.Run("sites", slurmAsSitesRunIt)
	t.Run("real agent", func(t *testing.T) {
		w := onSlurm(t)
		withAgent(w, realAgents[0])
		w.Run("claude", "--slurm", "--slurm-arg", "--nodelist=n2", "--dry-run").OK().Says("srun ", "--nodelist=n2")
		w.Run("claude", "--slurm", "--slurm-arg", "--nodelist=n2", "--env-var", "SLURMD_NODENAME", "--env-var", "GIVEN=value", "-p", "RUN: echo $SLURMD_NODENAME $GIVEN > node").OK().Says("DONE")
		w.Expect("node", "n2 value\n")
	})
	t.Run("terminal, input and exit code", func(t *testing.T) {
		w := onSlurm(t)
		w.Stdin = "piped"
		w.Sh("cat; exit 3", "--slurm", "--ro-dir", ".").Exits(3).Prints("piped")
		w.Stdin = ""
		terminal := w.Terminal()
		terminal.Type(`agent-container exec --slurm -- sh -c 'test -t 0 && echo size $(stty size); read x; echo got-$x'`)
		terminal.Await("size 50 160")
		terminal.Type("keys")
		terminal.Await("got-keys")
	})
	t.Run("several tasks, one agent", func(t *testing.T) {
		w := onSlurm(t)
		for _, option := range []string{"--ntasks=2", "--nodes=2 --slurm-arg=--ntasks=2"} {
			w.Sh("echo ran >> runs", flags("--slurm --slurm-arg="+option)...).OK()
		}
		w.Expect("runs", "ran\nran\n")
	})
	t.Run("inside an allocation", func(t *testing.T) {
		w := onSlurm(t)
		const show = ` --env-var SLURM_JOB_ID --env-var SLURM_JOB_PARTITION -- sh -c 'test $SLURM_JOB_ID = $0 && printf "step " || printf "job "; echo $SLURM_JOB_PARTITION' $SLURM_JOB_ID`
		w.Write("script", "agent-container exec --slurm"+show+"\nagent-container exec --slurm --slurm-arg=--partition=short"+show+"\n")
		w.Host("salloc -Q sh -e script").OK().Prints("step debug\njob short\n")
	})
	t.Run("stored, also when cancelled or refused", func(t *testing.T) {
		w := onSlurm(t)
		w.StandIn()
		w.Run("--slurm", "--slurm-arg=--nodelist=n2", "-p", "echo answer").OK()
		w.Run("logs").OK().Prints("answer\n")
		w.Sh("true", "--slurm", "--slurm-arg=--partition=none").Exits(1)
		if listed := storedRuns(w); len(listed) != 2 || listed[0].Status != runs.Failed || listed[1].Node != "n2" || listed[1].Job == "" {
			t.Errorf("the runs are %+v", listed)
		}
		run := w.Start("exec", "--slurm", "--", "sh", "-c", plant)
		lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
		w.Host("scancel --signal=KILL " + storedRuns(w)[0].Job).OK()
		run.Result()
		lab.Eventually(t, "the run ends", func() bool { return storedRuns(w)[0].HasEnded() })
		expectPlantFound(w, w.Run("logs"))
	})
	t.Run("own script, and no way to the scheduler", func(t *testing.T) {
		w := onSlurm(t)
		w.Host(`sbatch --wait --output=out --wrap 'sinfo -h >/dev/null && agent-container exec --image host --mount $SLURM_CONF:/etc/slurm/slurm.conf:ro -- sh -c "timeout 3 sinfo >/dev/null 2>&1 || echo unreachable"'`).OK()
		w.Expect("out", "unreachable\n")
		w.Sh("true", "--ro-dir", w.Getenv("SLURM_CONF")+"/..").Refused("munge.sock")
	})
	t.Run("twenty real tasks", func(t *testing.T) {
		w := onSlurm(t)
		done := twentyRealTasks(t, w, "--slurm")
		for _, node := range []string{"n1", "n2"} {
			if !slices.ContainsFunc(done, func(r batch.Result) bool { return r.Node == node }) {
				t.Errorf("no task ran on %s", node)
			}
		}
		if calls := strings.Count(w.Read(w.Outside+"/calls"), "sbatch"); calls != 1 {
			t.Errorf("%d arrays", calls)
		}
	})
	t.Run("outcomes, scancel and resume", func(t *testing.T) {
		w := onSlurm(t)
		w.StandIn()
		w.Setenv("TMPDIR=" + w.Outside)
		id := strings.TrimSpace(w.Run("batch", "run", "--slurm", outcomes(w)).OK().Stdout)
		lab.Eventually(t, "only the last task runs", func() bool {
			return states(w) == "done check-failed timed-out failed running" && w.Exists(w.AgentHome("standin")+"/stuck")
		})
		var helpers []int
		for pid := range lab.Processes("batch element " + w.Home) {
			helpers = append(helpers, descendants(pid)...)
		}
		w.Host("scancel --name agent-container-" + id).OK()
		lab.Eventually(t, "nothing is left", func() bool {
			return len(helpers) > 0 && !slices.ContainsFunc(helpers, alive) && w.Host("squeue -h --name agent-container-"+id).Stdout == ""
		})
		resumeRunsOnlyUnfinished(t, w)
	})
	t.Run("job logs out of reach", func(t *testing.T) {
		w := onSlurm(t)
		w.StandIn()
		w.Setenv("AGENT_CONTAINER_DATA_DIR=" + w.Path("data"))
		id := strings.TrimSpace(w.Run("batch", "run", "--slurm", "--slurm-arg=--output="+w.Path("log"), tasksFile(w, task("look", "test -d data && ! ls data/batches"))).OK().Stdout)
		lab.Eventually(t, "the batch ends", func() bool { return !batch.Live(results(w)) })
		expectStates(w, "done")
		w.Host("ls data/batches/" + id + "/slurm-*.out; ! test -e log").OK()
	})
	t.Run("another cluster", func(t *testing.T) {
		w := onSlurm(t)
		w.StandIn()
		// A second cluster needs an accounting database, so these pass ours off as one: its jobs are seen only by name.
		w.Write(w.Dir+"/bin/sbatch", "#!/bin/sh\nPATH=${PATH#*:} sbatch \"$@\" | sed 's/$/;far/'\n")
		for _, program := range []string{"squeue", "scancel"} {
			w.Write(w.Dir+"/bin/"+program, "#!/bin/bash\n[ \"${!#}\" != --clusters=far ] || PATH=${PATH#*:} exec "+program+" \"${@:1:$#-1}\"\n")
		}
		w.Run("batch", "run", "--slurm", "--slurm-arg=--hold", manyTasks(w, 2)).OK()
		expectStates(w, "pending pending")
		w.Run("batch", "cancel").OK()
		expectStates(w, "not-run not-run")
	})
	t.Run("bad file, and the array size limit", func(t *testing.T) {
		w := onSlurm(t)
		w.StandIn()
		w.Run("batch", "run", "--slurm", tasksFile(w, task("a", "x"), task("a", "y", "agent = 'cluade'", "timeout = 5"), task("", ""))).
			Refused("did you mean claude?", "with its unit", "give it a name")
		w.ExpectNo(w.Outside+"/calls", w.Home+"/.local/share/agent-container/batches")

		w.Run("batch", "run", "--slurm", "--slurm-arg=--hold", manyTasks(w, 1000)).OK()
		pending := strings.Count(states(w), "pending")
		w.Run("batch", "cancel").OK()
		w.Expect(w.Outside+"/calls", "scontrol\nsbatch\nsbatch\nsbatch\nsqueue\nscancel\n")
		if dropped := strings.Count(states(w), "not-run"); pending != 1000 || dropped != 1000 {
			t.Errorf("%d tasks were pending, and %d dropped", pending, dropped)
		}
	})
}

func manyTasks(w *lab.World, count int) string {
	tasks := make([]string, count)
	for i := range tasks {
		tasks[i] = task(fmt.Sprint("t", i), "true")
	}
	return tasksFile(w, tasks...)
}

func TestInheritedTools(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		const lmod = "/usr/share/lmod/lmod/init/bash"
		lab.Need(t, w.Exists(lmod), "Lmod")
		conda := lab.File(t, "conda-env")
		w.Write(w.Outside+"/apps/greet/1.2/bin/greet", "#!/bin/sh\ncat \"$GREET_DATA/words\"\n")
		w.Write(w.Outside+"/apps/greet/1.2/share/words", "hello\n")
		w.Write(w.Outside+"/mine/bin/private", "#!/bin/sh\n")
		w.Write(w.Outside+"/modules/greet/1.2.lua", fmt.Sprintf(`local root = pathJoin(%q, myModuleFullName())
			prepend_path("PATH", pathJoin(root, "bin")); setenv("GREET_DATA", pathJoin(root, "share"))`, w.Outside+"/apps"))
		w.Setenv("AGENT_CONTAINER_IMAGE=")
		activate := "export CONDA_PREFIX=" + conda + " PATH=" + conda + "/bin:$PATH"
		if lab.Have("micromamba") {
			activate = `eval "$(micromamba shell activate -s bash ` + conda + `)"`
		}
		loaded := "set +e; PATH=$1/mine/bin:$PATH; . " + lmod + "; module use $1/modules; module load greet; " + activate + "; "
		script := `sh -c 'greet; command -v jq; jq -n 1+1; command -v private; test -w $GREET_DATA || echo read-only'`
		w.Host(loaded+"agent-container exec --inherit-tools -- "+script, w.Outside).OK().Prints("hello\n" + conda + "/bin/jq\n2\nread-only\n")
		w.Host(loaded+"agent-container exec --image host greet", w.Outside).Exits(127)
	})
}

// withSiteSetting gives Apptainer another apptainer.conf, as an administrator would.
func withSiteSetting(w *lab.World, setting string) {
	if os.Getuid() != 0 && strings.Contains(w.Host("apptainer buildcfg").OK().Stdout, "SUID_INSTALL=1") {
		w.TB.Skip("a setuid engine takes another config only from root")
	}
	conf := strings.TrimSpace(w.Host("apptainer buildcfg | sed -n 's/^APPTAINER_CONF_FILE=//p'").OK().Stdout)
	key, _, _ := strings.Cut(setting, " = ")
	w.Host(`{ grep -v "^$2 =" "$1"; echo "$3"; } > "$4"`, conf, key, setting, w.Dir+"/site.conf").OK()
	w.Write(w.Dir+"/bin/apptainer", "#!/bin/sh\nPATH=${PATH#*:} exec apptainer --config "+w.Dir+"/site.conf \"$@\"\n")
	if !strings.HasPrefix(w.Getenv("PATH"), w.Dir) {
		w.Setenv("PATH=" + w.Dir + "/bin:" + w.Getenv("PATH"))
	}
}

func TestContainmentUnderSiteSettings(t *testing.T) {
	w := on(t, "apptainer")
	w.Write(w.Outside+"/marker", "marker")
	w.Sh("true").OK()
	const mounts = "cut -d' ' -f5 /proc/self/mountinfo | sort"
	usual := w.Sh(mounts).OK().Stdout
	for _, setting := range []string{"mount hostfs = yes", "bind path = " + w.Outside} {
		withSiteSetting(w, setting)
		w.Sh(mounts).OK().Prints(usual)
	}
	if w.Getenv("AGENT_CONTAINER_IMAGE") != "host" {
		w.Host(`apptainer -s exec --userns --no-mount tmp,home "$1" cat "$2/marker"`, sifOf(w), w.Outside).OK().Prints("marker")
	}
	withSiteSetting(w, "allow pid ns = no")
	w.Sh("touch ran").Refused("allow pid ns")
	withSiteSetting(w, "user bind control = no")
	w.Sh("touch ran").Refused("user bind control")
	w.ExpectNo("ran")
	expectFinding(w, diagnose(w, 1, "--network", "none"), "apptainer", "fail", "user bind control")
}
