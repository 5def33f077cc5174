package e2e

import (
	"embed"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/lab"
)

//go:embed testdata/network
var networkFiles embed.FS

// With PROBE_URL set, the suite's own binary is a Go client with Go's own resolver.
func init() {
	if url := os.Getenv("PROBE_URL"); url != "" {
		net.DefaultResolver.PreferGo = true
		fmt.Print(get(url))
		os.Exit(0)
	}
}

// networkFile writes one of testdata/network into a directory, and returns its path.
func networkFile(w *lab.World, dir, name string) string {
	content, err := networkFiles.ReadFile("testdata/network/" + name)
	w.Must(err)
	w.Write(dir+"/"+name, string(content))
	return dir + "/" + name
}

func needPrograms(w *lab.World, programs ...string) {
	w.TB.Helper()
	for _, program := range programs {
		lab.Need(w.TB, lab.Have(program), program)
	}
}

// withServices starts testdata/network/services.py in the project. What it returns lists what they have heard since the last call.
func withServices(w *lab.World, campus lab.Campus) (heard func() []string) {
	needPrograms(w, "/usr/bin/python3")
	campus.Serve("exec /usr/bin/python3 "+networkFile(w, w.Outside, "services.py"), true)
	lab.Eventually(w.TB, "the services listen", func() bool { return w.Exists("heard") })
	return func() []string {
		campus.Host("printf last >/dev/tcp/127.0.0.1/7001; until grep -q last heard; do sleep .02; done; sleep .1").OK()
		lines := strings.Split(strings.TrimSpace(w.Read("heard")), "\n")
		w.Write("heard", "")
		return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(lines))), func(line string) bool { return line == "last" })
	}
}

func TestClientsNeedNoProxySetting(t *testing.T) {
	lab.OnFences(t, func(t *testing.T, w *lab.World) {
		needPrograms(w, "/usr/sbin/sshd", "psql", "redis-server", "mvn", "chromium", "musl-gcc")
		tools := []string{"--image", "host", "--rw-dir", ".", "--ro-dir", w.Outside, "--ro-dir", lab.File(t, "python-tools"), "--ro-dir", lab.File(t, "layer")}
		w.Sh("true", tools...).OK()
		self, _ := os.Executable()
		w.Host(`cd "$1"; cp "$2" go-client; musl-gcc -static -o musl-client "$3"`, w.Outside, self, networkFile(w, w.Outside, "client.c")).OK()
		w.OnCampus().Serve("cd "+w.Outside+"; exec "+networkFile(w, w.Outside, "servers.sh")+" >servers.log 2>&1", false)
		lab.Eventually(t, "the servers listen", func() bool { return w.Exists(w.Outside + "/ready") })
		w.Setenv("SSH_AUTH_SOCK=" + w.Outside + "/agent.socket")
		for _, dir := range []string{"/etc/maven", "/etc/chromium.d", "/etc/fonts"} {
			tools = append(tools, "--ro-dir", dir)
		}
		w.Sh(networkFile(w, w.Outside, "clients.sh")+" public.test "+w.Outside+" "+os.Getenv("LAB"), append(tools, "--ssh-agent")...).OK().
			Prints("ssh\ngit\npsql\nredis\naiohttp\nnode\nc-ares\ngo\nmusl\npip\nnpm\nmicromamba\nmaven\nchromium\n")
		// The agent's socket is in a listed directory, and only the flag opens it.
		w.Sh("SSH_AUTH_SOCK="+w.Outside+"/agent.socket ssh-add -l", tools...).Exits(2)
		w.Sh("SSH_AUTH_SOCK=/tmp/named ssh-add -l", append(tools, "--mount", w.Outside+"/agent.socket:/tmp/named")...).OK()
	})
}

func TestPolicyJudgesEveryConnection(t *testing.T) {
	lab.OnFences(t, func(t *testing.T, w *lab.World) {
		w.Sh("true").OK()
		heard := withServices(w, w.OnCampus())
		const script = `for h in public.test 192.0.2.8 node.test login.test secret.test; do bash -c "printf $h >/dev/tcp/$h/7001" 2>&1 | head -1; done`
		expect := func(flags string, want ...string) lab.Result {
			t.Helper()
			result := w.Sh(script, strings.Fields(flags)...).OK()
			if got := heard(); !slices.Equal(got, want) {
				t.Errorf("with %q the host heard %q, want %q: %s", flags, got, want, result)
			}
			return result
		}
		expect("", "192.0.2.8", "asked secret", "public.test").
			Says("Permission denied", "secret.test: Name or service not known", "--allow-host node.test:7001\n", "--allow-host login.test:7001\n")
		expect("--network allowlist --allow-host node.test:7001", "node.test").Says("--allow-host secret.test:7001\n", "--allow-host 192.0.2.8:7001\n")
		expect("--network none --allow-host node.test").Says("--network allowlist --allow-host public.test:7001\n")
		expect("--deny-host 192.0.2.0/28 --deny-host secret.test --allow-host public.test --allow-host login.test", "login.test").
			Says("blocked by deny_hosts:\n", "public.test:7001").Omits("--allow-host public.test")
		w.Sh("true", "--deny-host", "public.test", "--network", "host").Refused("deny_hosts")

		// With a timeout, Python connects as an event loop does.
		w.Sh(`python3 -c "
import socket
for timeout in None, 5:
    try: socket.create_connection(('public.test', 9), timeout)
    except OSError as e: print(type(e).__name__)"`, "--image", "host").OK().Prints("ConnectionRefusedError\nConnectionRefusedError\n")
	})
}

func TestConnectionsCrossTheSitesProxy(t *testing.T) {
	lab.OnFences(t, func(_ *testing.T, w *lab.World) {
		w.Sh("true").OK()
		server := w.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, r.Host) })).Listener.Addr().String()
		w.Setenv("HTTPS_PROXY="+siteProxy(w, server), "HTTP_PROXY="+siteProxy(w, server))
		w.Sh("env -i curl -sS http://far.test:5432 http://far.test", "--network", "allowlist", "--allow-host", "far.test").OK().Prints("far.test:5432\nfar.test\n")
	})
}

func TestLocalhostBehavesAsOutside(t *testing.T) {
	lab.OnFences(t, func(_ *testing.T, w *lab.World) {
		w.Sh("hostname; getent hosts sandbox | cut -d' ' -f1", "--network", "host").OK().Prints("sandbox\n127.0.0.1\n")
		w.Sh("true", "--image", "host").OK()
		script := "/usr/bin/python3 " + networkFile(w, w.Project, "localhost.py")
		w.Sh(script, "--image", "host").OK().Prints(w.OnCampus().Host(script).OK().Stdout)
	})
}

func TestMCPServerUnderCodexHasNetwork(t *testing.T) {
	lab.OnFences(t, func(_ *testing.T, w *lab.World) {
		withAgent(w, realAgents[1])
		w.Setenv("HTTP_PROXY=" + siteProxy(w, w.Serve(saying("from afar")).Listener.Addr().String()))
		w.Write("server", "#!/bin/sh\nenv | grep -ci _proxy > proxies; curl -sS http://far.test > part && mv part fetched\n")
		w.Run("codex", "--network", "allowlist", "--allow-host", "far.test", "--cli-option=-c", `--cli-option=mcp_servers.own.command="`+w.Path("server")+`"`,
			"-p", "RUN: for i in $(seq 100); do test -e fetched || sleep .1; done").OK()
		w.Expect("proxies", "0\n")
		w.Expect("fetched", "from afar")
	})
}

func TestUnreachableAPIEndsHeadlessRun(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		withAgent(w, realAgents[0])
		w.Setenv("ANTHROPIC_BASE_URL=http://127.0.0.2:9")
		began := time.Now()
		w.Run("claude", "-p", "ping").Exits(1).Says("the model's API cannot be reached", "127.0.0.2:9", "connection refused")
		if time.Since(began) > 2*time.Minute {
			t.Error("the run ended only once the agent gave up")
		}
	})
}
