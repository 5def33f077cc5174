package gateway

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/agent-container/agent-container/internal/host"
)

// fakeNetwork resolves from a table and records what would be dialled. It sends no packet.
type fakeNetwork struct {
	mu               sync.Mutex
	lookups, dialled []string
}

func (f *fakeNetwork) gateway(policy Policy, proxy string) *Gateway {
	table := map[string][]string{
		"public.test": {"203.0.113.7"}, "a.public.test": {"203.0.113.8"}, "intranet.test": {"10.0.0.5"}, "login.test": {"198.51.100.1"},
		"rebind.test": {"127.0.0.1"}, "mixed.test": {"169.254.0.9", "203.0.113.7"},
	}
	return New(policy, Network{
		Resolve: func(_ context.Context, host string) (found []netip.Addr, err error) {
			f.lookups = append(f.lookups, host)
			for _, address := range table[host] {
				found = append(found, netip.MustParseAddr(address))
			}
			if found == nil {
				err = errors.New("no such host")
			}
			return found, err
		},
		Dial: func(_ context.Context, _, address string) (net.Conn, error) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.dialled = append(f.dialled, address)
			return nil, errors.New("recorded")
		},
		Proxy: func(*url.URL) (site *url.URL, err error) {
			if proxy != "" {
				site, err = url.Parse(proxy)
			}
			return site, err
		},
		Own: func() []netip.Prefix { return prefixes("198.51.100.1/24") },
	}, "")
}

func TestPolicyAppliesToDialledAddress(t *testing.T) {
	open := Policy{Public: true}
	list := Policy{PublicHosts: []string{"login.test"}, Hosts: []string{"*.public.test", "intranet.test:443", "rebind.test", "10.0.0.9"}}
	const site = "http://site:3128"
	for _, c := range []struct {
		policy                    Policy
		proxy, destination, dials string
	}{
		{open, "", "PUBLIC.test.:443", "203.0.113.7:443"},
		{open, "", "mixed.test:80", "203.0.113.7:80"},
		{open, "", "[2001:db8::1]:22", "[2001:db8::1]:22"},
		{open, "", "intranet.test:443", ""},
		{open, "", "login.test:22", ""},
		{open, "", "rebind.test:443", ""},
		{open, "", "localhost:80", ""},
		{open, "", "0.0.0.0:80", ""},
		{open, "", "169.254.0.9:80", ""},
		{open, "", "100.64.0.1:80", ""},
		{open, "", "[::ffff:127.0.0.1]:80", ""},
		{open, "", "[64:ff9b::a00:1]:80", ""},
		{open, "", "[fd00::1]:80", ""},
		{open, "", "224.0.0.1:80", ""},
		{list, "", "a.public.test:1", "203.0.113.8:1"},
		{list, "", "public.test:443", ""},
		{list, "", "intranet.test:443", "10.0.0.5:443"},
		{list, "", "intranet.test:22", ""},
		{list, "", "rebind.test:443", ""},
		{list, "", "login.test:443", ""},
		{list, "", "10.0.0.9:5432", "10.0.0.9:5432"},
		{open, site, "unresolved.test:443", "site:3128"},
		{open, site, "intranet.test:443", ""},
		{open, site, "mixed.test:443", ""},
		{open, site, "node17:443", ""},
		{open, site, "db.internal:443", ""},
		{open, site, "127.1:443", ""},
		{open, site, "0x7f000001:443", ""},
	} {
		var network fakeNetwork
		g := network.gateway(c.policy, c.proxy)
		_, err := g.Connect(t.Context(), c.destination)
		blocked := status(err) == http.StatusForbidden
		if dialled := strings.Join(network.dialled, " "); dialled != c.dials || blocked != (c.dials == "") || len(network.lookups) > 1 || blocked != (len(g.Log.Blocked()) == 1) {
			t.Errorf("%s dialled %q, want %q; looked up %v: %v", c.destination, dialled, c.dials, network.lookups, err)
		}
	}
}

func TestNameOffAllowlistIsNotLookedUp(t *testing.T) {
	var network fakeNetwork
	if _, err := network.gateway(Policy{}, "").Connect(t.Context(), "data.leak.test:53"); err == nil || network.lookups != nil {
		t.Errorf("looked up %v: %v", network.lookups, err)
	}
}

// exchange sends one raw request to a server, and returns the response.
func exchange(t *testing.T, serve func(net.Conn), request string) (*http.Response, *bufio.Reader) {
	client, server := net.Pipe()
	t.Cleanup(func() { _ = client.Close() })
	go serve(server)
	go fmt.Fprint(client, request)
	response, err := http.ReadResponse(bufio.NewReader(client), nil)
	if err != nil {
		t.Fatal(err)
	}
	return response, bufio.NewReader(response.Body)
}

func TestPlainHTTPFollowsPolicy(t *testing.T) {
	var network fakeNetwork
	g := network.gateway(Policy{Public: true}, "")
	refused, _ := exchange(t, g.ServeProxy, "GET http://intranet.test/ HTTP/1.1\r\nHost: public.test\r\n\r\n") //nolint:bodyclose // the pipe is closed
	_, _ = exchange(t, g.ServeProxy, "GET http://mixed.test/ HTTP/1.1\r\nHost: intranet.test\r\n\r\n")         //nolint:bodyclose // the pipe is closed
	if refused.StatusCode != http.StatusForbidden || fmt.Sprint(network.dialled, network.lookups) != "[203.0.113.7:80] [intranet.test mixed.test]" {
		t.Errorf("got %s; dialled %v after %v", refused.Status, network.dialled, network.lookups)
	}
}

func TestBrokerStreamsToItsEndpointOnly(t *testing.T) {
	heard := make(chan struct{})
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/moved" {
			http.Redirect(w, r, "http://elsewhere.test/", http.StatusFound)
			return
		}
		fmt.Fprintln(w, r.URL, r.Header.Get("X-Api-Key"), r.Header.Get("Authorization") == "")
		_ = http.NewResponseController(w).Flush()
		<-heard // the response ends only after its first line has arrived
	}))
	defer api.Close()
	defer close(heard)
	upstream, _ := url.Parse(api.URL + "/v1")
	serve := New(Policy{}, HostNetwork(host.Facts{}), "").Broker(Broker{Upstream: upstream, Header: "X-Api-Key", Key: "real", Token: "token", Calls: []string{"GET /m", "GET /moved"}})
	for request, want := range map[string]string{
		"GET http://elsewhere.test/m?a=1 HTTP/1.1\r\nAuthorization: Bearer token": "200 /v1/m?a=1 real true\n",
		"GET /moved HTTP/1.1\r\nX-Api-Key: token":                                 "302 ",
		"GET /m HTTP/1.1\r\nX-Api-Key: wrong":                                     "401 ",
		"GET /m HTTP/1.1":                                                         "401 ",
		"GET /%2e%2e/admin HTTP/1.1\r\nX-Api-Key: token":                          "403 ",
		"TRACE /m HTTP/1.1\r\nX-Api-Key: token":                                   "403 ",
	} {
		response, body := exchange(t, serve, request+"\r\nHost: elsewhere.test\r\n\r\n") //nolint:bodyclose // the pipe is closed
		if line, _ := body.ReadString('\n'); !strings.HasPrefix(fmt.Sprint(response.StatusCode, " ", line), want) {
			t.Errorf("%q got %d %q", request, response.StatusCode, line)
		}
	}
}

func TestLogsAreBounded(t *testing.T) {
	dir := t.TempDir()
	for run := range maxLogFiles + 5 {
		(&Log{path: LogPath(dir, fmt.Sprint(1000+run))}).allowed("a:1")
	}
	last := &Log{path: LogPath(dir, "9999")}
	for i := range 2 * maxLogLines {
		last.allowed(fmt.Sprint("a:", i))
	}
	files, _ := filepath.Glob(dir + "/*")
	if content, _ := os.ReadFile(last.path); len(files) != maxLogFiles || bytes.Count(content, []byte("\n")) != maxLogLines+1 {
		t.Errorf("%d files, and %d lines in the last", len(files), bytes.Count(content, []byte("\n")))
	}
}

func FuzzSOCKS(f *testing.F) {
	f.Add([]byte("\x05\x01\x00\x05\x01\x00\x03\x0dintranet.test\x01\xbb"))
	f.Add([]byte("\x05\x02\x02\x00\x05\x01\x00\x01\x0a\x00\x00\x01\x00\x50"))
	f.Fuzz(func(t *testing.T, input []byte) {
		destination, err := readSOCKS(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(input), io.Discard})
		if err != nil {
			return
		}
		var network fakeNetwork
		_, _ = network.gateway(Policy{Public: true}, "").Connect(context.Background(), destination)
		for _, dialled := range network.dialled {
			if address := netip.MustParseAddrPort(dialled).Addr(); address.IsPrivate() || !address.IsGlobalUnicast() {
				t.Errorf("%q dialled %s", destination, dialled)
			}
		}
	})
}
