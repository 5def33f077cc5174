package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"math/big"
	"net"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/agent-container/agent-container/internal/lab"
	"github.com/agent-container/agent-container/internal/wire"
)

// offlineNode runs a job in a network namespace whose only way out is the relay's port, which it reaches through a
// socket of the test's. It notes the job's environment.
const offlineNode = `#!/usr/bin/python3
import contextlib, os, socket, subprocess, sys, threading
here = os.path.dirname(sys.argv[0])
if sys.argv[1] != "inside":
    os.execvp("unshare", ["unshare", "-Urn", sys.argv[0], "inside", str(os.getuid()), str(os.getgid())] + sys.argv[1:])
subprocess.run("ip link set lo up; env >> %s/environments" % here, shell=True, check=True)
def pump(a, b):
    try:
        while data := a.recv(65536): b.sendall(data)
        b.shutdown(socket.SHUT_WR)
    except OSError: # a cut must reach both ends
        for end in a, b:
            with contextlib.suppress(OSError): end.shutdown(socket.SHUT_RDWR)
def serve(listener, port):
    while True:
        client, login = listener.accept()[0], socket.socket(socket.AF_UNIX)
        login.connect(here + "/login"); login.sendall(port.encode() + b"\n")
        for ends in (client, login), (login, client): threading.Thread(target=pump, args=ends, daemon=True).start()
for port in os.environ.get("AGENT_CONTAINER_TICKET", "").split()[:1]:
    threading.Thread(target=serve, args=(socket.create_server(("127.0.0.1", int(port))), port), daemon=True).start()
sys.exit(subprocess.call(["unshare", "--map-user=" + sys.argv[2], "--map-group=" + sys.argv[3]] + sys.argv[4:]))
`

type recording struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *recording) Write(data []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(data)
}

func (r *recording) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

// link is the cable between the offline nodes and the login side.
type link struct {
	port    atomic.Value
	cutNext atomic.Bool
	carried recording
}

func withOfflineNodes(w *lab.World) *link {
	needPrograms(w, "/usr/bin/python3", "ip")
	dir := w.Outside + "/offline"
	w.Write(dir+"/node", offlineNode)
	find := func(name string) string { return strings.TrimSpace(w.Host("command -v " + name).OK().Stdout) }
	w.Write(dir+"/sbatch", "#!/bin/sh\nsed 's|^exec |exec "+dir+"/node |' | "+find("sbatch")+` "$@"`+"\n")
	w.Write(dir+"/srun", "#!/bin/bash\nexec "+find("srun")+` "${@:1:$#-3}" `+dir+`/node "${@: -3}"`+"\n")
	w.Setenv("PATH=" + dir + ":" + w.Getenv("PATH"))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: dir + "/login"})
	w.Must(err)
	w.TB.Cleanup(func() { _ = listener.Close() })
	l := &link{}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go l.carry(conn)
		}
	}()
	return l
}

func (l *link) carry(node net.Conn) {
	defer node.Close()
	var port int
	_, _ = fmt.Fscanln(node, &port)
	l.port.Store(port)
	login, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		return
	}
	defer login.Close()
	go func() { _ = wire.Copy(node, login) }()
	// Past the handshake, and within an agent's first call.
	const underWay = 8000
	if _, err := io.CopyN(login, io.TeeReader(node, &l.carried), underWay); err == nil && !l.cutNext.CompareAndSwap(true, false) {
		_ = wire.Copy(login, io.TeeReader(node, &l.carried))
	}
}

// strangerIsServed connects to the relay as anyone on the cluster could, with a key of their own.
func (l *link) strangerIsServed(w *lab.World) bool {
	public, key, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	w.Must(err)
	config := &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}} //nolint:gosec // any server will do
	conn, err := (&tls.Dialer{Config: config}).DialContext(w.TB.Context(), "tcp", fmt.Sprint("127.0.0.1:", l.port.Load()))
	w.Must(err)
	defer conn.Close()
	_ = wire.WriteMessage(conn, []byte(`{"Destination":"localhost:9"}`))
	_, err = wire.ReadMessage(conn)
	return err == nil
}

func batchOnOfflineNodes(w *lab.World) {
	t := w.TB
	w.Run("prepare", "claude").OK()
	model, link := withAgent(w, realAgents[1]), withOfflineNodes(w)
	link.cutNext.Store(true)
	w.Write(w.Outside+"/tasks.toml", "[[task]]\nname = 'one'\nagent = 'claude'\nprompt = 'RUN: touch one; until [ -e "+w.Outside+"/go ]; do sleep .1; done'\n"+
		"[[task]]\nname = 'two'\nagent = 'codex'\nprompt = 'RUN: touch two'\n")
	jobs := submit(w, "--relay", "--ro-dir", w.Outside, "--rw-dir", ".", w.Outside+"/tasks.toml")
	awaitSlurm(w, "the model is called", func() bool { return model.Heard("touch one") })
	if link.strangerIsServed(w) {
		t.Error("the relay served a stranger")
	}
	w.Write(w.Outside+"/go", "")
	awaitEnd(w, jobs)
	w.Run("batch", "apply").OK()
	if !w.Exists("one") || !w.Exists("two") || link.cutNext.Load() {
		t.Errorf("a task did not finish, or nothing was cut: %s", w.Run("batch", "logs"))
	}
	if seen := w.Read(w.Outside+"/offline/environments") + link.carried.String(); strings.Contains(seen, model.Key) || strings.Contains(seen, "RUN: ") || !strings.Contains(seen, "ANTHROPIC_API_KEY=") {
		t.Error("the key reached a node, or a prompt crossed in the clear")
	}
	lab.Eventually(t, "the relay ends", func() bool { return len(lab.Processes("batch-relay "+w.Home)) == 0 })
}

func runOnOfflineNode(w *lab.World) {
	w.Sh("true").OK()
	withOfflineNodes(w)
	api, allowed, other := w.Serve(saying("model ")), w.Serve(saying("allowed ")), w.Serve(saying("other "))
	w.Setenv("STANDIN_KEY=made-up-key", "STANDIN_URL="+api.URL)
	const call = `curl -fs -H "Authorization: Bearer $STANDIN_KEY" $STANDIN_URL/models`
	w.Run("--slurm", "-p", "until "+call+"; do sleep .2; done").Exits(1).Says("cannot be reached", "--relay")
	w.Run("--slurm", "--relay", "--allow-host", allowed.Listener.Addr().String(), "-p", call+"; curl -fs "+allowed.URL+"; curl -fsp "+allowed.URL+"; curl -fs "+other.URL+"; true").
		OK().Prints("model allowed allowed ").Says("--allow-host " + other.Listener.Addr().String())
	w.Sh("true", "--slurm", "--relay", "--network", "host").Refused("--network open")
	expectFinding(w, diagnose(w, 1, "--slurm"), "node network", "fail", "--relay")
	report := diagnose(w, 0, "--slurm", "--relay")
	expectFinding(w, report, "node network", "ok", "through the relay")
	expectFinding(w, report, "node sandbox", "ok", "starts")
}
