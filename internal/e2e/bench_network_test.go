package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// With PROBE_SERVE set, the suite's own binary is a fast web server on that address.
func init() {
	address := os.Getenv("PROBE_SERVE")
	if address == "" {
		return
	}
	block := make([]byte, 1<<20)
	panic(http.ListenAndServe(address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:gosec // only the benchmark reaches it
		_, _ = io.Copy(io.Discard, r.Body)
		blocks, _ := strconv.Atoi(r.URL.Path[1:])
		w.Header().Set("Content-Length", strconv.Itoa(blocks*len(block)))
		for range blocks {
			_, _ = w.Write(block)
		}
	})))
}

const (
	// timeConnections makes 1,000, and prints the median seconds until one is made, and until its first answer.
	timeConnections = `/usr/bin/python3 -c "
import socket, statistics, time
address, made, answered = (socket.gethostbyname('public.test'), 8080), [], []
for _ in range(1000):
    began = time.perf_counter()
    with socket.socket() as s:
        s.connect(address); made.append(time.perf_counter() - began)
        s.send(b'GET /0 HTTP/1.0\r\n\r\n'); s.recv(999); answered.append(time.perf_counter() - began)
print(statistics.median(made), statistics.median(answered))"`
	// holdConnections opens 500, downloads 1 MB on each, and prints the guest's peak memory in kB.
	holdConnections = `/usr/bin/python3 -c "
import socket, threading
all = [socket.create_connection(('public.test', 8080)) for _ in range(500)]
def download(s):
    s.send(b'GET /1 HTTP/1.0\r\n\r\n')
    while s.recv(1 << 16): pass
threads = [threading.Thread(target=download, args=[s]) for s in all]
for t in threads: t.start()
for t in threads: t.join()"; awk '/VmHWM/ {print $2}' /proc/1/status`
	// ordinaryWork reads many files and compiles one. onlyCalls is a million system calls that do next to nothing.
	ordinaryWork = "grep -rc include /usr/include /usr/share/doc; echo '#include <regex>' | c++ -xc++ -fsyntax-only -"
	onlyCalls    = "dd if=/dev/zero bs=1 count=500000"
)

func BenchmarkMediator(b *testing.B) {
	for _, fence := range []string{"apptainer", "docker", "apptainer_no_namespace"} {
		b.Run(fence, func(b *testing.B) {
			engine, _, asFence := strings.Cut(fence, "_")
			w := lab.New(b, engine)
			w.Setenv("AGENT_CONTAINER_IMAGE=host")
			w.Sh("true").OK()
			if asFence {
				w.ForbidNetworkNamespaces()
			}
			campus := w.OnCampus()
			self, _ := os.Executable()
			campus.Serve("PROBE_SERVE=:8080 exec "+self, false)
			campus.Host("until curl -s public.test:8080; do sleep .05; done").OK()

			inside, direct := numbersIn(w.Sh(timeConnections)), numbersIn(campus.Host(timeConnections))
			show(b, "a connection adds %.2f ms (target 1), or %.2f ms with its first answer", 1000*(inside[0]-direct[0]), 1000*(inside[1]-direct[1]))
			var mediated, proxied []float64
			download := func(option string) []float64 {
				return numbersIn(w.Sh(fmt.Sprintf("curl -s %s -o /dev/null -w '%%{speed_download}' public.test:8080/1000", option)).OK())
			}
			for range 7 {
				mediated, proxied = append(mediated, download("--noproxy '*'")...), append(proxied, download("-p")...)
			}
			show(b, "download %.0f MB/s, through the proxy %.0f MB/s", median(mediated)/1e6, median(proxied)/1e6)
			withAndWithoutFilter := func(script string) (float64, float64) {
				var filtered, unfiltered []float64
				for range 15 {
					filtered = append(filtered, numbersIn(w.Run("exec", "--", "bash", "-c", timed(script)))...)
					unfiltered = append(unfiltered, numbersIn(w.Run("exec", "--network", "host", "--", "bash", "-c", timed(script)))...)
				}
				return median(filtered), median(unfiltered)
			}
			work, workAlone := withAndWithoutFilter(ordinaryWork)
			calls, callsAlone := withAndWithoutFilter(onlyCalls)
			show(b, "work takes %.3f times as long as with no filter (target 1.02); a system call %+.0f ns", work/workAlone, (calls-callsAlone)*1000)
			peak, result := watchMemory(w, "exec", "--", "sh", "-c", holdConnections)
			show(b, "500 connections: launcher %.0f MB, guest %.0f MB (target 100)", peak, numbersIn(result)[0]/1000)
		})
	}
}
