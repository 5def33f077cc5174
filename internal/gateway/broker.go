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
	Upstream   *url.URL
	Header     string
	Key, Token string
}

// keyHeaders are where model APIs take a key, and so where the token may arrive.
var keyHeaders = []string{"Authorization", "X-Api-Key", "X-Goog-Api-Key", "Api-Key"}

// Broker returns the server for one key. It sends every request to Upstream,
// whatever host the request names, and follows no redirect.
func (g *Gateway) Broker(b Broker) func(net.Conn) {
	headers := append([]string{b.Header}, keyHeaders...)
	transport := newTransport()
	transport.DialContext = g.network.Dial
	transport.Proxy = func(request *http.Request) (*url.URL, error) { return g.network.Proxy(request.URL) }
	upstream := g.reverseProxy(transport, func(request *httputil.ProxyRequest) {
		request.SetURL(b.Upstream)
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
		switch {
		case !hasToken:
			http.Error(w, "agent-container's key broker needs this run's token", http.StatusUnauthorized)
		case request.Method == http.MethodTrace, // its answer would hold the key
			request.Method == http.MethodConnect, strings.Contains(request.URL.Path, ".."):
			http.Error(w, "agent-container's key broker passes on only API calls", http.StatusForbidden)
		default:
			g.Log.record("brokered", WithPort(b.Upstream), "")
			upstream.ServeHTTP(w, request)
		}
	})
	return func(conn net.Conn) { serveHTTP(conn, handler) }
}
