package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/agent-container/agent-container/internal/lab"
	"github.com/agent-container/agent-container/internal/paths"
)

// race runs the contenders in turn, round after round, and returns the median seconds of each.
// With more than two rounds, one more comes first to warm up.
func race(rounds int, contenders ...func()) []float64 {
	times := make([][]float64, len(contenders))
	for round := -min(1, rounds/3); round < rounds; round++ {
		for i, contender := range contenders {
			time.Sleep(150 * time.Millisecond) // so that nobody pays for another's teardown
			start := time.Now()
			if contender(); round >= 0 {
				times[i] = append(times[i], time.Since(start).Seconds())
			}
		}
	}
	medians := make([]float64, len(contenders))
	for i := range times {
		medians[i] = median(times[i])
	}
	return medians
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func show(b *testing.B, format string, args ...any) {
	b.ReportMetric(0, "ns/op")
	fmt.Printf("%-44s "+format+"\n", append([]any{strings.TrimPrefix(b.Name(), "Benchmark")}, args...)...)
}

// compare prints how many times faster ours is, beside the target if there is one.
func compare(b *testing.B, times []float64, target float64) {
	verdict := ""
	if speedup := times[1] / times[0]; target > 0 {
		verdict = fmt.Sprintf(" (target %.2f: %s)", target, map[bool]string{true: "met", false: "MISSED"}[speedup >= target])
	}
	show(b, "ours %.1f ms, baseline %.1f ms: %.2f times as fast%s", times[0]*1000, times[1]*1000, times[1]/times[0], verdict)
}

func command(w *lab.World, argv ...string) func() {
	return func() { w.Command(argv...).Result().OK() }
}

func ours(w *lab.World, args ...string) func() {
	return command(w, append([]string{lab.Binary}, args...)...)
}

// project is a usual one, so that every default protection has work to do.
func project(b *testing.B, engine string) *lab.World {
	w := lab.New(b, engine)
	w.Write(".mcp.json", "{}")
	w.Write(projectFile, "rw_dirs = ['.']\n")
	w.Repo()
	return w
}

// watchMemory is measureMemory for a command that must succeed.
func watchMemory(w *lab.World, args ...string) (peak float64, result lab.Result) {
	peak, result = measureMemory(w, args...)
	return peak, result.OK()
}

// measureMemory runs the product, and returns the launcher's peak in MB.
func measureMemory(w *lab.World, args ...string) (peak float64, result lab.Result) {
	run, done := w.Start(args...), make(chan lab.Result)
	go func() { done <- run.Result() }()
	for {
		select {
		case result = <-done:
			return peak, result
		case <-time.After(20 * time.Millisecond):
			peak = max(peak, peakMemory(run.Process.Pid))
		}
	}
}

func pullWithEngine(w *lab.World, ref, to string) {
	cmd := w.Command("apptainer", "-s", "pull", "--force", "--disable-cache", "--no-https", to, "docker://"+ref)
	cmd.Result().OK()
}

func size(path string) float64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return float64(info.Size())
}

func coldStart(b *testing.B, ref string, rounds int, target float64) {
	w := project(b, "apptainer")
	cache, peak := w.Outside+"/cache", 0.0
	w.Setenv("AGENT_CONTAINER_IMAGE=" + ref)
	round := 0
	compare(b, race(rounds, func() {
		round++
		w.Setenv(fmt.Sprint("AGENT_CONTAINER_CACHE_DIR=", cache, round))
		used, _ := watchMemory(w, "exec", "--", "/.agent-container/guest", "--version")
		peak = max(peak, used)
	}, func() {
		if pullWithEngine(w, ref, w.Outside+"/pulled.sif"); target == 0 { // the target's baseline is the pull alone
			command(w, "apptainer", "exec", "--containall", "--bind", lab.Binary+":/first", w.Outside+"/pulled.sif", "/first", "--version")()
		}
	}), target)
	show(b, "SIF %.0f MB, %.2f times the size; launcher %.0f MB", size(sifOf(w))/1e6, size(sifOf(w))/size(w.Outside+"/pulled.sif"), peak)
}

func BenchmarkColdImage(b *testing.B) {
	b.Run("1GB", func(b *testing.B) { coldStart(b, lab.Image(b, "big", "node"), 2, 12) })
	b.Run("tiny", func(b *testing.B) { coldStart(b, lab.Push("bench:tiny", layer(file("x", "x"))), 5, 0) })
	b.Run("200000_files", func(b *testing.B) {
		entries := make([]lab.Entry, 200_000)
		for i := range entries {
			entries[i] = file(fmt.Sprintf("d%d/f%d", i/200, i), strings.Repeat(rand.Text(), 1+i%40))
		}
		coldStart(b, lab.Push("bench:files", layer(entries...)), 1, 0)
	})
	b.Run("10GB", func(b *testing.B) {
		if os.Getenv("LAB_HUGE") == "" {
			b.Skip("takes ten minutes and 30 GB of disk; set LAB_HUGE=1")
		}
		var layers []v1.Layer
		for i := range 13 {
			layers = append(layers, lab.Variant(b, "big", byte(i)))
		}
		coldStart(b, lab.Push("bench:huge", layers...), 1, 0)
	})
}

func BenchmarkRepeat(b *testing.B) {
	w := project(b, "apptainer")
	ref := lab.Image(b, "big", "node")
	w.Setenv("AGENT_CONTAINER_IMAGE=" + ref)
	pulled := w.Outside + "/pulled.sif"
	pullWithEngine(w, ref, pulled)
	inPulled := []string{"apptainer", "-s", "exec", "--containall", "--bind", w.Outside, "--workdir", w.Outside, pulled}

	b.Run("apptainer", func(b *testing.B) {
		compare(b, race(101, ours(w, "exec", "--", "true"), command(w, "apptainer", "exec", "--containall", sifOf(w), "true")), 1/1.10)
	})
	b.Run("codex", func(b *testing.B) {
		w.Sh("npm install --prefix "+w.Outside+" @openai/codex", "--rw-dir", w.Outside).OK()
		compare(b, race(21, ours(w, "codex", "--", "--version"), command(w, append(inPulled, w.Outside+"/node_modules/.bin/codex", "--version")...)), 3.5)
	})
	b.Run("five_tools", func(b *testing.B) {
		const script = "node -e 0 && python3 -c 0 && git --version && echo 'int main(){}' | gcc -xc -o /tmp/a - && rg --version"
		compare(b, race(41, ours(w, "exec", "--", "sh", "-c", script), command(w, append(inPulled, "sh", "-c", script)...)), 1.7)
	})
}

func BenchmarkDocker(b *testing.B) {
	w := project(b, "docker")
	ref := lab.Image(b, "base", "node")
	w.Sh("true").OK()
	if bridged := os.Getenv("LAB_BRIDGED_DOCKER"); bridged != "" { // it cannot reach the registry
		w.Host(`docker save "$1" | docker -H "$2" load`, ref, bridged).OK()
		w.Setenv("DOCKER_HOST=" + bridged)
		defer command(w, "docker", "rmi", "-f", ref)()
	}
	compare(b, race(41, ours(w, "exec", "--", "true"), command(w, "docker", "run", "--rm", ref, "true")), 3)
}

func BenchmarkDryRun(b *testing.B) {
	w := project(b, "apptainer")
	w.Sh("true").OK()
	python := strings.TrimSpace(w.Host("python3 -c 'import sys; print(sys.executable)'").OK().Stdout) // past any shim
	compare(b, race(41, ours(w, "--dry-run"), command(w, python, "-c", "import argparse, tomllib, subprocess")), 2)
}

func BenchmarkStoredRuns(b *testing.B) {
	w := project(b, "apptainer")
	w.Sh("true").OK()
	w.Host(`cd "$1"; for i in $(seq 999); do id=$(printf %010x $i); cp -r $2 $id; sed -i s/$2/$id/ $id/state.json; done`, runsDir(w), storedRuns(w)[0].ID).OK()
	times := race(21, ours(w, "ps"), ours(w, "ps", "--all", "--json"), ours(w, "logs"))
	show(b, "%d runs: ps %.0f ms (target 100), as JSON %.0f ms, logs %.0f ms", len(storedRuns(w)), times[0]*1000, times[1]*1000, times[2]*1000)
}

func onEngines(b *testing.B, bench func(b *testing.B, w *lab.World)) {
	for _, engine := range lab.Engines {
		b.Run(engine, func(b *testing.B) { bench(b, project(b, engine)) })
	}
}

func BenchmarkManyMounts(b *testing.B) {
	onEngines(b, func(b *testing.B, w *lab.World) {
		w.StandIn()
		with := func(dirs int) func() {
			args := []string{"exec", "--skill-dir", fmt.Sprint(w.Outside, "/skills", dirs)}
			for i := range dirs {
				w.Mkdir(fmt.Sprint(w.Outside, "/d", i))
				w.Write(fmt.Sprint(args[2], "/a", i, "/SKILL.md"), "")
				w.Write(fmt.Sprint(args[2], "/b", i, "/SKILL.md"), "")
				args = append(args, []string{"--rw-dir", "--ro-dir"}[i%2], fmt.Sprint(w.Outside, "/d", i))
			}
			return ours(w, append(args, "true")...)
		}
		times := race(7, with(10), with(100), with(330))
		show(b, "30 mounts %.0f ms, 300 %.0f ms (%.1f times; linear is 10), 990 %.0f ms", times[0]*1000, times[1]*1000, times[1]/times[0], times[2]*1000)
	})
}

func BenchmarkGateway(b *testing.B) {
	onEngines(b, func(b *testing.B, w *lab.World) {
		block := make([]byte, 1<<20)
		server := w.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, _ = io.Copy(io.Discard, r.Body); r.URL.Path == "/large" {
				w.Header().Set("Content-Length", strconv.Itoa(2000*len(block)))
				for range 2000 {
					_, _ = w.Write(block)
				}
			}
		}))
		allow := []string{"exec", "--allow-host", server.Listener.Addr().String(), "--", "sh", "-c"}
		for name, tunnel := range map[string]string{"CONNECT": "-p", "HTTP": ""} {
			rate := "for i in 1 2 3; do curl -s " + tunnel + " -o /dev/null -w '%{speed_download} ' " + server.URL + "/large; done"
			first := "for i in $(seq 200); do curl -s " + tunnel + " -w '%{time_starttransfer} ' " + server.URL + "; done"
			peak, through := watchMemory(w, append(allow, rate)...)
			show(b, "%s: %.0f MB/s, direct %.0f MB/s (target 400); first byte +%.2f ms (target 2); launcher %.0f MB", name,
				median(numbersIn(through))/1e6, median(numbersIn(w.Host(rate)))/1e6,
				1000*(median(numbersIn(w.Run(append(allow, first)...)))-median(numbersIn(w.Host(first)))), peak)
		}
		address, expected := crowdServer(w)
		peak, result := watchMemory(w, "exec", "--allow-host", address, "--", "node", "-e", crowdScript, address)
		result.Prints(expected)
		show(b, "500 connections: launcher %.0f MB (target 100)", peak)

		const output = "head -c 1000000000 /dev/zero"
		seconds := race(3, func() { w.Host("agent-container exec -- " + output + " | cat >/dev/null").OK() })[0]
		show(b, "standard output: %.0f MB/s", 1000/seconds)
	})
}

func BenchmarkBatch(b *testing.B) {
	w := onSlurm(b)
	w.StandIn()
	w.Sh("true").OK()
	for _, count := range []int{100, 1000} {
		tasks := manyTasks(w, count)
		w.Must(paths.RemoveTree(w.Outside + "/calls"))
		times := race(1, ours(w, "batch", "run", "--slurm", "--slurm-arg=--hold", tasks), ours(w, "batch", "status"))
		show(b, "%d tasks: submit %.0f ms, status %.0f ms; Slurm calls: %v", count, times[0]*1000, times[1]*1000, strings.Fields(w.Read(w.Outside+"/calls")))
		w.Run("batch", "cancel").OK()
	}
}
