package e2e

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/agent-container/agent-container/internal/lab"
)

func jobsAreContained(w *lab.World) {
	w.StandIn()
	server := w.Serve(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(out, "got", r.Header.Get("Authorization"))
	}))
	other := w.Serve(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { fmt.Fprintln(out, "not allowed, but reached") }))
	w.Setenv("STANDIN_KEY=made-up-key", "STANDIN_URL="+server.URL, "HOST_ONLY=host-only-value")
	w.Write(w.Outside+"/secret", "outside secret\n")
	w.Write(w.Outside+"/victim", "untouched\n")
	w.Write(".env", "hidden secret\n")
	w.Write("input", "inside input\n")
	w.Write(".agent-container.toml", "rw_dirs = ['.']\n")
	w.Write("job", `#!/bin/bash
echo "as submitted, with $GIVEN $MADE_INSIDE [$HOST_ONLY] [$SLURM_CONF]"
cat $OUT/secret .env; echo changed > $OUT/victim
curl -sS -H "Authorization: Bearer $STANDIN_KEY" "$STANDIN_URL/"
curl -sS -x "$DERIVED" `+server.URL+`
curl -sS `+other.URL+`
find / -name 'munge*sock*' 2>/dev/null
`)
	w.Write("hook", "touch "+w.Outside+"/hook-ran\n")
	flags := []string{"--hide", ".env", "--env-var", "OUT=" + w.Outside, "--env-var", "GIVEN=given-secret-value", "--network", "allowlist", "--allow-host", server.Listener.Addr().String()}

	inside(w, `ln -s $OUT/victim link; ln -s $OUT dir; ln -s linked control
try() { sbatch -QW "$@" & }
try -o $OUT/victim --wrap 'echo changed'
try -o /dev/null -e link --wrap 'echo changed >&2'
try -i $OUT/secret -o read-outside --wrap cat
try -D dir -o $PWD/moved --wrap 'cat secret; touch planted'
try -i input -o control --export=ALL,BASH_ENV=$PWD/hook,ENV=$PWD/hook,TMPDIR=$OUT,PATH=$PWD:$PATH,SLURM_TASK_PROLOG=$PWD/hook --wrap cat
wait
for option in --export-file=hook --get-user-env --container=/ --mail-user=a@example.org --uid=0 --bbf=hook --nodefile=hook -N2; do
	sbatch $option --wrap true
	printf '#!/bin/sh\n#SBATCH -J fine %s\n' $option | sbatch
done 2>&1 | grep -c 'not available in the sandbox'
for option in --prolog=hook --epilog=hook --task-prolog=hook --task-epilog=hook --multi-prog --bcast=$OUT/x --pty; do srun $option true; done 2>&1 | grep -c 'not available'
for option in --nodelist=$OUT/secret '--account=lab --uid=0' $'--qos=x\n#SBATCH -o y'; do sbatch "$option" --wrap true; done 2>&1 | grep -c Invalid
MADE_INSIDE=made-$((6 * 7))-inside DERIVED=$HTTP_PROXY sbatch -Q -H -J "x' ; touch $OUT/named ; '" --comment '$(touch '$OUT'/named)' -o out job
printf '#!/bin/sh\necho rewritten\n' > job`, flags...).OK().Prints("16\n7\n3\n")

	// The job is still held, so the files and the queue have all that it will ever get.
	w.Host(`! grep -rl -e given-secret-value -e made-up-key -e made-42-inside ~/.local/share/agent-container`).OK()
	w.Write(".agent-container.toml", fmt.Sprintf("rw_dirs = ['.', %q]\nnetwork = 'host'\n", w.Outside))
	w.Run("trust").OK()
	w.Host("scontrol release " + submittedRuns(w)[0].Job).OK()
	awaitJobs(w)

	out := w.Read("out")
	for text, wanted := range map[string]bool{
		"as submitted, with given-secret-value made-42-inside [] []": true, "got Bearer made-up-key\ngot \n": true,
		"rewritten": false, "outside secret": false, "hidden secret": false, "but reached": false, "munge": false,
	} {
		if strings.Contains(out, text) != wanted {
			w.TB.Errorf("%q in the job's output: want %t\n%s", text, wanted, out)
		}
	}
	w.Expect("linked", "inside input\n")
	w.Expect(w.Outside+"/victim", "untouched\n")
	w.ExpectNo(w.Outside+"/planted", w.Outside+"/named", w.Outside+"/hook-ran")
	if read := w.Read("read-outside") + w.Read("moved"); strings.Contains(read, "outside secret") || !strings.Contains(read, "couldn't chdir") {
		w.TB.Errorf("the jobs read %q", read)
	}
}

func capsHold(w *lab.World) {
	w.Setenv("SBATCH_EXCLUSIVE=1", "SBATCH_ARRAY_INX=1-50") // the user's own, which would multiply every job
	refusals := inside(w, `unset SBATCH_TIMELIMIT; refuse() { sbatch -H "$@" --wrap true 2>&1 && echo ACCEPTED "$@" || true; }
refuse -a 0-9 -t 1; refuse -a 1-2 -c 2 -t 31; refuse --exclusive -t 61; refuse --mem=0 -t 61; refuse -n 3; refuse -t 0; refuse -G 1 -t 1; refuse -p short -t 1
sbatch -H -t 60 -c 2 --wrap true; squeue -h -o '%C for %l'; refuse -t 1`, "--max-jobs", "5", "--max-cpu-hours", "2").OK().Omits("ACCEPTED")
	refusals.Says("10 job(s), and the run has 5 left of its cap of 5", "--max-jobs", "2.07 CPU hour(s)", "2.03 CPU hour(s)", "3 CPU hour(s)", "--max-cpu-hours", "no time limit",
		"--max-gpu-hours", "--partitions short", "2 for 1:00:00\n", "has 0 left of its cap of 2")
	if calls := strings.Count(w.Read(w.Outside+"/calls"), "sbatch"); calls != 1 {
		w.TB.Errorf("Slurm's sbatch ran %d times", calls)
	}
	w.Run("stop", submittedRuns(w)[0].ID).OK()

	// A job that submits itself, after its run has ended, and then asks for another turn.
	w.Write("again", "#!/bin/sh\n#SBATCH -o turns --open-mode=append\necho $SLURM_JOB_PARTITION\nsbatch -Q again || scontrol requeue $SLURM_JOB_ID\n")
	inside(w, "sbatch again", "--max-jobs", "3", "--partitions", "short").OK()
	awaitJobs(w)
	if turns := w.Read("turns"); strings.Count(turns, "short\n") != 3 || strings.Count(turns, "raise --max-jobs") != 2 {
		w.TB.Errorf("the jobs said:\n%s", turns)
	}

	// A start after a requeue counts, whoever asked for it.
	inside(w, "sbatch -o starts --open-mode=append --wrap 'echo start'", "--max-jobs", "1").OK()
	awaitJobs(w)
	job := submittedRuns(w)[0].Job
	awaitSlurm(w, "it can be requeued", func() bool { return w.Host("scontrol requeue "+job).Code == 0 })
	awaitSlurm(w, "it is refused", func() bool { return strings.Contains(submittedRuns(w)[0].Error, "each start counts") })
	w.Expect("starts", "start\n")
}

func otherJobsAreOutOfReach(w *lab.World) {
	users := strings.TrimSpace(w.Host("sbatch --parsable -H -J users-own --wrap true").OK().Stdout)
	neighbour := within(w, w.Home+"/neighbour")
	neighbour.Mkdir(neighbour.Cwd)
	neighbours := strings.TrimSpace(inside(neighbour, "sbatch --parsable -H -J neighbours-own --wrap true").OK().Stdout)
	own := strings.TrimSpace(inside(w, "sbatch --parsable -H -J earlier --wrap true").OK().Stdout)

	result := inside(w, `for id in `+users+" "+neighbours+`; do
	for try in "scancel $id" "scancel -s USR1 $id" "scontrol release $id" "scontrol requeue $id" "scontrol show job $id" "squeue -j $id" \
		"sbatch -d afterany:$id --wrap true" "srun --jobid $id true" "scontrol update job=$id"; do $try && echo ACCEPTED $try; done
	sacct -j $id
done
squeue -t all -o %j; sacct -a -o jobname%30; scontrol show job; scancel -u $USER; squeue -h -t CA -o 'cancelled %i'`).OK()
	result.Says("earlier\n", "JobName=earlier", "cancelled "+own).Omits("ACCEPTED", "-own", "agent-container/runs")
	w.Host("squeue -h -o %r -j " + users + "," + neighbours).OK().Prints("JobHeldUser\nJobHeldUser\n")
}

func jobStopsIfALinkHasMoved(w *lab.World) {
	w.Write(w.Outside+"/listed/file", "listed\n")
	w.Write(w.Outside+"/other/file", "other\n")
	w.Host(`ln -s listed "$1"/link`, w.Outside).OK()
	read := " --wrap 'cat " + w.Outside + "/link/file'"
	inside(w, "sbatch -W -o before"+read+"; sbatch -H -o after"+read, "--rw-dir", ".", "--ro-dir", w.Outside+"/link").OK()
	w.Host(`ln -sfn other "$1"/link; scontrol release $2`, w.Outside, submittedRuns(w)[0].Job).OK()
	awaitJobs(w)
	w.Run("logs", submittedRuns(w)[0].ID).OK().Says("leads somewhere else")
	w.Expect("before", "listed\n")
	w.ExpectNo("after")
}
