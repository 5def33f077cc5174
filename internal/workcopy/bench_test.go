package workcopy

import (
	"fmt"
	"os"
	"os/exec"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/paths"
)

// fill writes distinct files, 20 to a directory.
func fill(b *testing.B, root string, files, size int) {
	b.Helper()
	data := noise(size)
	for i := range files {
		dir := fmt.Sprint(root, "/package-", i/400, "/module-", i/20)
		if i%20 == 0 {
			check(b, os.MkdirAll(dir, 0o755))
		}
		copy(data, fmt.Sprint(i, root))
		check(b, os.WriteFile(fmt.Sprint(dir, "/file-", i, ".js"), data, 0o644))
	}
	unix.Sync()
}

func BenchmarkLargeIgnoredDirectory(b *testing.B) {
	f := newFixture(b, "echo node_modules >.gitignore")
	fill(b, f.root+"/src", 100, 4000)
	fill(b, f.root+"/node_modules", 60_000, 32_000)
	measure := func(name string, run func()) {
		b.Run(name, func(b *testing.B) {
			f.t = b
			for b.Loop() {
				run()
				b.StopTimer()
				for _, dir := range []string{f.baseDir, f.to, fmt.Sprint(f.home, "/scratch", f.copies)} {
					check(b, paths.RemoveTree(dir))
				}
				unix.Sync()
				b.StartTimer()
			}
		})
	}
	f.limits = defaultLimits
	measure("overlay", func() { f.start().capture(true) })
	f.limits.Overlays = 0
	measure("checkout", func() { f.start() })
	measure("cp", func() { check(f.t, exec.CommandContext(b.Context(), "cp", "-a", f.root, f.to).Run()) })
}

// peak reports the time of a step, and the most memory that Go held during it.
func peak(b *testing.B, name string, step func()) {
	b.Helper()
	debug.FreeOSMemory()
	done, result := make(chan struct{}), make(chan uint64)
	go func() {
		samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		for most := uint64(0); ; {
			metrics.Read(samples)
			most = max(most, samples[0].Value.Uint64()-samples[1].Value.Uint64())
			select {
			case <-done:
				result <- most
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	}()
	start := time.Now()
	step()
	b.ReportMetric(float64(time.Since(start).Milliseconds()), name+"-ms")
	close(done)
	b.ReportMetric(float64(<-result>>20), name+"-MB")
}

func BenchmarkManyFilesInTheProject(b *testing.B) {
	f := newFixture(b, "")
	fill(b, f.root, 200_000, 100)
	for b.Loop() {
		peak(b, "snapshot", func() { f.snapshot() })
		peak(b, "checkout", func() { f.checkout(nil) })
		f.agent("echo new >package-0/module-0/file-0.js")
		peak(b, "final", func() { f.capture(true) })
	}
}

func BenchmarkResult(b *testing.B) {
	for _, shape := range []struct{ files, size int }{{200_000, 100}, {64, 16 << 20}} {
		b.Run(fmt.Sprint(shape.files, "x", shape.size), func(b *testing.B) {
			for b.Loop() {
				f := newFixture(b, "").start()
				fill(b, f.copy.Dir, shape.files, shape.size)
				outwaitRace()
				peak(b, "first", func() { f.capture(false) })
				peak(b, "idle", func() { f.capture(false) })
				f.agent("echo new >one")
				peak(b, "next", func() { f.capture(false) })
				peak(b, "final", func() { f.capture(true) })
			}
		})
	}
}
