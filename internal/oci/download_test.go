package oci

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

const contentSize = 100 << 10

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, file, content string) {
	t.Helper()
	must(t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, []byte(content), 0o700)))
}

// testClient has a home and a system directory of its own, and little patience.
func testClient(t *testing.T, env map[string]string) *Client {
	facts := host.Facts{Env: map[string]string{"HOME": t.TempDir()}}
	maps.Copy(facts.Env, env)
	c := NewClient(facts, facts.Programs(nil))
	c.systemConf = t.TempDir()
	c.limits = limits{stall: 500 * time.Millisecond, patience: 1200 * time.Millisecond, firstDelay: time.Millisecond, find: 3 * time.Second}
	return c
}

// fault answers in place of the registry. It is told the number of the request among those it sees.
type fault func(f *fixture, n int, w http.ResponseWriter, r *http.Request)

// fixture is a registry with an image that has one layer twice.
type fixture struct {
	*testing.T
	client         *Client
	registry       http.Handler
	content, layer []byte
	digest         v1.Hash
	ref, dir       string
	requests       atomic.Int32
}

// newFixture gives fault the requests whose path holds only, or those for the layer if that is "layer".
func newFixture(t *testing.T, only string, fault fault) *fixture {
	f := &fixture{T: t, client: testClient(t, nil), dir: t.TempDir(), content: make([]byte, contentSize), registry: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	_, _ = rand.Read(f.content)
	var archive bytes.Buffer
	writer := tar.NewWriter(&archive)
	must(t, writer.WriteHeader(&tar.Header{Name: "file", Size: contentSize}))
	_, err := writer.Write(f.content)
	must(t, errors.Join(err, writer.Close()))
	f.layer = archive.Bytes()
	layer := static.NewLayer(f.layer, types.DockerLayer)
	f.digest, _ = layer.Digest()
	image, err := mutate.AppendLayers(empty.Image, layer, layer)
	direct, refErr := name.ParseReference(f.serve(f.registry) + "/a/b:c")
	must(t, errors.Join(err, refErr, remote.Write(direct, image)))
	f.ref = f.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, strings.Replace(only, "layer", f.digest.Hex, 1)) {
			fault(f, int(f.requests.Add(1)), w, r)
		} else {
			f.registry.ServeHTTP(w, r)
		}
	})) + "/a/b:c"
	return f
}

func (f *fixture) serve(handler http.Handler) (address string) {
	server := httptest.NewServer(handler)
	f.Cleanup(func() { server.CloseClientConnections(); server.Close() })
	return server.Listener.Addr().String()
}

func (f *fixture) pull() error {
	image, err := f.client.Find(f.Context(), f.ref)
	if err != nil {
		return err
	}
	var out bytes.Buffer
	err = image.Flatten(f.Context(), &out, Extras{}, f.dir, console.Console{Err: io.Discard}.Progress(""))
	if err == nil && !bytes.Contains(out.Bytes(), f.content) {
		f.Error("the image lacks its file")
	}
	return err
}

// send is the registry's answer, cut after limit bytes.
func (f *fixture) send(w http.ResponseWriter, r *http.Request, limit int) {
	answer := httptest.NewRecorder()
	f.registry.ServeHTTP(answer, r)
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = w.Write(answer.Body.Next(limit))
	_ = http.NewResponseController(w).Flush()
}

func healthy(f *fixture, _ int, w http.ResponseWriter, r *http.Request) { f.registry.ServeHTTP(w, r) }
func cut(f *fixture, _ int, w http.ResponseWriter, r *http.Request)     { f.send(w, r, 5<<10) }
func silent(_ *fixture, _ int, _ http.ResponseWriter, r *http.Request)  { <-r.Context().Done() }

func stalled(f *fixture, n int, w http.ResponseWriter, r *http.Request) {
	f.send(w, r, max(0, 11-10*n))
	<-r.Context().Done()
}

func corrupt(f *fixture, _ int, w http.ResponseWriter, _ *http.Request) {
	_, _ = w.Write(make([]byte, len(f.layer)))
}

func status(code int, header ...string) fault {
	return func(_ *fixture, _ int, w http.ResponseWriter, _ *http.Request) {
		if len(header) > 0 {
			w.Header().Set(header[0], header[1])
		}
		w.WriteHeader(code)
	}
}

// inTurn gives each request to the next fault, and the rest to the last.
func inTurn(faults ...fault) fault {
	return func(f *fixture, n int, w http.ResponseWriter, r *http.Request) {
		faults[min(n, len(faults))-1](f, n, w, r)
	}
}

func ignoringRange(next fault) fault {
	return func(f *fixture, n int, w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Range")
		next(f, n, w, r)
	}
}

// withTokens accepts a token only for the next request.
func withTokens(issue, next fault) fault {
	return func(f *fixture, n int, w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token":
			issue(f, n, w, r)
		case r.Header.Get("Authorization") != fmt.Sprint("Bearer ", n-1):
			status(http.StatusUnauthorized, "WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token"`)(f, n, w, r)
		default:
			next(f, n, w, r)
		}
	}
}

func token(_ *fixture, n int, w http.ResponseWriter, _ *http.Request) {
	fmt.Fprintf(w, `{"token":"%d"}`, n)
}

func toBlobStore(f *fixture, n int, w http.ResponseWriter, r *http.Request) {
	if !strings.HasSuffix(r.URL.Path, f.digest.Hex) {
		healthy(f, n, w, r)
		return
	}
	store := f.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			f.Error("the blob store got the registry's token")
		}
		cut(f, n, w, r)
	}))
	status(http.StatusTemporaryRedirect, "Location", "http://"+store+r.URL.Path)(f, n, w, r)
}

func TestPullSurvives(t *testing.T) {
	for name, c := range map[string]struct {
		only  string
		fault fault
	}{
		"every response cut":          {"", cut},
		"failures between progress":   {"layer", inTurn(status(500), status(502), status(503), status(429), status(504), cut, status(500), status(500), status(500), status(500), healthy)},
		"ranges ignored":              {"layer", ignoringRange(inTurn(cut, cut, healthy))},
		"ranges refused":              {"layer", inTurn(cut, status(416), healthy)},
		"a range from the wrong byte": {"layer", inTurn(cut, status(206, "Content-Range", "bytes 99999-100000/*"), healthy)},
		"a stalled body":              {"layer", inTurn(stalled, healthy)},
		"stalled headers":             {"layer", inTurn(silent, healthy)},
		"one corrupt copy":            {"layer", inTurn(corrupt, healthy)},
		"a troubled manifest":         {"manifests", inTurn(stalled, status(503), status(429), healthy)},
		"expiring tokens":             {"", withTokens(token, cut)},
		"a blob store":                {"", withTokens(token, toBlobStore)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			must(t, newFixture(t, c.only, c.fault).pull())
		})
	}
}

func TestPullGivesUp(t *testing.T) {
	for name, c := range map[string]struct {
		only  string
		fault fault
		says  string
	}{
		"stalled body":         {"layer", stalled, "stalled"},
		"stalled headers":      {"layer", silent, "stalled"},
		"stalled manifest":     {"manifests", stalled, "stalled"},
		"stalled config":       {"blobs", stalled, "stalled"},
		"stalled token":        {"", withTokens(silent, healthy), "stalled"},
		"stalled from the top": {"", silent, "stalled"},
		"cut at one point":     {"layer", ignoringRange(cut), "did not arrive intact"},
		"corrupt":              {"layer", corrupt, "did not arrive intact"},
		"down":                 {"", status(503), "503"},
		"limited for hours":    {"layer", inTurn(status(429, "Retry-After", "7200"), healthy), "429"},
		"absent":               {"manifests", inTurn(status(404), healthy), "404"},
		"private":              {"", status(401), "401"},
		"private layer":        {"layer", inTurn(status(403), healthy), "403"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t, c.only, c.fault)
			err := f.pull()
			if err == nil || !strings.Contains(err.Error(), c.says) || IsAboutAccess(err) != strings.HasPrefix(name, "private") || errors.Is(err, ErrStalled) != (c.says == "stalled") {
				t.Errorf("got %v", err)
			}
			if kept, _ := os.ReadFile(filepath.Join(f.dir, f.digest.Hex)); !bytes.HasPrefix(f.layer, kept) {
				t.Error("corrupt bytes were kept")
			}
		})
	}
}

func TestNextPullFetchesOnlyTheRest(t *testing.T) {
	var asked atomic.Value
	f := newFixture(t, "layer", inTurn(cut, status(404), func(f *fixture, n int, w http.ResponseWriter, r *http.Request) {
		asked.Store(r.Header.Get("Range"))
		healthy(f, n, w, r)
	}))
	write(t, f.dir+"/of-an-older-image", "")
	if f.pull() == nil || paths.Exists(f.dir+"/of-an-older-image") {
		t.Fatal("the first pull succeeded, or kept a stranger")
	}
	must(t, errors.Join(f.pull(), f.pull()))
	if want := fmt.Sprintf("bytes=5120-%d", len(f.layer)-1); asked.Load() != want || f.requests.Load() != 3 {
		t.Errorf("%d requests, the last for %v", f.requests.Load(), asked.Load())
	}
	for _, size := range []int{10, len(f.layer), len(f.layer) + 1} {
		write(t, filepath.Join(f.dir, f.digest.Hex), strings.Repeat("x", size))
		must(t, f.pull())
	}
}

func TestStalledMirrorsArePassedOver(t *testing.T) {
	t.Parallel()
	f, mirror := newFixture(t, "", healthy), newFixture(t, "", silent)
	write(t, f.client.userConf+"/registries.conf", "[[registry]]\nlocation='"+path.Dir(f.ref)+"'\n"+strings.Repeat("[[registry.mirror]]\nlocation='"+path.Dir(mirror.ref)+"'\n", 7))
	must(t, f.pull())
}

func TestCertificatesAreChecked(t *testing.T) {
	f := newFixture(t, "", healthy)
	server := httptest.NewUnstartedServer(f.registry)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	f.ref = server.Listener.Addr().String() + "/a/b:c"
	if err := f.pull(); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("an unknown certificate gave %v", err)
	}
	write(t, f.client.userConf+"/registries.conf", "[[registry]]\ninsecure=true\nlocation='"+path.Dir(f.ref)+"'")
	must(t, f.pull())
	bundle := t.TempDir() + "/ca.pem"
	write(t, bundle, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	f.client = testClient(t, map[string]string{"CURL_CA_BUNDLE": bundle})
	must(t, f.pull())
}

func TestRedirectToAnotherPrivateAddressIsRefused(t *testing.T) {
	f := newFixture(t, "layer", func(f *fixture, n int, w http.ResponseWriter, r *http.Request) {
		status(http.StatusFound, "Location", "http://"+f.serve(f.registry)+r.URL.Path)(f, n, w, r)
	})
	f.ref = strings.Replace(f.ref, "127.0.0.1", "localhost", 1)
	if err := f.pull(); err == nil || !strings.Contains(err.Error(), "private address") {
		t.Errorf("got %v", err)
	}
}
