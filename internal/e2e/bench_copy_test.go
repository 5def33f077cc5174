package e2e

import (
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

func BenchmarkIgnoredFiles(b *testing.B) {
	onEngines(b, func(b *testing.B, small *lab.World) {
		large := project(b, small.Engine)
		var tasks [2]func()
		for i, w := range []*lab.World{large, small} {
			w.StandIn()
			w.Host("echo env/ > .gitignore; git add -A; git commit -qm ignore; mkdir -p env/d1; echo x > env/d1/xaaaa").OK()
			tasks[i] = ours(w, "batch", "run", tasksFile(w, task("t", "echo x | tee -a tracked env/d1/xaaaa env/new")))
		}
		large.Host("for d in $(seq 300); do mkdir -p env/d$d; head -c 6400000 /dev/urandom | (cd env/d$d; split -a4 -b32000); done; sync").OK()
		times := race(11, tasks[:]...)
		show(b, "a task with 60,000 ignored files %.0f ms, without %.0f ms: %.2f times as long (target 2)", times[0]*1000, times[1]*1000, times[0]/times[1])
		if small.Engine != "docker" {
			return
		}
		// With a raw option, Docker gets no overlay. Both sides remove their copy.
		compare(b, race(3, ours(large, "batch", "run", "--engine-arg=--label=a", large.Outside+"/tasks.toml"),
			command(large, "sh", "-c", "cp -a . ../copy && rm -rf ../copy")), 1)
	})
}

func BenchmarkLargeResults(b *testing.B) {
	onEngines(b, func(b *testing.B, w *lab.World) {
		w.StandIn()
		for _, c := range []struct{ what, script string }{
			{"log", `yes '{"kind":"say","words":"` + strings.Repeat("x", 1000) + `"}' | head -c 1100000000; exit 1`},
			{"binary result", "head -c 1000000000 /dev/urandom > binary"},
			{"text result", "seq 110000000 > text"},
		} {
			peak := 0.0
			for _, args := range [][]string{{"run", tasksFile(w, task("t", c.script))}, {"status"}, {"diff", "--stat"}, {"apply", "t"}} {
				used, _ := measureMemory(w, append([]string{"batch"}, args...)...)
				peak = max(peak, used)
			}
			show(b, "a 1 GB %s, from run to apply: launcher %.0f MB (target 100)", c.what, peak)
			w.Host("git clean -qf; agent-container clean --batches --unapplied --cache-dir $1", w.Outside).OK()
		}
	})
}
