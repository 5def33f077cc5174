package e2e

import (
	"crypto/rand"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/agent-container/agent-container/internal/lab"
)

// randomLayer is a layer that does not compress, and that no engine has yet.
func randomLayer(size int) (v1.Layer, v1.Hash) {
	content := make([]byte, size)
	_, _ = rand.Read(content)
	made := layer(file("noise", string(content)))
	digest, _ := made.Digest()
	return made, digest
}

// cutWriter passes on the start of a body. Then it calls wait, if there is one, and drops the connection.
type cutWriter struct {
	http.ResponseWriter
	left int
	wait func()
}

func (c *cutWriter) Write(data []byte) (int, error) {
	n, err := c.ResponseWriter.Write(data[:min(len(data), c.left)])
	if c.left -= n; c.left > 0 {
		return n, err
	}
	_ = http.NewResponseController(c.ResponseWriter).Flush()
	if c.wait != nil {
		c.wait()
	}
	panic(http.ErrAbortHandler)
}

func runImage(w *lab.World, ref string) *lab.Process {
	return w.Start("exec", "--image", ref, "--", "/.agent-container/guest", "--version")
}

// withOldTools makes the launcher leave pulls to the engine.
func withOldTools(w *lab.World) {
	w.Write(w.Outside+"/apptainer", "#!/bin/sh\nPATH=${PATH#*:} exec apptainer \"$@\"\n")
	w.Write(w.Outside+"/mksquashfs", "#!/bin/sh\necho invalid option -tar; exit 1\n")
	w.Setenv("PATH=" + w.Outside + ":" + w.Getenv("PATH"))
}

func TestPullThroughRegistryThatCutsEveryResponse(t *testing.T) {
	w := withSIFs(t)
	large, _ := randomLayer(60 << 20)
	ref := lab.Registry().Front(t, lab.Push("pull:cut", large), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(&cutWriter{ResponseWriter: w, left: 5e6}, r)
	})
	runImage(w, ref).Result().OK().Omits("slower way")
}

func TestPullKeepsLayersUntilPublishedOrCleaned(t *testing.T) {
	w := withSIFs(t)
	cache := w.Dir + "/cache"
	w.Setenv("AGENT_CONTAINER_CACHE_DIR=" + cache)
	small, smallDigest := randomLayer(1000)
	large, largeDigest := randomLayer(3e6)
	kept := func(digest v1.Hash) string {
		return w.Host(`find "$1" -name "$2" -printf %s || true`, cache, digest.Hex).Stdout
	}
	var broken atomic.Bool
	var asked sync.Map // the last range of each blob
	ref := lab.Registry().Front(t, lab.Push("pull:kept", small, large), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		asked.Store(path.Base(r.URL.Path), r.Header.Get("Range"))
		if broken.Load() && strings.HasSuffix(r.URL.Path, largeDigest.Hex) {
			r.Header.Del("Range")
			w = &cutWriter{ResponseWriter: w, left: 1e6}
		}
		next.ServeHTTP(w, r)
	})
	broken.Store(true)
	runImage(w, ref).Result().Refused("did not arrive intact", "only what is missing").Omits("login")
	w.Run("clean").OK().Says("removed 1 MB")

	killed := runImage(w, ref)
	lab.Eventually(t, "it has fetched what it can", func() bool { return kept(largeDigest) == "1000000" && len(kept(smallDigest)) == 4 })
	w.Must(killed.Process.Kill())
	killed.Result()
	broken.Store(false)
	asked.Clear()
	runImage(w, ref).Result().OK()
	rest, _ := asked.Load(largeDigest.String())
	if _, again := asked.Load(smallDigest.String()); again || !strings.HasPrefix(rest.(string), "bytes=1000000-") {
		t.Errorf("it asked for %q, and for the finished layer: %v", rest, again)
	}
	w.Host(`find "$1" -name downloads -o -name 'stage-*' -o -name 'lock-*'`, cache).OK().Prints("")
}

func TestStalledPullEnds(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		large, digest := randomLayer(3e6)
		ref := lab.Registry().Front(t, lab.Push("pull:stalled-"+w.Engine, large), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if strings.HasSuffix(r.URL.Path, digest.Hex) {
				r.Header.Del("Range")
				w = &cutWriter{ResponseWriter: w, left: 1e6, wait: func() { <-r.Context().Done() }}
			}
			next.ServeHTTP(w, r)
		})
		runImage(w, ref).Result().Refused("cannot pull", "the pull stalled").Omits("login")
	})
}

func TestRegistriesConfAppliesToEitherWayOfPulling(t *testing.T) {
	for _, way := range []string{"streamed", "engine"} {
		t.Run(way, func(t *testing.T) {
			w := withSIFs(t)
			if way == "engine" {
				withOldTools(w)
			}
			direct := lab.Push("pull:conf-"+way, layer(file("x", "")))
			ref := lab.Registry().Front(t, direct, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
				t.Errorf("the original got %s", r.URL)
				w.WriteHeader(http.StatusNotFound)
			})
			conf := w.Home + "/.config/containers/registries.conf.d/site.conf"
			table := "[[registry]]\nprefix = '" + path.Dir(ref) + "'\n"
			w.Write(conf, table+"blocked = true\n")
			runImage(w, ref).Result().Refused("is blocked", conf).Omits("login")
			runImage(w, "oras://"+ref).Result().Refused("is blocked", conf)
			w.Write(conf, table+"blocked = yes\n")
			runImage(w, ref).Result().Refused(conf)
			w.Write(conf, table+"blocked = true\n[[registry.mirror]]\nlocation = '"+path.Dir(direct)+"/empty'\n")
			runImage(w, ref).Result().Refused("is blocked", conf)
			w.Write(conf, table+"location = '"+path.Dir(direct)+"'\n")
			if result := runImage(w, ref).Result().OK(); strings.Contains(result.Stderr, "slower way") != (way == "engine") {
				t.Errorf("it took the wrong way: %s", result)
			}
		})
	}
}

func TestPullTrustsHostsBundle(t *testing.T) {
	w := withSIFs(t)
	server := httptest.NewTLSServer(lab.Registry().Handler)
	defer server.Close()
	w.Write(w.Outside+"/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	w.Setenv("SSL_CERT_FILE=", "CURL_CA_BUNDLE="+w.Outside+"/ca.pem")
	withOldTools(w)
	w.Write(w.Outside+"/apptainer", "#!/bin/sh\n[ \"$2\" != pull ] || { echo \"engine got $SSL_CERT_FILE\"; exit 1; }\nPATH=${PATH#*:} exec apptainer \"$@\"\n")
	ref := server.Listener.Addr().String() + "/" + path.Base(lab.Push("pull:tls", layer(file("x", ""))))
	runImage(w, ref).Result().Refused("engine got " + w.Outside + "/ca.pem")
}

func TestCredentialHelperInProjectIsNotRun(t *testing.T) {
	lab.OnEngines(t, func(t *testing.T, w *lab.World) {
		own, _ := randomLayer(10)
		ref := lab.Registry().Front(t, lab.Push("pull:helper-"+w.Engine, lab.BuiltLayer(t, "base"), own), func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if user, password, _ := r.BasicAuth(); user != "me" || password != "made-up" {
				w.Header().Set("WWW-Authenticate", `Basic realm="lab"`)
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r)
		})
		const answer = `echo '{"Username":"me","Secret":"made-up"}'`
		w.Write(w.Home+"/.docker/config.json", `{"credsStore":"lab"}`)
		w.Write("bin/docker-credential-lab", "#!/bin/sh\ntouch "+w.Outside+"/ran; "+answer)
		w.Setenv("PATH=" + w.Project + "/bin:" + w.Outside + ":" + w.Getenv("PATH"))
		w.Sh("true", "--image", ref).Refused("login", "docker-credential-lab")
		w.Write(w.Outside+"/docker-credential-lab", "#!/bin/sh\n"+answer)
		w.Sh("true", "--image", ref).OK()
		w.ExpectNo(w.Outside + "/ran")
	})
}
