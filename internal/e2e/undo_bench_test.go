package e2e

import (
	"testing"
	"time"
)

// BenchmarkUndo adds to those of the scan, which run with undo on.
func BenchmarkUndo(b *testing.B) {
	b.Run("small", func(b *testing.B) {
		w := project(b, "apptainer")
		w.Write("untracked", "mine")
		w.Sh("true").OK()
		times := race(61, ours(w, "exec", "true"), ours(w, "exec", "--no-undo", "true"), command(w, "apptainer", "exec", "--containall", sifOf(w), "true"))
		show(b, "%.2f times a bare apptainer exec of %.0f ms (target 1.15), and %.2f without undo", times[0]/times[2], times[2]*1000, times[1]/times[2])
	})
	b.Run("200000_deleted", func(b *testing.B) {
		w := project(b, "apptainer")
		fill(w, 200_000, 1000)
		w.Host("sleep 1; git add -A; git -c gc.auto=0 commit -qm all").OK()
		peak, _ := watchMemory(w, "exec", "--", "sh", "-c", "rm -r d*")
		began := time.Now()
		w.Run("undo").OK().Omits("cannot")
		show(b, "launcher %.0f MB (target 150), undo %.1f s", peak, time.Since(began).Seconds())
	})
}
