package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/homes"
	"github.com/agent-container/agent-container/internal/lab/fakemodel"
	"github.com/agent-container/agent-container/internal/paths"
)

// World is a scratch user: a home, a project in it, and a directory elsewhere.
type World struct {
	TB                          testing.TB
	Engine                      string
	Dir, Home, Project, Outside string
	// Cwd and Stdin are those of the next commands.
	Cwd, Stdin string
	Env        []string
	// Wrapper is the command through which Start runs the product.
	Wrapper []string

	terminals int
}

// New returns a world that uses an engine, and the lab's image if there is one.
func New(tb testing.TB, engine string) *World {
	tb.Helper()
	Need(tb, EngineWorks(tb, engine), engine+", or a way to use it,")
	image := "AGENT_CONTAINER_IMAGE=" + DefaultImage(tb, engine)
	once, _ := warmed.LoadOrStore(engine, new(sync.Once))
	once.(*sync.Once).Do(func() { // or whichever test comes first would hear of the downloads
		first := newWorld(tb, engine)
		first.Setenv(image)
		first.StandIn()
		first.Run("prepare")
	})
	w := newWorld(tb, engine)
	w.Setenv(image)
	return w
}

// warmed has a sync.Once for each engine.
var warmed sync.Map

func newWorld(tb testing.TB, engine string) *World {
	dir, err := os.MkdirTemp(Root, "w")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = paths.RemoveTree(dir) })
	w := &World{TB: tb, Engine: engine, Dir: dir, Home: dir + "/home", Project: dir + "/home/project", Outside: dir + "/outside"}
	w.Cwd = w.Project
	w.Mkdir(w.Project, w.Outside, Root+"/tmp")
	w.Setenv("HOME="+w.Home, "TMPDIR="+Root+"/tmp", "TERM=xterm-256color", "LANG=C.UTF-8", "GIT_CONFIG_NOSYSTEM=1",
		"AGENT_CONTAINER_ENGINE="+engine, "AGENT_CONTAINER_CACHE_DIR="+Cache, "PATH="+filepath.Dir(Binary)+":"+os.Getenv("PATH"))
	for _, name := range []string{"DOCKER_HOST", "SLURM_CONF", "SSL_CERT_FILE", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "NPM_CONFIG_REGISTRY"} {
		if value := os.Getenv(name); value != "" {
			w.Setenv(name + "=" + value)
		}
	}
	return w
}

// Setenv sets variables for later commands.
func (w *World) Setenv(variables ...string) { w.Env = append(w.Env, variables...) }

// Getenv returns one of them.
func (w *World) Getenv(name string) (value string) {
	for _, variable := range w.Env {
		if rest, found := strings.CutPrefix(variable, name+"="); found {
			value = rest
		}
	}
	return value
}

// Must fails the test on an error.
func (w *World) Must(err error) {
	w.TB.Helper()
	if err != nil {
		w.TB.Fatal(err)
	}
}

// Path resolves a name against the project.
func (w *World) Path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(w.Project, name)
}

// Mkdir creates directories.
func (w *World) Mkdir(names ...string) {
	for _, name := range names {
		w.Must(os.MkdirAll(w.Path(name), 0o755))
	}
}

// Write creates a file and its directory. A script is made executable.
func (w *World) Write(name, content string) {
	w.Mkdir(filepath.Dir(w.Path(name)))
	// A concurrent fork would hold the file open for writing, and running it would fail.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	w.Must(os.WriteFile(w.Path(name), []byte(content), map[bool]fs.FileMode{true: 0o755, false: 0o644}[strings.HasPrefix(content, "#!")]))
}

// Read returns a file's content, or "".
func (w *World) Read(name string) string {
	content, _ := os.ReadFile(w.Path(name))
	return string(content)
}

// Exists reports whether anything is at name.
func (w *World) Exists(name string) bool { return paths.Exists(w.Path(name)) }

// Expect checks a file's content.
func (w *World) Expect(name, content string) {
	w.TB.Helper()
	if got := w.Read(name); got != content || !w.Exists(name) {
		w.TB.Errorf("%s holds %q, want %q", name, got, content)
	}
}

// ExpectNo checks that nothing is at any of names.
func (w *World) ExpectNo(names ...string) {
	w.TB.Helper()
	for _, name := range names {
		if w.Exists(name) {
			w.TB.Errorf("%s exists", name)
		}
	}
}

// Tree describes every name, mode, link and content below dir.
func (w *World) Tree(dir string) string {
	return w.Host("cd \"$1\" && find . -printf '%p %M %l\\n' | sort && find . -type f -exec md5sum {} + | sort", w.Path(dir)).OK().Stdout
}

// AgentHome is the project's persistent home of an agent; "_exec" is the one of exec.
func (w *World) AgentHome(agent string) string { return w.AgentHomeOf(w.Project, agent) }

// AgentHomeOf is AgentHome for any project.
func (w *World) AgentHomeOf(project, agent string) string {
	return homes.In(w.Home+"/.local/share/agent-container").Own(paths.Real(w.Path(project)), agent)
}

// Process is a started command.
type Process struct {
	*exec.Cmd
	world          *World
	stdout, stderr strings.Builder
}

// Command prepares any program, with a timeout.
func (w *World) Command(argv ...string) *Process {
	limit := 10 * time.Minute
	if _, isBenchmark := w.TB.(*testing.B); isBenchmark {
		limit = time.Hour // for the engine's pull of the largest image
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	w.TB.Cleanup(cancel)
	p := &Process{Cmd: exec.CommandContext(ctx, argv[0], argv[1:]...), world: w}
	p.Dir, p.Env, p.Stdout, p.Stderr, p.WaitDelay = w.Cwd, append(slices.Clone(w.Env), "PWD="+w.Cwd), &p.stdout, &p.stderr, 5*time.Second
	if w.Stdin != "" {
		p.Stdin = strings.NewReader(w.Stdin)
	}
	return p
}

// Start starts the product.
func (w *World) Start(args ...string) *Process {
	p := w.Command(slices.Concat(w.Wrapper, []string{Binary}, args)...)
	w.Must(p.Start())
	return p
}

// Result starts the command if need be, and waits for it.
func (p *Process) Result() Result {
	if p.Process == nil {
		p.world.Must(p.Start())
	}
	if err := p.Wait(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		p.world.TB.Errorf("%v: %v", p.Args, err)
	}
	return Result{tb: p.world.TB, args: p.Args, Stdout: p.stdout.String(), Stderr: p.stderr.String(), Code: p.ProcessState.ExitCode()}
}

// Run runs the product.
func (w *World) Run(args ...string) Result { return w.Start(args...).Result() }

// Sh runs a script in the sandbox.
func (w *World) Sh(script string, flags ...string) Result {
	return w.Run(slices.Concat([]string{"exec"}, flags, []string{"--", "sh", "-c", script})...)
}

// Host runs a script outside the sandbox.
func (w *World) Host(script string, args ...string) Result {
	return w.Command(append([]string{"bash", "-ec", script, "bash"}, args...)...).Result()
}

// Repo makes the project a repository with one commit of what it holds, and gives the user an identity.
func (w *World) Repo() {
	w.Write(w.Home+"/.gitconfig", "[user]\nname = Test User\nemail = test@example.org\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n")
	w.Host("git init -q; echo one > tracked; git add -A; git commit -qm first").OK()
}

// Serve starts a server on 127.0.0.2, which NO_PROXY inside does not exempt from the gateway.
func (w *World) Serve(handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)})
	w.Must(errors.Join(err, server.Listener.Close()))
	server.Listener = listener
	server.Start()
	w.TB.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return server
}

// Model starts the scripted model, and exports its address and a made-up key.
func (w *World) Model() *fakemodel.Model {
	model := &fakemodel.Model{Key: "sk-made-up-" + filepath.Base(w.Dir)}
	w.Setenv(model.Env(w.Serve(model).URL)...)
	return model
}

// Result is a finished command.
type Result struct {
	tb             testing.TB
	args           []string
	Stdout, Stderr string
	Code           int
}

func (r Result) String() string {
	return fmt.Sprintf("%.600q: exit %d\nstdout: %.4000s\nstderr: %.4000s", r.args, r.Code, r.Stdout, r.Stderr)
}

// Exits checks the exit code, and stops the test if it is another.
func (r Result) Exits(code int) Result {
	r.tb.Helper()
	if r.Code != code {
		r.tb.Fatalf("want exit %d from %s", code, r)
	}
	return r
}

// OK is Exits(0).
func (r Result) OK() Result {
	r.tb.Helper()
	return r.Exits(0)
}

// Refused checks for a failure of the launcher's own that says each of texts.
func (r Result) Refused(texts ...string) Result {
	r.tb.Helper()
	return r.Exits(125).Says(texts...)
}

// Prints checks all of standard output.
func (r Result) Prints(text string) Result {
	r.tb.Helper()
	if r.Stdout != text {
		r.tb.Errorf("want the output %.2000q from %s", text, r)
	}
	return r
}

// Says checks that each text is on either stream.
func (r Result) Says(texts ...string) Result {
	r.tb.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Stdout+r.Stderr, text) {
			r.tb.Errorf("want %q from %s", text, r)
		}
	}
	return r
}

// Omits checks that each text is on neither stream.
func (r Result) Omits(texts ...string) Result {
	r.tb.Helper()
	for _, text := range texts {
		if strings.Contains(r.Stdout+r.Stderr, text) {
			r.tb.Errorf("want no %q from %s", text, r)
		}
	}
	return r
}

// Quiet checks that the launcher said nothing.
func (r Result) Quiet() Result {
	r.tb.Helper()
	return r.Omits("agent-container:")
}

// JSON decodes standard output.
func (r Result) JSON(into any) {
	r.tb.Helper()
	if err := json.Unmarshal([]byte(r.Stdout), into); err != nil {
		r.tb.Fatalf("%v from %s", err, r)
	}
}
