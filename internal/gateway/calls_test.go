package gateway

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/host"
)

func TestBrokerPassesOnlyListedCalls(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, strings.TrimSpace(r.Method+" "+r.RequestURI+" "+r.Header.Get("Upgrade")))
	}))
	defer api.Close()
	upstream, _ := url.Parse(api.URL + "/team%2Fa")
	logPath := t.TempDir() + "/log"
	g := New(Policy{}, HostNetwork(host.Facts{}), logPath)
	serve := g.Broker(Broker{
		Name: "KEY", Upstream: upstream, Header: "X-Api-Key", Key: "real", Token: "token", Path: "/v1",
		Calls: []string{"POST /messages", "GET /models/*", "POST /models/*:count", "WEBSOCKET /responses"},
	})
	const upgrade = "\r\nConnection: Upgrade\r\nUpgrade: "
	for _, c := range []struct{ call, headers, arrives string }{
		{"POST /v1/messages?k=secret", "", "POST /team%2Fa/v1/messages?k=secret"},
		{"POST /v1/%6dessages", "", "POST /team%2Fa/v1/messages"},
		{"POST /v1%2Fmessages", "", "POST /team%2Fa/v1/messages"},
		{"POST /v1/models/m-2.5:count", "", "POST /team%2Fa/v1/models/m-2.5:count"},
		{"GET /v1/responses", upgrade + "websocket", "GET /team%2Fa/v1/responses websocket"},
		{"GET /v1/models/m", upgrade + "h2c", "GET /team%2Fa/v1/models/m"},
		{"GET /v1/models/m", upgrade + "websocket", ""},
		{"GET /v1/responses", "", ""},
		{"DELETE /v1/files/x?k=secret", "", ""},
		{"DELETE /v1/models/m", "", ""},
		{"POST /messages", "", ""},
		{"POST /v1/messages/batches", "", ""},
		{"POST /v1/models/m:delete", "", ""},
		{"POST /v1/models/m:delete%3F:count", "", ""},
		{"POST /v1/models/m:delete#:count", "", ""},
		{"POST /v1/models/m;:count", "", ""},
		{"GET /v1/models/..", "", ""},
		{"GET /v1/models/%2e", "", ""},
		{"GET /v1/models/..%2ffiles", "", ""},
		{"GET /v1/models/%252e%252e%252ffiles", "", ""},
		{"GET /v1/models/a%5cb", "", ""},
		{"GET /v1/models/a%00", "", ""},
		{"POST /v1//messages", "", ""},
		{"POST /v1/messages", "\r\nX-HTTP-Method-Override: DELETE", ""},
		{"POST /v1/messages", "\r\nx_http_method: DELETE", ""},
		{"POST /v1/messages", "\r\nX-Original-URL: /v1/files", ""},
		{"POST /v1/messages?a=1;%5Fmethod=DELETE", "", ""},
		{"POST /v1/messages?$httpMethod=DELETE", "", ""},
	} {
		response, body := exchange(t, serve, c.call+" HTTP/1.1\r\nHost: a\r\nX-Api-Key: token"+c.headers+"\r\n\r\n") //nolint:bodyclose // the pipe is closed
		line, _ := body.ReadString('\n')
		refused := response.StatusCode == http.StatusForbidden && strings.Contains(line, "key broker refused")
		if c.arrives == "" && !refused || c.arrives != "" && line != c.arrives+"\n" {
			t.Errorf("%q got %d %q", c, response.StatusCode, line)
		}
	}
	logged, _ := os.ReadFile(logPath)
	if text := string(logged); !strings.Contains(text, "brokered "+upstream.Host+" POST /messages\n") ||
		!strings.Contains(text, "refused "+upstream.Host+" DELETE /files/x\n") || strings.Contains(text, "secret") {
		t.Errorf("the log is\n%s", text)
	}
	if refused := g.Log.Refused(); !slices.Contains(refused.Calls, "KEY: DELETE /files/x") || len(refused.Ambiguous) == 0 {
		t.Errorf("got %+v", refused)
	}
}
