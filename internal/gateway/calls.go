package gateway

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
)

// webSocket stands in for the method of a GET that asks to become a WebSocket.
const webSocket = "WEBSOCKET"

func methodOf(request *http.Request) string {
	if request.Method == http.MethodGet && strings.EqualFold(request.Header.Get("Upgrade"), "websocket") {
		return webSocket
	}
	return request.Method
}

// describeCall names a request as a vendor would list it. It leaves out the query, which may hold secrets.
func (b Broker) describeCall(request *http.Request) string {
	return fmt.Sprintf("%.20s %.200s", methodOf(request), strings.TrimPrefix(request.URL.EscapedPath(), b.Path))
}

// matchedPath is the request's path with its escapes undone, but for those of slashes where they are allowed.
func (b Broker) matchedPath(request *http.Request) string {
	if !b.EscapedSlashes {
		return request.URL.Path
	}
	segments := strings.Split(request.URL.EscapedPath(), "/")
	for i, segment := range segments {
		decoded, _ := url.PathUnescape(segment)
		segments[i] = strings.ReplaceAll(decoded, "/", "%2F")
	}
	return strings.Join(segments, "/")
}

// lists reports whether the request is one of the key's calls.
func (b Broker) lists(request *http.Request) bool {
	return slices.ContainsFunc(b.Calls, func(call string) bool {
		method, pattern, _ := strings.Cut(call, " ")
		matched, _ := path.Match(b.Path+pattern, b.matchedPath(request))
		return matched && method == methodOf(request)
	})
}

// ambiguity says why a server might take the request for another call than it seems to be, or returns "".
func ambiguity(request *http.Request) string {
	if !isPlainPath(request.URL.Path) {
		return "its path can be read in more than one way"
	}
	for name := range request.Header {
		if overridesCall(name) {
			return "a header overrides its method or path"
		}
	}
	for pair := range strings.FieldsFuncSeq(request.URL.RawQuery, func(r rune) bool { return r == '&' || r == ';' }) {
		name, _, _ := strings.Cut(pair, "=")
		if name, _ = url.QueryUnescape(name); overridesCall(name) {
			return "its query overrides its method or path"
		}
	}
	return ""
}

// isPlainPath takes a decoded path, and rules out what servers treat differently:
// dot segments, doubled slashes, backslashes, semicolons, and escapes that were escaped again.
func isPlainPath(decoded string) bool {
	const plain = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~:@/"
	return strings.HasPrefix(decoded, "/") && strings.TrimLeft(decoded, plain) == "" &&
		!strings.Contains(decoded, "//") && !strings.Contains(decoded, "/.") && !strings.Contains(decoded, "..")
}

// overridesCall knows the headers and parameters that frameworks and proxies obey, however they are punctuated.
func overridesCall(name string) bool {
	letters := strings.Map(func(r rune) rune {
		if r < 'a' || r > 'z' {
			return -1
		}
		return r
	}, strings.ToLower(name))
	return slices.Contains([]string{
		"method", "httpmethod", "methodoverride", "httpmethodoverride", "originalmethod", "forwardedmethod", "httpheaders",
		"originalurl", "originaluri", "rewriteurl", "forwardeduri", "forwardedpath", "forwardedprefix", "envoyoriginalpath",
	}, strings.TrimPrefix(letters, "x"))
}
