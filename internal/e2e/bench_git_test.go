package e2e

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/lab"
)

func BenchmarkGit(b *testing.B) {
	onEngines(b, func(b *testing.B, w *lab.World) {
		fill(w, 200_000, 100)
		w.Host(`git add -A; git -c gc.auto=0 commit -qm all; seq -f "create refs/tags/t%g $(git rev-parse HEAD)" 10000 | git update-ref --stdin; sleep 1; git status`).OK()
		modes, contenders := []string{"hidden", "read-only", "write"}, []func(){command(w, "git", "status")}
		for _, mode := range modes {
			contenders = append(contenders, ours(w, "exec", "--git", mode, "true"))
		}
		times := race(9, contenders...)
		show(b, "200,000 files, 10,000 refs: git status %.0f ms; beside --git hidden, a run takes %.2f of that more, and %.2f with --git write (target 1)",
			times[0]*1000, (times[2]-times[1])/times[0], (times[3]-times[1])/times[0])

		const timed = "git status >/dev/null; sleep 3; for i in 1 2 3 4 5 6 7; do t=$(date +%s%N); git status >/dev/null; echo $(($(date +%s%N) - t)); done"
		var inside, outside []float64
		for range 3 {
			inside, outside = append(inside, numbersIn(w.Sh(timed, "--git", "write"))...), append(outside, numbersIn(w.Host(timed))...)
		}
		show(b, "git status inside takes %.2f times as long (target 1.2)", median(inside)/median(outside))
		peak, _ := watchMemory(w, "exec", "--git", "write", "--", "sh", "-c", "for i in 1 2 3; do echo $i > tracked; git commit -qam $i; sleep 2; done")
		show(b, "three commits: launcher %.0f MB (target 150)", peak)
	})
}

func numbersIn(result lab.Result) (all []float64) {
	for word := range strings.FieldsSeq(result.OK().Stdout) {
		value, _ := strconv.ParseFloat(word, 64)
		all = append(all, value)
	}
	return all
}

func BenchmarkCommitsCross(b *testing.B) {
	onEngines(b, func(b *testing.B, w *lab.World) {
		const rounds = 10
		turns := func(own, other string) string {
			return "for n in $(seq " + strconv.Itoa(rounds) + "); do " + waitFor(hasCommit(other+"$n")) + "sleep 0.03; " + waitFor("git commit -q --allow-empty -m "+own+"$n 2>/dev/null") + "done"
		}
		run := startGit(w, "write", "touch ~/started; "+turns("agent", "user"))
		w.Host(waitFor("test -e " + w.AgentHome("_exec") + "/started")).OK()
		start := time.Now()
		w.Host("git commit -q --allow-empty -m user1; " + strings.ReplaceAll(turns("user", "agent"), "-m user$n", "-m user$((n + 1))")).OK()
		show(b, "a commit reaches the other side in %.2f s (target 2)", time.Since(start).Seconds()/(2*rounds))
		run.Result().OK()
	})
}
