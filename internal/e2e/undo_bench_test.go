package e2e

import (
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/lab"
)

// halves collects how long runs take before their command, and after it.
type halves struct{ start, exit []float64 }

func (h *halves) of(w *lab.World, flags ...string) func() {
	return func() {
		began := time.Now()
		nanoseconds, err := strconv.ParseInt(strings.TrimSpace(w.Sh("echo $$ >>d1/1; date +%s%N", flags...).OK().Stdout), 10, 64)
		w.Must(err)
		ran := time.Unix(0, nanoseconds)
		h.start, h.exit = append(h.start, ran.Sub(began).Seconds()), append(h.exit, time.Since(ran).Seconds())
	}
}

// withFiles commits so many thousands of files.
func withFiles(b *testing.B, thousands int) *lab.World {
	w := project(b, "apptainer")
	w.Host(`mkdir d1; for d in $(seq $1); do mkdir -p d$d; seq -f d$d/%g 1000 | xargs touch; done; sleep 1; git add -A; git commit -qm more --allow-empty`, strconv.Itoa(thousands)).OK()
	return w
}

func BenchmarkUndo(b *testing.B) {
	b.Run("small", func(b *testing.B) {
		w := project(b, "apptainer")
		w.Write("untracked", "mine")
		w.Sh("true").OK()
		times := race(61, ours(w, "exec", "true"), ours(w, "exec", "--no-undo", "true"), command(w, "apptainer", "exec", "--containall", sifOf(w), "true"))
		show(b, "%.2f times a bare apptainer exec of %.0f ms (target 1.15), and %.2f without undo", times[0]/times[2], times[2]*1000, times[1]/times[2])
	})
	b.Run("200000_files", func(b *testing.B) {
		small, large := withFiles(b, 0), withFiles(b, 200)
		var floor, on, off halves
		status := race(15, command(large, "git", "status"), floor.of(small), on.of(large), off.of(large, "--no-undo"))[0]
		for name, h := range map[string]halves{"with undo": on, "without": off} {
			show(b, "%s, start adds %.2f and exit %.2f times a git status of %.0f ms (target 1.5)",
				name, (median(h.start)-median(floor.start))/status, (median(h.exit)-median(floor.exit))/status, status*1000)
		}
		peak, _ := watchMemory(large, "exec", "--", "sh", "-c", "rm -r d*")
		began := time.Now()
		large.Run("undo").OK()
		show(b, "all deleted: launcher %.0f MB (target 150), undo %.1f s", peak, time.Since(began).Seconds())
	})
	b.Run("2000000_files", func(b *testing.B) {
		if os.Getenv("LAB_HUGE") == "" {
			b.Skip("takes minutes and two million inodes; set LAB_HUGE=1")
		}
		small, large := withFiles(b, 0), withFiles(b, 2000)
		var floor, on halves
		race(3, floor.of(small), on.of(large))
		peak, result := watchMemory(large, "exec", "--", "sh", "-c", "rm -r d1*")
		show(b, "start adds %.2f s (target 2); launcher %.0f MB (target 150)\n%s", median(on.start)-median(floor.start), peak, result.Stderr)
	})
}
