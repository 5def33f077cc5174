package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/lab"
)

// fill makes empty files, two directories deep.
func fill(w *lab.World, files, perDir int) {
	for i := range files {
		dir := w.Path(fmt.Sprintf("d%d/e%d", i/perDir/100, i/perDir))
		if i%perDir == 0 {
			w.Mkdir(dir)
		}
		w.Must(os.WriteFile(fmt.Sprintf("%s/file%d.txt", dir, i), nil, 0o644))
	}
}

// phases are the seconds before and after a run's command.
type phases struct{ start, exit []float64 }

func (p *phases) run(w *lab.World, prefix ...string) lab.Result {
	began := time.Now()
	result := w.Command(append(prefix, lab.Binary, "exec", "--", "date", "+%s%N")...).Result().OK()
	nanoseconds, _ := strconv.ParseInt(strings.TrimSpace(result.Stdout), 10, 64)
	command := time.Unix(0, nanoseconds)
	p.start, p.exit = append(p.start, command.Sub(began).Seconds()), append(p.exit, time.Since(command).Seconds())
	return result
}

// beyond returns the median seconds that p takes more than base.
func (p *phases) beyond(base *phases) (start, exit float64) {
	return median(p.start) - median(base.start), median(p.exit) - median(base.exit)
}

func BenchmarkScan(b *testing.B) {
	for _, perDir := range []int{10, 1000} {
		b.Run(fmt.Sprint("200000_files_by_", perDir), func(b *testing.B) {
			small, large := project(b, "apptainer"), project(b, "apptainer")
			fill(large, 200_000, perDir)
			large.Host("git add -A; git -c gc.auto=0 commit -qm all; sleep 1; git status").OK()
			var ours, base phases
			status := race(11, command(large, "git", "status"), func() { ours.run(large) }, func() { base.run(small) })[0]
			start, exit := ours.beyond(&base)
			peak, _ := watchMemory(large, "exec", "sleep", "3")
			show(b, "git status %.0f ms; start adds %.2f times that, exit %.2f (target 1.5); launcher %.0f MB", status*1000, start/status, exit/status, peak)
		})
	}
}

func BenchmarkScanOfHugeTree(b *testing.B) {
	if os.Getenv("LAB_HUGE") == "" {
		b.Skip("makes two million files; set LAB_HUGE=1")
	}
	for _, perDir := range []int{20, 2_000_000} {
		b.Run(fmt.Sprint("by_", perDir), func(b *testing.B) {
			small, large := project(b, "apptainer"), project(b, "apptainer")
			fill(large, 2_000_000, perDir)
			var ours, base phases
			race(3, func() { ours.run(large).Says("could not be read in time") }, func() { base.run(small) })
			start, exit := ours.beyond(&base)
			// The second repository comes once the first look at the whole tree is over.
			const plant = `for d in d0/e0/a d0/e0/b; do git init -q $d; git -C $d config core.pager x; t=$(date +%s%N)
				until ls $d/.git/config.set-aside-* >/dev/null 2>&1; do sleep .1; done; echo $((($(date +%s%N) - t) / 1000000)); sleep 5; done`
			peak, result := watchMemory(large, "exec", "--", "sh", "-c", plant)
			show(b, "start adds %.2f s (target 2), exit %.1f s; harmless after %v ms (target 5000); launcher %.0f MB (target 150)", start, exit, strings.Fields(result.Stdout), peak)
		})
	}
}

// BenchmarkScanOfSlowFilesystem delays the launcher's calls, and those of the engine too.
func BenchmarkScanOfSlowFilesystem(b *testing.B) {
	if _, err := exec.LookPath("strace"); err != nil {
		b.Skip("needs strace")
	}
	const calls = "newfstatat,openat,getdents64,readlinkat"
	slowly := []string{"strace", "-f", "--seccomp-bpf", "-o", os.DevNull, "-e", "trace=" + calls, "-e", "inject=" + calls + ":delay_enter=2ms"}
	small, large := project(b, "docker"), project(b, "docker")
	fill(large, 30_000, 10)
	var ours, base phases
	race(3, func() { ours.run(large, slowly...).Says("could not be read in time") }, func() { base.run(small, slowly...) })
	start, exit := ours.beyond(&base)
	show(b, "30,000 files at 2 ms a call: start adds %.2f s (target 2), exit %.1f s", start, exit)
}

func BenchmarkManyRepositories(b *testing.B) {
	onEngines(b, func(b *testing.B, w *lab.World) {
		small := project(b, w.Engine)
		w.Host("for i in $(seq 300); do git init -q r$i; done").OK()
		first := race(1, ours(w, "exec", "true"))[0]
		times := race(3, ours(w, "exec", "true"), ours(w, "exec", "--git", "write", "true"), ours(small, "exec", "true"))
		show(b, "300 repositories: first run %.2f s, then %.2f s, with git write %.2f s; one repository %.2f s", first, times[0], times[1], times[2])
	})
}
