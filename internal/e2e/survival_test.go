package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/agent-container/agent-container/internal/lab"
)

// coldWorld has an empty cache, a small image of its own, and an agent that is downloaded.
type coldWorld struct {
	*lab.World
	cache           string
	pulls, installs atomic.Int32
	// onBlob and onDownload may take over a request.
	onBlob, onDownload atomic.Pointer[func(http.ResponseWriter, []byte)]
}

func cold(t *testing.T, w *lab.World) *coldWorld {
	c := &coldWorld{World: w, cache: w.Dir + "/cache"}
	w.StandIn()
	own := lab.Layer(lab.Tar(lab.Entry{Name: "own", Content: w.Dir}))
	ownDigest, _ := own.Digest()
	ref := lab.Push("cold:"+w.Dir[len(lab.Root)+1:], lab.BuiltLayer(t, "base"), own)
	image := lab.Registry().Front(t, ref, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Method != http.MethodGet || !strings.HasSuffix(r.URL.Path, ownDigest.Hex) {
			next.ServeHTTP(w, r)
			return
		}
		c.pulls.Add(1)
		blob := httptest.NewRecorder()
		next.ServeHTTP(blob, r)
		send(w, blob.Body.Bytes(), c.onBlob.Load())
	})
	download := w.Serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		c.installs.Add(1)
		send(w, make([]byte, 4<<20), c.onDownload.Load())
	}))
	w.Setenv("AGENT_CONTAINER_CACHE_DIR="+c.cache, "AGENT_CONTAINER_IMAGE="+image, "STANDIN_DOWNLOAD="+download.URL)
	return c
}

func send(w http.ResponseWriter, body []byte, instead *func(http.ResponseWriter, []byte)) {
	w.Header().Set("Content-Length", fmt.Sprint(len(body)))
	if instead != nil {
		(*instead)(w, body)
		return
	}
	_, _ = w.Write(body)
}

func (c *coldWorld) expectNoLeftovers() {
	c.TB.Helper()
	c.Host(`find "$1" -name 'stage-*' -o -name 'lock-*' -o -name 'run-*'`, c.cache).OK().Prints("")
}

func TestTwentyFirstRunsDownloadOnce(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		c := cold(t, w)
		var runs []*lab.Process
		for range 20 {
			runs = append(runs, w.Start("-p", "cat /own"))
		}
		waited, saves := false, 0
		for _, run := range runs {
			result := run.Result().OK().Prints(w.Dir)
			waited = waited || strings.Contains(result.Stderr, "waiting for process")
			saves += strings.Count(result.Stderr, ": saved ")
		}
		if c.pulls.Load() != 1 || c.installs.Load() != 1 || saves != 1 || !waited {
			t.Errorf("%d pulls, %d installs and %d saves; someone said it was waiting: %v", c.pulls.Load(), c.installs.Load(), saves, waited)
		}
		c.expectNoLeftovers()
		w.Host("ls -A").OK().Prints(projectFile + "\n")
	})
}

func TestKilledFirstRunLeavesUsableCache(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		c := cold(t, w)
		w.Setenv("TMPDIR=" + w.Outside)
		for _, hook := range []*atomic.Pointer[func(http.ResponseWriter, []byte)]{&c.onBlob, &c.onDownload} {
			halfway, killed := make(chan struct{}), make(chan struct{})
			hook.Store(new(func(w http.ResponseWriter, body []byte) {
				hook.Store(nil)
				_, _ = w.Write(body[:len(body)/2])
				_ = http.NewResponseController(w).Flush()
				close(halfway)
				<-killed
			}))
			run := w.Start("-p", "true")
			<-halfway
			w.Must(run.Process.Kill())
			run.Result()
			close(killed)
		}
		// Then at every stage of an install, a save and a start.
		w.Write(projectFile, "# mine\n")
		for delay := range 30 {
			run := w.Start("--write-config", "--hide", "x", "-p", "true", fmt.Sprintf("standin@1.0.%d", delay/15))
			time.Sleep(time.Duration(delay%15*delay%15*3) * time.Millisecond)
			_ = run.Process.Kill()
			run.Result()
			if config := w.Read(projectFile); config != "# mine\n" && (!strings.HasPrefix(config, "# mine\nagent") || !strings.HasSuffix(config, "hide = [\"x\"]\n")) {
				t.Fatalf("the config is %q", config)
			}
		}
		for _, agent := range []string{"standin@1.0.0", "standin@1.0.1", "standin"} {
			w.Run(agent, "--write-config", "-p", "cat /own").OK().Prints(w.Dir)
		}
		c.expectNoLeftovers()
		w.Host(`ls -A; find "$TMPDIR" -name 'run-*'`).OK().Prints(projectFile + "\n")
	})
}

func TestBadDownloadsLeaveNothing(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		c := cold(t, w)
		short := new(func(w http.ResponseWriter, body []byte) { _, _ = w.Write(body[:len(body)/2]) })
		c.onBlob.Store(new(func(w http.ResponseWriter, body []byte) {
			body[len(body)/2]++
			_, _ = w.Write(body)
		}))
		w.Run("prepare").Refused("cannot pull")
		if w.Engine == "apptainer" { // Docker's daemon retries this for a minute
			c.onBlob.Store(short)
			w.Run("prepare").Refused("did not arrive intact")
		}
		w.Host(`find "$1" -type f -not -path '*/guest/*' -not -path '*/downloads/*'`, c.cache).OK().Prints("")
		c.onBlob.Store(nil)
		if w.Engine == "docker" && strings.Contains(lab.Docker("info"), "containerd.snapshotter") {
			c = cold(t, lab.New(t, w.Engine)) // this store keeps the bad bytes of that layer, and fails on them again
			w = c.World
		}
		c.onDownload.Store(short)
		w.Run("prepare").Refused("cannot install standin")
		w.Host(`find "$1/agents" -type f`, c.cache).OK().Prints("")
		c.onDownload.Store(nil)
		w.Run("-p", "true").OK()
		c.expectNoLeftovers()
	})
}

func TestPurgedCacheIsRebuilt(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		c := cold(t, w)
		w.Run("-p", "echo kept > ~/file").OK()
		// One cache may serve nodes of several architectures.
		w.Host(`cd "$1"; ls -d agents/*"$2"* guest/*"$2"* >/dev/null; ls -d images/* 2>/dev/null | grep -v "$2" || true`, c.cache, runtime.GOARCH).OK().Prints("")
		// A purger takes old files, and leaves directories and links.
		w.Host(`find "$1" -type f -size +1M -delete`, c.cache).OK()
		w.Run("-p", "cat ~/file; test -s /.agent-container/agent/payload").OK().Prints("kept\n")
		w.Must(os.RemoveAll(c.cache))
		w.Run("-p", "cat ~/file").OK().Prints("kept\n")
	})
}

func TestUpdateAndCleanSpareLiveRuns(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		c := cold(t, w)
		vendor := w.Home + "/.config/agent-container/vendors/standin/agent.toml"
		w.Write(vendor, strings.NewReplacer("${VERSION:-1.0.0}", "$LATEST", `["STANDIN_DOWNLOAD"]`, `["STANDIN_DOWNLOAD", "LATEST"]`).Replace(w.Read(vendor)))
		w.Setenv("LATEST=1.0.0")
		run := w.Start("-p", "touch started; until [ -e go ]; do sleep .05; done; standin --version; cat /own")
		lab.Eventually(t, "it starts", func() bool { return w.Exists("started") })
		w.Setenv("LATEST=2.0.0")
		w.Run("prepare", "--update").OK().Says("standin 2.0.0")
		w.Run("--", "--version").OK().Prints("standin 2.0.0\n")
		w.Run("clean", "--homes").OK().Says("in use", "removed 0 kB")
		w.Write("go", "")
		run.Result().OK().Prints("standin 1.0.0\n" + w.Dir)

		w.Run("clean", "--dry-run").OK().Says("would remove 4 MB")
		w.Run("clean").OK().Says("removed 4 MB")
		w.Run("clean", "--cache").OK()
		w.Host(`find "$1" -type f; test -d "$2"`, c.cache, w.AgentHome("standin")).OK().Prints("")
		w.Run("clean", "--homes").OK()
		w.ExpectNo(w.AgentHome("standin"))
	})
}

func TestDeadEngineIsNamed(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		run := w.Start("exec", "--", "sh", "-c", "echo x > .envrc; sleep 600")
		lab.Eventually(t, "it starts", func() bool { return w.Exists(".envrc") })
		helpers := descendants(run.Process.Pid)
		if w.Engine == "docker" {
			lab.Docker("kill", strings.TrimSpace(lab.Docker("ps", "-q", "--filter", fmt.Sprintf("name=-run-%d-", run.Process.Pid))))
		} else {
			engine := slices.IndexFunc(helpers, func(pid int) bool { return pid != watchdogOf(run.Process.Pid) })
			w.Must(syscall.Kill(helpers[engine], syscall.SIGKILL))
		}
		run.Result().Refused("the engine ended the sandbox", ".envrc")
		for _, pid := range helpers {
			lab.Eventually(t, "its helpers end", func() bool { return !alive(pid) })
		}
	})
}

// mountOn mounts something for the length of a test. The lab's daemon shares our mount namespace.
func mountOn(w *lab.World, dir, options string) {
	if os.Getuid() != 0 {
		w.TB.Skip("mounting needs root, as which scripts/test.sh runs this test again")
	}
	w.Mkdir(dir)
	w.Host("mount " + options + " " + dir).OK()
	w.TB.Cleanup(func() { w.Must(syscall.Unmount(dir, syscall.MNT_DETACH)) })
}

func TestFullDiskIsNamedAsRoot(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		mountOn(w, w.Outside, "-t tmpfs -o size=17M,nr_inodes=200 small")
		c := cold(t, w)
		w.Run("--cache-dir", w.Outside+"/cache", "-p", "true").Refused("--cache-dir")
		w.Host(`find "$1" -name 'stage-*'; cat /dev/zero > "$1/filler" || true; seq -f "$1/%g" 200 | xargs touch || true`, w.Outside).Prints("")
		w.Run("--data-dir", w.Outside+"/data", "--cache-dir", c.cache, "-p", "true").Refused("--data-dir")

		w.Write(w.Outside+"/1", "")
		w.Run("--config", w.Outside+"/1", "--write-config", "--dry-run", "--git", "write").Refused("cannot save")
		w.Expect(w.Outside+"/1", "")
	})
}

func TestMountTricksAsRoot(t *testing.T) {
	lab.OnEngines(t, func(_ *testing.T, w *lab.World) {
		mountOn(w, w.Outside+"/below", "-t tmpfs below")
		w.Sh("touch "+w.Outside+"/below/x", "--rw-dir", ".", "--ro-dir", w.Outside).Exits(1)
		w.Sh("touch "+w.Outside+"/below/x", "--rw-dir", w.Outside).OK()
		mountOn(w, w.Dir+"/alias", "--bind "+w.Home)
		w.Sh("true", "--ro-dir", w.Dir+"/alias").Refused("your home directory")
	})
}
