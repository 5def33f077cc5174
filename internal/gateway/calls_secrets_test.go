package gateway

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/host"
)

func TestBrokerSwapsHeadersAndRoutesCalls(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "arrived %s [%s] [%s] [%s]", r.RequestURI, r.Header.Get("Authorization"), r.Header.Get("X-Portal"), r.Header.Get("X-Echo"))
	}))
	defer api.Close()
	upstream, _ := url.Parse(api.URL + "/runtime")
	other, _ := url.Parse(api.URL + "/control")
	keyless := Broker{Upstream: upstream, Calls: []string{"GET /model/*/invoke", "GET /profiles"}, EscapedSlashes: true, Routes: map[string]*url.URL{"/profiles": other}}
	withHeader := keyless
	withHeader.Token, withHeader.Headers = "token", map[string]string{"X-Portal": "real"}
	for _, c := range []struct {
		broker              Broker
		path, headers, want string
	}{
		{keyless, "/model/a%3Ab%2Fc/invoke", "Authorization: login\r\n", "arrived /runtime/model/a:b%2Fc/invoke [login]"},
		{keyless, "/profiles", "", "arrived /control/profiles"},
		{keyless, "/model/a/b/invoke", "", "403"},
		{keyless, "/model/..%2Fdelete/invoke", "", "403"},
		{keyless, "/api/pull", "", "403"},
		{withHeader, "/profiles", "X-Portal: token\r\nX-Echo: token\r\n", "[] [real] [token]"},
		{withHeader, "/profiles", "X-Portal: guess\r\n", "401"},
	} {
		client, server := net.Pipe()
		go New(Policy{}, HostNetwork(host.Facts{}), "").Broker(c.broker)(server)
		fmt.Fprintf(client, "GET %s HTTP/1.1\r\nHost: x\r\nConnection: close\r\n%s\r\n", c.path, c.headers)
		if answer, _ := io.ReadAll(client); !strings.Contains(string(answer), c.want) {
			t.Errorf("%s with %q gives %s", c.path, c.headers, answer)
		}
	}
}
