package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/lab"
)

func BenchmarkExecIn(b *testing.B) {
	for _, engine := range lab.Engines {
		b.Run(engine, func(b *testing.B) {
			w := project(b, engine)
			run := detached(w, "exec", "--name", "live", "sleep", "600")
			var bare func()
			if engine == "docker" {
				bare = command(w, "docker", "exec", strings.TrimSpace(lab.Docker("ps", "-q", "--filter", "label=agent-container.run="+run.ID)), "true")
			} else {
				pullWithEngine(w, w.Getenv("AGENT_CONTAINER_IMAGE"), w.Outside+"/bare.sif")
				w.Command("apptainer", "instance", "start", w.Outside+"/bare.sif", run.ID).Result().OK()
				b.Cleanup(command(w, "apptainer", "instance", "stop", run.ID))
				bare = command(w, "apptainer", "exec", "instance://"+run.ID, "true")
			}
			compare(b, race(31, ours(w, "exec", "--in", "live", "--", "true"), bare), 5)
		})
	}
}

// cpuTime is how long a process's threads have run, to the nanosecond.
func cpuTime(pid int) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, thread := range threads {
		var ran time.Duration
		stat, _ := os.ReadFile(thread)
		_, _ = fmt.Sscan(string(stat), &ran)
		total += ran
	}
	return total
}

func residentMB(pid int) float64 {
	var size, resident int
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	_, _ = fmt.Sscan(string(stat), &size, &resident)
	return float64(resident*os.Getpagesize()) / 1e6
}

// BenchmarkIdleSupervisors gives each watcher work: a repository that is written, hidden files, a login, and 500 directories.
func BenchmarkIdleSupervisors(b *testing.B) {
	const supervisors, period = 50, time.Minute
	for _, engine := range lab.Engines {
		b.Run(engine, func(b *testing.B) {
			w := project(b, engine)
			w.StandIn()
			w.Write(".env", "")
			w.Write(w.AgentHome("standin")+"/.standin/login", "made-up")
			for i := range 500 {
				w.Mkdir(fmt.Sprintf("src/%d/%d", i%20, i))
			}
			var pids []int
			for i := range supervisors {
				pids = append(pids, detached(w, "run", "--name", strconv.Itoa(i), "--git", "write", "--hide", ".env", "-p", "exec sleep 3600").Owner().PID())
			}
			used := func() (total time.Duration) {
				for _, pid := range pids {
					total += cpuTime(pid)
				}
				return total
			}
			time.Sleep(20 * time.Second)
			before, largest := used(), 0.0
			time.Sleep(period)
			share := float64(used()-before) / float64(period) / supervisors
			for _, pid := range pids {
				largest = max(largest, residentMB(pid))
			}
			show(b, "each of %d uses %.3f%% of a core, and the largest %.1f MB (target 30)", supervisors, 100*share, largest)
		})
	}
}
