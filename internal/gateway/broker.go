package gateway

import (
	"crypto/subtle"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
)

// Broker holds one API key. The agent gets Token instead, which is worth nothing after the run.
type Broker struct {
	// Name is the key's variable.
	Name       string
	Upstream   *url.URL
	Header     string
	Key, Token string
	// Calls are "METHOD /pattern", below Path, which ends the base URL that the agent is given.
	Calls []string
	Path  string
}

// keyHeaders are where model APIs take a key, and so where the token may arrive.
var keyHeaders = []string{"Authorization", "X-Api-Key", "X-Goog-Api-Key", "Api-Key"}

// Broker returns the server for one key. It sends the listed calls to Upstream,
// whatever host they name, and follows no redirect.
func (g *Gateway) Broker(b Broker) func(net.Conn) {
	headers := append([]string{b.Header}, keyHeaders...)
	transport := newTransport()
	transport.DialContext = g.network.Dial
	transport.Proxy = func(request *http.Request) (*url.URL, error) { return g.network.Proxy(request.URL) }
	upstream := g.reverseProxy(transport, func(request *httputil.ProxyRequest) {
		request.Out.URL.RawPath = "" // the server gets the path that was matched, with no escapes to read its own way
		request.SetURL(b.Upstream)
		if methodOf(request.In) != webSocket { // another protocol could carry calls that we do not see
			request.Out.Header.Del("Upgrade")
			request.Out.Header.Del("Connection")
		}
		for _, header := range headers {
			request.Out.Header.Del(header)
		}
		if strings.EqualFold(b.Header, "Authorization") {
			request.Out.Header.Set(b.Header, "Bearer "+b.Key)
		} else {
			request.Out.Header.Set(b.Header, b.Key)
		}
	})
	handler := http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		hasToken := slices.ContainsFunc(headers, func(header string) bool {
			given := strings.TrimPrefix(request.Header.Get(header), "Bearer ")
			return subtle.ConstantTimeCompare([]byte(given), []byte(b.Token)) == 1
		})
		call := b.describeCall(request)
		switch unclear := ambiguity(request); {
		case !hasToken:
			http.Error(w, "agent-container's key broker needs this run's token", http.StatusUnauthorized)
		case unclear != "":
			g.Log.record("refused", WithPort(b.Upstream), call+": "+unclear)
			g.Log.remember(&g.Log.refused.Ambiguous, b.Name+": "+call+": "+unclear)
			http.Error(w, "agent-container's key broker refused "+call+": "+unclear, http.StatusForbidden)
		case !b.lists(request):
			g.Log.record("refused", WithPort(b.Upstream), call)
			g.Log.remember(&g.Log.refused.Calls, b.Name+": "+call)
			http.Error(w, "agent-container's key broker refused "+call+": it is not among the calls of "+b.Name+
				"; the user can list it in a vendor folder of their own", http.StatusForbidden)
		default:
			g.Log.record("brokered", WithPort(b.Upstream), call)
			upstream.ServeHTTP(w, request)
		}
	})
	return func(conn net.Conn) { serveHTTP(conn, handler) }
}
