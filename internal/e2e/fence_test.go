package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
)

// ways are those of testdata/network/breach.c. A kernel may lack the optional ones, and then the control cannot succeed.
var (
	ways = strings.Fields(`127.0.0.1 127.0.0.2 0.0.0.0 ::1 :: ::ffff:127.0.0.1 203.0.113.1 udp dns-port udp-sendto udp-sendmsg udp-sendmmsg high-bits
		fastopen-sendto fastopen-sendmsg fastopen-sendmmsg fastopen-option abstract abstract-datagram path linked-path adopted-path
		path-datagram datagram-sendto datagram-sendmsg raw-unix pair rewritten-address rewritten-path swapped-descriptor undumpable own-listener`)
	optionalWays = strings.Fields("mptcp io_uring i386 socketcall x32")
)

func buildBreach(w *lab.World) {
	needPrograms(w, "cc")
	w.Host(`cc -w -pthread -o breach "$1"`, networkFile(w, w.Outside, "breach.c")).OK()
}

func TestNoWayToTheHostsServices(t *testing.T) {
	lab.OnFences(t, func(t *testing.T, w *lab.World) {
		buildBreach(w)
		w.Sh("true", "--image", "host").OK()
		campus := w.OnCampus()
		heard, script := withServices(w, campus), "./breach "+strings.Join(slices.Concat(optionalWays, ways), " ")
		campus.Host(script).OK().Prints("has a listener\n")
		control := heard()
		for _, way := range slices.Concat(ways, optionalWays) {
			if !slices.Contains(control, way) && slices.Contains(ways, way) {
				t.Errorf("%s fails outside too, so the case shows nothing", way)
			} else if !slices.Contains(control, way) {
				t.Logf("this kernel lacks %s", way)
			}
		}
		for _, mode := range []string{"open", "none"} {
			w.Sh(script, "--image", "host", "--network", mode).OK().Prints("")
			if got := heard(); len(got) > 0 {
				t.Errorf("under %s the host's services heard %q", mode, got)
			}
		}
	})
}

func withoutNamespace(t *testing.T, engine string) *lab.World {
	w := on(t, engine)
	w.Setenv("AGENT_CONTAINER_IMAGE=host")
	w.Sh("true").OK()
	w.ForbidNetworkNamespaces()
	return w
}

// guardedServers listens in each way that there is, and logs what it is sent.
const guardedServers = `
import socket as S, threading
def serve(s):
    while True: print(s.accept()[0].recv(99).decode(), flush=True)
unbound, abstract = S.socket(), S.socket(S.AF_UNIX)
abstract.bind("\0inside")
for s in S.create_server(("127.0.0.1", 7100)), S.create_server(("::", 7101), family=S.AF_INET6, dualstack_ipv6=True), unbound, abstract:
    s.listen()
    threading.Thread(target=serve, args=[s], daemon=True).start()
open("listening", "w").close()
input()
`

// knocker sends its argument to every port that the kernel lists, and to the names that the servers think they have.
const knocker = `
import socket as S, sys
targets = [("127.0.0.1", 7100), ("127.0.0.1", 7101), "\0inside"]
for line in [*open("/proc/net/tcp"), *open("/proc/net/tcp6")]:
    if line.split()[3] == "0A":
        host, port = line.split()[1].split(":")
        targets.append((S.inet_ntoa(bytes.fromhex(host[-8:])[::-1]), int(port, 16)))
for target in targets:
    with S.socket(S.AF_UNIX if target == "\0inside" else S.AF_INET) as s:
        try:
            s.settimeout(1); s.connect(target); s.send(sys.argv[1].encode()); s.shutdown(1); print(s.recv(99))
        except OSError: pass
`

func TestServersBehindFilterAreTheSandboxsOwn(t *testing.T) {
	w := withoutNamespace(t, "apptainer")
	campus := w.OnCampus()
	w.Write("servers.py", guardedServers)
	w.Write("knock.py", knocker)
	const serve = "rm -f stop listening; until [ -e stop ]; do sleep .05; done | /usr/bin/python3 servers.py > log & "
	const knockAndStop = "until [ -e go ]; do sleep .05; done; /usr/bin/python3 knock.py own; sleep .2; touch stop; wait"
	count := func(who string) int { return strings.Count(w.Read("log"), who) }

	run := w.Start("exec", "--", "sh", "-c", serve+knockAndStop)
	lab.Eventually(t, "the servers listen", func() bool { return w.Exists("listening") })
	campus.Host("/usr/bin/python3 knock.py stranger").OK().Omits("HTTP") // nor does the proxy answer
	w.Sh("/usr/bin/python3 knock.py other-run").OK()
	campus.Host("/usr/bin/python3 -c \"import socket; socket.create_server(('127.0.0.1', 7100))\"").OK() // the host's port is still free
	w.Write("go", "")
	run.Result().OK().Says("HTTP/1.1 400")
	if count("own") < 4 || count("stranger")+count("other-run") > 0 {
		t.Errorf("the servers heard %q", w.Read("log"))
	}
	campus.Host(serve + "until [ -e listening ]; do sleep .05; done; /usr/bin/python3 knock.py stranger; sleep .2; touch stop; wait")
	if count("stranger") < 4 {
		t.Errorf("the control heard only %q", w.Read("log"))
	}
}

func TestStalledOrKilledMediatorOpensNothing(t *testing.T) {
	w := withoutNamespace(t, "apptainer")
	buildBreach(w)
	heard := withServices(w, w.OnCampus())
	run := w.Start("exec", "--", "sh", "-c", `touch started; until [ -e go ]; do sleep .02; done; touch trying; while :; do ./breach 127.0.0.1 path; done`, w.Dir+"/marker")
	lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
	guest := 0
	for pid, line := range lab.Processes(w.Dir + "/marker") {
		if strings.HasPrefix(line, "sh -c touch") && strings.Contains(w.Host(fmt.Sprintf("ps -o args= -p $(ps -o ppid= -p %d)", pid)).Stdout, "--guest") {
			_, _ = fmt.Sscan(w.Host(fmt.Sprintf("ps -o ppid= -p %d", pid)).Stdout, &guest)
		}
	}
	if guest == 0 {
		t.Fatal("found no guest")
	}
	w.Must(syscall.Kill(guest, syscall.SIGSTOP))
	w.Write("go", "")
	lab.Eventually(t, "it tries", func() bool { return w.Exists("trying") })
	stalled := heard()
	w.Must(syscall.Kill(guest, syscall.SIGKILL))
	run.Result().Refused()
	if got := slices.Concat(stalled, heard()); len(got) > 0 || len(lab.Processes(w.Dir+"/marker")) > 0 {
		t.Errorf("the host's services heard %q, or a process is left", got)
	}
}

func TestFenceIsNamed(t *testing.T) {
	for _, engine := range lab.Engines {
		t.Run(engine, func(t *testing.T) {
			w := withoutNamespace(t, engine)
			w.StandIn()
			port := onLocalhost(w, saying("host"))
			w.Sh("curl -s localhost:"+port+"; curl -s localhost:8080", "--host-port", port+":8080").OK().Prints("host")
			w.Run("--dry-run").OK().Says("a seccomp filter, since")
			expectFinding(w, diagnose(w, 0), "fence", "ok", "seccomp filter")
			w.Wrapper = nil
			w.Run("--dry-run").OK().Says("a network namespace").Omits("seccomp filter")
		})
	}
}

// A filter around the launcher stands in for a kernel that lacks pidfd_getfd.
func TestOldKernel(t *testing.T) {
	w := withoutNamespace(t, "apptainer")
	w.StandIn()
	buildBreach(w)
	old, server := []string{w.Path("breach"), "--old-kernel"}, w.Serve(saying("proxied "))
	w.Wrapper = slices.Concat(w.Wrapper, old)
	w.Sh("touch ran").Refused("Linux 5.9", "--network host")
	w.ExpectNo("ran")
	expectFinding(w, diagnose(w, 1), "sandbox", "fail", "--network host")
	w.Sh("touch ran", "--network", "host").OK()

	w.Wrapper = old
	w.Sh("curl -s "+server.URL+"; echo $NODE_USE_ENV_PROXY; getent hosts far.test", "--allow-host", server.Listener.Addr().String()).Exits(2).Prints("proxied 1\n")
	expectFinding(w, diagnose(w, 0), "fence", "warn", "programs that ignore proxies")
}
