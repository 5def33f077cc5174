package e2e

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"regexp"
	"strings"
	"testing"
)

// The stand-in is the lab's daemon, behind a socket that gives Snap's directory and refuses what Snap's AppArmor profile does.
func TestDockerFromSnapStillForbidsNewPrivileges(t *testing.T) {
	w := on(t, "docker")
	daemon := strings.TrimPrefix(cmp.Or(w.Getenv("DOCKER_HOST"), "/var/run/docker.sock"), "unix://")
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "docker" },
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", daemon)
		}},
		ModifyResponse: func(response *http.Response) error {
			if !strings.HasSuffix(response.Request.URL.Path, "/info") {
				return nil
			}
			info, err := io.ReadAll(response.Body)
			info = regexp.MustCompile(`"DockerRootDir":"[^"]*"`).ReplaceAll(info, []byte(`"DockerRootDir":"/var/snap/docker/common/var-lib-docker"`))
			response.Body = io.NopCloser(bytes.NewReader(info))
			response.Header.Del("Content-Length")
			return err
		},
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Body = io.NopCloser(bytes.NewReader(body)); bytes.Contains(body, []byte("no-new-privileges")) {
			http.Error(out, "operation not permitted", http.StatusInternalServerError)
			return
		}
		proxy.ServeHTTP(out, r)
	}))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: w.Dir + "/snap.sock"})
	w.Must(cmp.Or(err, server.Listener.Close()))
	server.Listener = listener
	server.Start()
	defer server.Close()

	w.Setenv("DOCKER_HOST=unix://" + w.Dir + "/snap.sock")
	for _, network := range []string{"open", "host"} {
		w.Sh("grep NoNewPrivs /proc/self/status", "--network", network).OK().Prints("NoNewPrivs:\t1\n")
	}
}
