package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agent-container/agent-container/internal/lab"
	"github.com/agent-container/agent-container/internal/wire"
)

func saying(text string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) })
}

// onLocalhost serves on 127.0.0.1, and returns the port.
func onLocalhost(w *lab.World, handler http.Handler) string {
	server := httptest.NewServer(handler)
	w.TB.Cleanup(server.Close)
	return server.URL[strings.LastIndex(server.URL, ":")+1:]
}

func freePort() string {
	server := httptest.NewServer(nil)
	defer server.Close()
	return server.URL[strings.LastIndex(server.URL, ":")+1:]
}

// refusingProxy stands in for the site's, so that no test traffic leaves this host.
func refusingProxy(w *lab.World) string {
	return w.Serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })).URL
}

// siteProxy wants a password, and sends every name to one server, as a proxy with its own DNS would.
func siteProxy(w *lab.World, server string) string {
	forward := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Host = server }, Transport: &http.Transport{}}
	proxy := w.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("me:pass@word")):
			w.WriteHeader(http.StatusProxyAuthRequired)
		case r.Method != http.MethodConnect:
			forward.ServeHTTP(w, r)
		default:
			upstream, err := (&net.Dialer{}).DialContext(r.Context(), "tcp", server)
			client, _, hijackErr := http.NewResponseController(w).Hijack()
			if err == nil && hijackErr == nil {
				fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
				wire.Join(client, upstream)
			}
		}
	}))
	return strings.Replace(proxy.URL, "//", "//me:pass%40word@", 1)
}

// privateTLS serves HTTPS for example.com under a CA of its own, and adds that to the host's bundle.
func privateTLS(w *lab.World, handler http.Handler) string {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	w.TB.Cleanup(server.Close)
	w.Write(w.Outside+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	w.Setenv("SSL_CERT_FILE=" + w.Outside + "/ca.pem")
	return server.Listener.Addr().String()
}

func get(url string) string {
	response, err := http.Get(url) //nolint:noctx // the sandbox's end closes it
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func TestHostLoopbackIsClosedUntilOpened(t *testing.T) {
	lab.OnFences(t, func(_ *testing.T, w *lab.World) {
		one, two := onLocalhost(w, saying("one")), onLocalhost(w, saying("two"))
		direct := fmt.Sprintf("curl -fs localhost:%s; curl -fs localhost:%s; true", one, two)
		proxied := fmt.Sprintf("curl -fs --noproxy '' http://localhost:%s; curl -fs --noproxy '' http://localhost:%s; true", one, two)
		w.Sh(direct + "; " + proxied).OK().Prints("").Says("--allow-host localhost:" + one)
		w.Sh(direct, "--host-port", one).OK().Prints("one")
		w.Sh("curl -fs localhost:8080", "--host-port", two+":8080").OK().Prints("two")
		w.Sh(direct+"; "+proxied, "--allow-host", "localhost:"+two).OK().Prints("two")
		w.Sh(direct, "--network", "host").OK().Prints("onetwo")
		w.Sh(proxied+"; env | grep -ci _proxy; true", "--network", "none", "--allow-host", "localhost:"+two).OK().Prints("0\n")
	})
}

func TestAllowlistExplainsAndLogs(t *testing.T) {
	lab.OnFences(t, func(_ *testing.T, w *lab.World) {
		allowed, other := w.Serve(saying("in")), w.Serve(saying("out"))
		flags := []string{"--network", "allowlist", "--allow-host", allowed.Listener.Addr().String()}
		w.Sh("curl -s "+allowed.URL+"; curl -s "+other.URL+"; curl -sv https://blocked.test 2>&1 | grep 403", flags...).OK().Omits("out").
			Says("inblocked by agent-container", "403 blocked by agent-container: blocked.test is not on the allowlist",
				"  --allow-host blocked.test\n", "--allow-host "+other.Listener.Addr().String())
		w.Sh(`S="socks5h://${HTTP_PROXY#http://}"; curl -s -x $S `+allowed.URL+"; curl -s -x $S "+other.URL+" || echo refused", flags...).OK().Prints("inrefused\n")
		w.Host("cat ~/.local/share/agent-container/logs/*").OK().Says("allowed "+allowed.Listener.Addr().String(), "blocked blocked.test:443")
	})
}

func TestToolsWorkThroughGateway(t *testing.T) {
	lab.OnFences(t, func(_ *testing.T, w *lab.World) {
		w.Repo()
		w.Host(`cd "$1"; git clone -q --bare "$2" repo.git; git -C repo.git update-server-info
			mkdir package; echo '{"name":"tiny","version":"1.0.0"}' >package/package.json; echo 'console.log("installed")' >package/index.js; tar czf tiny.tgz package`, w.Outside, w.Project).OK()
		const site = "example.com"
		w.Write(w.Outside+"/tiny", `{"name":"tiny","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"tiny","version":"1.0.0","dist":{"tarball":"https://`+site+`/tiny.tgz"}}}}`)
		w.Sh("true").OK()
		w.Setenv("HTTPS_PROXY="+siteProxy(w, privateTLS(w, http.FileServer(http.Dir(w.Outside)))),
			"HTTP_PROXY="+siteProxy(w, w.Serve(saying("plain\n")).Listener.Addr().String()))
		script := `set -e; cd /tmp; git clone -q https://` + site + `/repo.git; cat repo/tracked; curl -fsS http://` + site + `; curl -fsS https://` + site + `/package/index.js; env`
		if w.Getenv("AGENT_CONTAINER_IMAGE") != "host" {
			script += `; npm install -s --no-audit --registry https://` + site + ` tiny; node -e 'require("tiny"); fetch("https://` + site + `/tiny").then(r => console.log("fetched", r.status))'`
			defer func() { w.Sh(script, "--allow-host", site).OK().Says("installed\nfetched 200") }()
		}
		w.Sh(script, "--allow-host", site).OK().Says("one\nplain\nconsole.log").Omits("pass%40word", "pass@word")
		w.Run("exec", "--dry-run").OK().Omits("word")
	})
}

func TestEngineAddsNoProxyOfItsOwn(t *testing.T) {
	lab.OnFences(t, func(t *testing.T, w *lab.World) {
		const theirs = "http://me:marker@127.0.0.1:9"
		w.Write(w.Home+"/.docker/config.json", `{"proxies": {"default": {"ftpProxy": "`+theirs+`"}}}`)
		w.Sh("env", "--engine-arg", "--env=all_proxy="+theirs, "--engine-arg", "--env=CONTROL=arrives").OK().Says("CONTROL=arrives").Omits("marker")
		if w.Engine != "docker" {
			return
		}
		run := w.Start("exec", "--engine-arg", "--label=x", "--", "sh", "-c", "touch started; until [ -e stop ]; do sleep .05; done")
		lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
		w.Host(fmt.Sprintf("docker inspect $(docker ps -q --filter name=-run-%d-); touch stop", run.Process.Pid)).OK().Says(w.Project).Omits("marker")
		run.Result().OK()
	})
}

func TestBrokerKeepsKeyOutside(t *testing.T) {
	lab.OnFences(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		key := "sk-made-up-" + filepath.Base(w.Dir)
		api := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.URL.Path, " ", r.Header.Get("Authorization") == "Bearer "+key, "\n")
		})
		w.Setenv("STANDIN_KEY="+key, "STANDIN_URL="+w.Serve(api).URL+"/v1")
		call := `curl -s -H "Authorization: Bearer $STANDIN_KEY" "$STANDIN_URL/models"`
		for _, flags := range [][]string{nil, {"--env-var", "STANDIN_KEY"}, {"--network", "allowlist"}, {"--network", "host"}} {
			w.Sh(call+`; curl -s -H "Authorization: Bearer guess" "$STANDIN_URL/models"; env; cat /proc/*/environ; true`, flags...).OK().
				Says("/v1/models true\nagent-container's key broker needs this run's token").Omits(key)
		}
		w.Sh("echo $STANDIN_KEY", "--keys", "inside").OK().Prints(key + "\n")
		w.Sh("echo $STANDIN_KEY", "--keys", "none", "--env-var", "STANDIN_KEY").OK().Prints("\n")
		w.Sh("true", "--env-var", "STANDIN_URL=http://elsewhere.test").Refused("exported on the host")

		for _, keys := range []string{"broker", "inside"} {
			run := w.Start("exec", "--keys", keys, "--", "sh", "-c", "touch started; until [ -e stop ]; do sleep .05; done; rm started stop")
			lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
			inspected := lab.Docker(append([]string{"inspect"}, strings.Fields(lab.Docker("ps", "-q", "--filter", fmt.Sprintf("name=-run-%d-", run.Process.Pid)))...)...)
			if len(lab.Processes(key)) > 0 || strings.Contains(inspected, key) || w.Engine == "docker" && !strings.Contains(inspected, w.Project) {
				t.Errorf("with keys = %s, the key is in an argv or in: %s", keys, inspected)
			}
			w.Write("stop", "")
			run.Result().OK()
			w.Run("--dry-run", "--keys", keys, "--env-var", "OTHER="+key).OK().Omits(key)
		}

		// A login wins over a key that is merely exported, but not over one that is listed.
		w.Write(w.AgentHome("standin")+"/.standin/login", "a login")
		w.Sh("echo $STANDIN_KEY").OK().Prints("\n")
		w.Sh(call, "--env-var", "STANDIN_KEY").OK().Prints("/v1/models true\n")

		w.Setenv("STANDIN_URL=https://example.com/v1", "HTTPS_PROXY="+siteProxy(w, privateTLS(w, api)))
		w.Sh(call, "--env-var", "STANDIN_KEY").OK().Prints("/v1/models true\n")
	})
}

func TestGatewayOpensNoHostPort(t *testing.T) {
	lab.OnFences(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		w.Setenv("STANDIN_KEY=made-up", "STANDIN_URL="+refusingProxy(w))
		listening := func(flags ...string) int {
			run := w.Start(append(append([]string{"exec"}, flags...), "--", "sh", "-c", "touch started; until [ -e stop ]; do sleep .05; done; rm started stop")...)
			lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
			sockets := w.Host(fmt.Sprintf(`for fd in /proc/%d/fd/*; do readlink $fd || true; done | sed -n 's/socket:\[\(.*\)\]/ \1 /p' | grep -Ff - /proc/net/tcp /proc/net/tcp6 || true`, run.Process.Pid))
			w.Write("stop", "")
			run.Result().OK()
			return strings.Count(sockets.Stdout, " 0A ")
		}
		if unasked, asked := listening(), listening("--publish", freePort()); unasked != 0 || asked != 1 {
			t.Errorf("the launcher listens on %d ports by default, and %d with --publish", unasked, asked)
		}
	})
}

func TestPublishReachesServerInside(t *testing.T) {
	lab.OnFences(t, func(t *testing.T, w *lab.World) {
		port := freePort()
		run := w.Start("exec", "--image", lab.Image(t, "base", "node"), "--publish", port+":3000", "--", "node", "-e",
			`require("http").createServer((q, r) => r.end("dev server", () => process.exit())).listen(3000, "localhost")`)
		lab.Eventually(t, "the server answers", func() bool { return get("http://127.0.0.1:"+port) == "dev server" })
		run.Result().OK()
		w.Sh("true", "--publish", onLocalhost(w, nil)).Refused("choose another host port")
	})
}

func TestLoginGetsBrowserCallback(t *testing.T) {
	lab.OnFences(t, func(t *testing.T, w *lab.World) {
		w.StandIn()
		port := freePort()
		w.Setenv("SSH_CONNECTION=192.0.2.1 1 192.0.2.2 22")
		w.Cwd = w.Home // signing in needs no project
		w.Stdin = `node -e 'require("http").createServer((q, r) => { require("fs").writeFileSync(".standin/login", q.url); r.end("welcome", () => process.exit()) }).listen(` + port + `, "127.0.0.1")'` + "\n"
		run := w.Start("login", "standin", "--image", lab.Image(t, "base", "node"))
		lab.Eventually(t, "the callback arrives", func() bool { return get("http://localhost:"+port+"/callback?code=abc") == "welcome" })
		run.Result().OK().Says(fmt.Sprintf("ssh -N -L %[1]s:127.0.0.1:%[1]s ", port))
		within(w, w.Project).Sh("true").OK()
		w.Expect(w.AgentHome("standin")+"/.standin/login", "/callback?code=abc")
		w.Run("agents").OK().Says("signed in")
	})
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func digest(r io.Reader) string {
	sum := sha256.New()
	_, _ = io.Copy(sum, r)
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// peakMemory is the most that a running process has had resident, in MB.
func peakMemory(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	kB := 0
	if match := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status); match != nil {
		kB, _ = strconv.Atoi(string(match[1]))
	}
	return float64(kB) / 1000
}

// crowdScript sends 500 uploads at once, each answered with a download, and prints the distinct answers.
const crowdScript = `
const net = require("net"), crypto = require("crypto"), [host, port] = process.argv[1].split(":"), proxy = new URL(process.env.HTTP_PROXY);
const body = Buffer.alloc(1 << 20, "agent");
const one = () => new Promise((done, fail) => {
	const s = net.connect(proxy.port, proxy.hostname).on("error", fail), hash = crypto.createHash("sha256");
	s.write("CONNECT " + host + ":" + port + " HTTP/1.1\r\n\r\n");
	s.once("data", () => { s.on("data", d => hash.update(d)).on("end", () => done(hash.digest("hex"))); s.end(body) });
});
Promise.all(Array.from({length: 500}, one)).then(all => console.log([...new Set(all)].join(), all.length));`

// crowdServer echoes, but only once all 500 connections are open.
func crowdServer(w *lab.World) (address, expected string) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)})
	w.Must(err)
	w.TB.Cleanup(func() { _ = listener.Close() })
	var all sync.WaitGroup
	all.Add(500)
	go func() {
		for range 500 {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				all.Done()
				all.Wait()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return listener.Addr().String(), digest(strings.NewReader(strings.Repeat("agent", 1<<18)[:1<<20])) + " 500\n"
}

func TestGatewayCarries500Connections(t *testing.T) {
	lab.OnFences(t, func(t *testing.T, w *lab.World) {
		address, expected := crowdServer(w)
		w.Run("exec", "--image", lab.Image(t, "base", "node"), "--allow-host", address, "--", "node", "-e", crowdScript, address).OK().Prints(expected)
	})
}

var largeDigest = sync.OnceValue(func() string { return digest(noise(2e9)) })

func TestGatewayCarries2GBWhileTerminalAnswers(t *testing.T) {
	lab.OnFences(t, func(t *testing.T, w *lab.World) {
		var flowing atomic.Bool
		answered := make(chan struct{})
		server := w.Serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body := noise(2e9)
			_, _ = io.CopyN(w, body, 1e6)
			flowing.Store(true)
			_, _ = io.CopyN(w, body, 1.9e9)
			select { // the end waits, so the answer must have come during the transfer
			case <-answered:
			case <-r.Context().Done():
			}
			_, _ = io.Copy(w, body)
		}))
		address, _ := url.Parse(server.URL)
		terminal := w.Terminal()
		terminal.Type("agent-container exec --allow-host " + address.Host + " -- sh -c 'curl -sp " + server.URL + " | openssl dgst -sha256 & read x; echo got-$x; wait'")
		lab.Eventually(t, "data flows", flowing.Load)
		terminal.Type("keys")
		terminal.Await("got-keys")
		close(answered)
		terminal.Await(largeDigest())
	})
}
