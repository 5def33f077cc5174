package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/lab"
)

// BenchmarkJobCommands takes turns between Slurm's own commands and those inside. Each squeue follows an sbatch, so none is answered from memory.
func BenchmarkJobCommands(b *testing.B) {
	const timed = `took() { t=$(date +%s%N); "$@" >/dev/null; echo $(($(date +%s%N) - t)); }
for i in $(seq 10); do took sbatch -H -t 1 -J timed --wrap true; took squeue; done; scancel -n timed`
	for _, engine := range lab.Engines {
		b.Run(engine, func(b *testing.B) {
			w := withJobs(b, engine)
			var times [2][2][]float64 // outside and inside; sbatch and squeue
			for range 3 {
				for side, result := range []lab.Result{w.Host(timed), inside(w, timed)} {
					for i, took := range numbersIn(result) {
						times[side][i%2] = append(times[side][i%2], took/1e6)
					}
				}
			}
			for i, name := range []string{"sbatch", "squeue"} {
				show(b, "%s takes %.0f ms outside, and %.0f ms more inside (target 50)", name, median(times[0][i]), median(times[1][i])-median(times[0][i]))
			}
		})
	}
}

// BenchmarkLargeArray has a hundred elements work in one repository.
func BenchmarkLargeArray(b *testing.B) {
	w := withJobs(b, "apptainer")
	w.Write("notes", "not in git\n")
	w.Write(".gitignore", "notes\n")
	w.Repo()
	began := time.Now()
	inside(w, `rm notes; sbatch -QW -a 1-100 --wrap 'git tag t$SLURM_ARRAY_TASK_ID; git log --format=%s'`, "--git", "write").OK()
	show(b, "100 elements take %.0f s, and leave %.1f MB of records", time.Since(began).Seconds(), numbersIn(w.Host("du -sb ~/.local/share/agent-container/runs | cut -f1"))[0]/1e6)
	w.Host("cat slurm-*.out | uniq -c; git tag | wc -l; git fsck").OK().Prints("    100 first\n100\n")
	w.Sh("true").OK()
	listed := w.Run("ps").OK()
	if reports := strings.Count(listed.Stderr, "left this report"); reports > 1 {
		b.Errorf("%d reports", reports)
	}
	w.Run("undo", submittedRuns(w)[0].SubmittedBy, "notes").OK()
	w.Expect("notes", "not in git\n")
}
