package gateway

import (
	"crypto/subtle"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
)

// Broker holds one API key. The agent gets Token instead, which is worth nothing after the run.
// With no Key, it passes the agent's own credential on, if there is one.
type Broker struct {
	// Name is the key's variable.
	Name       string
	Upstream   *url.URL
	Header     string
	Key, Token string
	// Calls are "METHOD /pattern", below Path, which ends the base URL that the agent is given.
	Calls []string
	Path  string
	// Headers are more secrets, by their header. The agent sends Token in place of each.
	Headers map[string]string
	// EscapedSlashes keeps %2F within one segment of a call.
	EscapedSlashes bool
	// Routes are other upstreams, for the calls below their paths.
	Routes map[string]*url.URL
}

// upstreamOf returns where a call goes.
func (b Broker) upstreamOf(request *http.Request) *url.URL {
	for prefix, upstream := range b.Routes {
		if strings.HasPrefix(request.URL.Path, prefix) {
			return upstream
		}
	}
	return b.Upstream
}

// swapSecrets puts the real secrets in place of the token.
func (b Broker) swapSecrets(in, out http.Header) {
	if b.Key != "" {
		for _, header := range keyHeaders {
			out.Del(header)
		}
		if strings.EqualFold(b.Header, "Authorization") {
			out.Set(b.Header, "Bearer "+b.Key)
		} else {
			out.Set(b.Header, b.Key)
		}
	}
	for header, secret := range b.Headers {
		if in.Get(header) == b.Token {
			out.Set(header, secret)
		}
	}
}

// keyHeaders are where model APIs take a key, and so where the token may arrive.
var keyHeaders = []string{"Authorization", "X-Api-Key", "X-Goog-Api-Key", "Api-Key"}

// Broker returns the server for one key. It sends the listed calls to Upstream,
// whatever host they name, and follows no redirect.
func (g *Gateway) Broker(b Broker) func(net.Conn) {
	headers := slices.AppendSeq(append([]string{b.Header}, keyHeaders...), maps.Keys(b.Headers))
	transport := newTransport()
	transport.DialContext = g.network.Dial
	transport.Proxy = func(request *http.Request) (*url.URL, error) { return g.network.Proxy(request.URL) }
	upstream := g.reverseProxy(transport, func(request *httputil.ProxyRequest) {
		request.Out.URL.RawPath = b.matchedPath(request.In) // the server gets no other escapes to read its own way
		request.SetURL(b.upstreamOf(request.In))
		if methodOf(request.In) != webSocket { // another protocol could carry calls that we do not see
			request.Out.Header.Del("Upgrade")
			request.Out.Header.Del("Connection")
		}
		b.swapSecrets(request.In.Header, request.Out.Header)
	})
	handler := http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		hasToken := b.Token == "" || slices.ContainsFunc(headers, func(header string) bool {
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
