package e2e

import (
	_ "embed"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
	"github.com/agent-container/agent-container/internal/runs"
)

//go:embed testdata/slurm-commands.sh
var slurmCommands string

// The cases mostly wait for Slurm, so they overlap, whatever -test.parallel says.
func TestJobs(t *testing.T) {
	t.Parallel()
	var group sync.WaitGroup
	defer group.Wait()
	start := func(name string, engines []string, test func(*lab.World)) {
		for _, engine := range engines {
			group.Go(func() { t.Run(name+" on "+engine, func(t *testing.T) { test(withJobs(t, engine)) }) })
		}
	}
	first, last := lab.Engines[:1], lab.Engines[len(lab.Engines)-1:]
	start("like Slurm's own", first, commandsAreLikeSlurms)
	start("switched off", first, jobsAreOffUntilAsked)
	start("real agent", first, realAgentWorksTheCluster)
	start("Snakemake", first, snakemakeRunsUnchanged)
	start("submitit", last, submititRunsUnchanged)
	start("signals", lab.Engines, jobsGetSignals)
	start("outliving", last, jobsOutliveTheirRun)
	start("polling", first, pollingSparesTheScheduler)
	start("contained", lab.Engines, jobsAreContained)
	start("moved link", first, jobStopsIfALinkHasMoved)
	start("caps", first, capsHold)
	start("other jobs", first, otherJobsAreOutOfReach)
}

// withJobs is a world whose jobs end with the test.
func withJobs(tb testing.TB, engine string) *lab.World {
	w := onSlurmWith(tb, engine)
	tb.Cleanup(func() {
		w.Host(`squeue -h -o '%F %Z' | awk -v dir="$1/" 'index($2, dir) == 1 {print $1}' | xargs -r scancel`, w.Dir)
	})
	return w
}

// inside runs a bash script in a sandbox that may submit jobs.
func inside(w *lab.World, script string, flags ...string) lab.Result {
	const prelude = "export SBATCH_TIMELIMIT=5; await() { until eval \"$1\"; do sleep 0.2; done; }\n"
	return w.Run(slices.Concat([]string{"exec", "--sbatch"}, flags, []string{"--", "bash", "-c", prelude + script})...)
}

func submittedRuns(w *lab.World) []runs.State {
	return slices.DeleteFunc(storedRuns(w), func(s runs.State) bool { return s.SubmittedBy == "" })
}

func awaitJobs(w *lab.World) {
	w.TB.Helper()
	awaitSlurm(w, "the jobs end", func() bool {
		return !slices.ContainsFunc(submittedRuns(w), func(s runs.State) bool { return !s.HasEnded() })
	})
}

func commandsAreLikeSlurms(w *lab.World) {
	w.Write("script", slurmCommands)
	w.Write(w.Outside+"/script", slurmCommands)
	bare := w.Host(`cd "$1"; USER=$(id -un) PATH=${PATH#*:} bash script`, w.Outside).OK().Stdout
	if !strings.Contains(bare, "fed [one word] [--two] given kept below 0027 function") {
		w.TB.Fatalf("the script does not work with Slurm's own commands:\n%s", bare)
	}
	// The host image has the real commands too, which ours have to win over.
	w.Write("bare", bare)
	w.Write("ours", w.Run("exec", "--sbatch", "--image", "host", "--", "bash", "-l", "script").OK().Stdout)
	w.Host("diff bare ours").OK()
}

func jobsAreOffUntilAsked(w *lab.World) {
	w.Sh("sbatch --wrap true", "--image", "host").Exits(1).Says("sbatch: error:", "--sbatch")
	w.Sh("squeue", "--sbatch", "--copy").Exits(1).Says("without --copy")
	w.Run("exec", "--sbatch", "--max-gpu-hours", "2", "--dry-run").OK().Says("100 jobs, 100 CPU hours and 2 GPU hours")
	w.ExpectNo(w.Outside + "/calls")
}

func realAgentWorksTheCluster(w *lab.World) {
	withAgent(w, realAgents[0])
	w.Write("steps", `printf '#!/bin/sh\n#SBATCH -t 5 -o first.out\necho 21\n' > first.sh
id=$(sbatch --parsable first.sh)
while [ -n "$(squeue -h -j $id)" ]; do sleep 0.5; done
echo "the result is $(cat first.out)"
sbatch -t 5 -d afterok:$id -a 1-2 -o 'part-%a.out' --wrap 'echo $(($(cat first.out) * SLURM_ARRAY_TASK_ID))'
`)
	w.Run("claude", "--sbatch", "--env-var", "BASH_DEFAULT_TIMEOUT_MS=500000", "-p", "RUN: sh steps").OK().
		Says("the result is 21", "Submitted batch job", "the run submitted 3 Slurm job(s), which asked for 0.25 CPU hour(s)")
	awaitJobs(w)
	w.Expect("part-1.out", "21\n")
	w.Expect("part-2.out", "42\n")
}

func snakemakeRunsUnchanged(w *lab.World) {
	lab.Need(w.TB, lab.Have("snakemake"), "Snakemake")
	w.Write("Snakefile", `rule all:
    input: "1.part", "2.part"
    shell: "cat {input} > sum"
rule part:
    output: "{n}.part"
    shell: "echo $SLURM_JOB_PARTITION > {output}"
localrules: all
`)
	w.Run("exec", "--sbatch", "--image", "host", "--", "snakemake", "--slurm", "--jobs", "2", "--default-resources", "slurm_account=lab", "runtime=5").OK().Says("submitted 2 Slurm job(s)")
	w.Expect("sum", "debug\ndebug\n")
}

func submititRunsUnchanged(w *lab.World) {
	prefix := os.Getenv("LAB") + "/submitit"
	lab.Need(w.TB, w.Exists(prefix+"/bin/python"), "submitit")
	w.Write("flow.py", `import submitit
def work(n):
    if n == 3:
        raise ValueError("on purpose")
    return n * n, submitit.JobEnvironment().array_task_id
executor = submitit.AutoExecutor(folder="logs")
executor.update_parameters(timeout_min=5)
good, bad = executor.map_array(work, [2, 3])
print(executor.cluster, good.result(), "on purpose" in str(bad.exception()))
`)
	w.Run("exec", "--sbatch", "--rw-dir", ".", "--ro-dir", prefix, "--", prefix+"/bin/python", "flow.py").OK().Prints("slurm (4, '0') True\n")
}

func jobsGetSignals(w *lab.World) {
	w.Write("job", `#!/bin/bash
trap 'echo shell USR1' USR1
trap 'echo shell USR2' USR2
trap 'sleep 6 && basename /saved; exit' TERM
srun bash -c 'trap "echo step USR1" USR1; trap "echo step USR2" USR2; echo ready; while :; do sleep 0.1; done' &
while :; do sleep 0.1; done 2>/dev/null
`)
	inside(w, `id=$(sbatch --parsable -o out job); await 'grep -qs ready out'
scancel -s USR2 $id; await 'grep -q "step USR2" out'
scancel -b -s USR1 $id; await 'grep -q "shell USR1" out'
scancel $id; await '[ -z "$(squeue -h)" ]'
squeue -h -t all -o %T; cat out`).OK().Says("CANCELLED\n", "CANCELLED AT", "saved").Omits("shell USR2", "step USR1")
}

func jobsOutliveTheirRun(w *lab.World) {
	inside(w, `sbatch -H -J later --wrap 'echo ran > ran; echo evil > .envrc'; sbatch -H -a 1-3 -J never --wrap true; sbatch -o out --wrap 'echo ready; sleep 600'`).
		OK().Says("submitted 5 Slurm job(s)", "pending", "agent-container stop")
	w.Run("ps").OK().Says("queued", ": later", "_[1-3]: never")
	listed := submittedRuns(w)
	w.Run("clean").OK()
	w.Host("scontrol release " + listed[2].Job).OK()
	awaitSlurm(w, "two jobs have run", func() bool { return w.Exists("ran") && w.Read("out") == "ready\n" })
	var told string
	awaitSlurm(w, "the first job's report is told", func() bool {
		told += w.Run("ps").OK().Stderr
		return strings.Contains(told, ".envrc")
	})

	w.Run("stop", listed[1].ID).OK()
	if queue := w.Host("squeue -h -o %F").OK().Stdout; slices.Contains(strings.Fields(queue), listed[1].Job) || !slices.Contains(strings.Fields(queue), listed[0].Job) {
		w.TB.Errorf("after job %s alone was stopped, the queue has\n%s", listed[1].Job, queue)
	}
	w.Run("stop", listed[0].SubmittedBy).OK()
	awaitJobs(w)
	w.Run("undo", listed[2].ID, "ran").OK()
	w.ExpectNo("ran")

	// An srun takes its job with it.
	inside(w, `srun -H true & await '[ -n "$(squeue -h)" ]'`).OK()
	awaitJobs(w)
}

func pollingSparesTheScheduler(w *lab.World) {
	w.Write(w.Dir+"/bin/sacct", fmt.Sprintf("#!/bin/sh\necho sacct >> %s/calls\nPATH=${PATH#*:} exec sacct \"$@\"\n", w.Outside))
	result := inside(w, `a=$(sbatch -H --parsable --wrap true); b=$(sbatch -H --parsable --wrap true); SECONDS=0
while [ $SECONDS -lt 6 ]; do for id in $a $b; do squeue -j $id; sacct -j $id; sleep 0.05; done >/dev/null; done; echo $SECONDS`).OK()
	// Each kind is asked once at first, and the exit report asks too.
	const apart = 3
	calls, seconds := strings.Count(w.Read(w.Outside+"/calls"), "squeue")+strings.Count(w.Read(w.Outside+"/calls"), "sacct"), int(numbersIn(result)[0])
	if calls < apart || calls > seconds+apart {
		w.TB.Errorf("%d calls in %d seconds", calls, seconds)
	}
}
