package gateway

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agent-container/agent-container/internal/wire"
)

const maxHeaderBytes = 64 << 10

var silent = log.New(io.Discard, "", 0) // the terminal is the agent's

// Gateway serves the connections of one run.
type Gateway struct {
	Log *Log

	current       atomic.Pointer[Policy]
	network       Network
	own           func() []netip.Prefix
	noDNS, hasDNS atomic.Bool
	forwarder     http.Handler
	attempts      attempts
	names         names
	resolved      resolved
}

// New returns a gateway that keeps its log at logPath, if that is not empty.
func New(policy Policy, network Network, logPath string) *Gateway {
	g := &Gateway{Log: &Log{path: logPath}, network: network, own: sync.OnceValue(network.Own)}
	g.current.Store(&policy)
	routeOf := func(ctx context.Context) route { r, _ := ctx.Value(routeKey{}).(route); return r }
	transport := newTransport()
	transport.Proxy = func(request *http.Request) (*url.URL, error) { return routeOf(request.Context()).proxy, nil }
	transport.DialContext = func(ctx context.Context, kind, address string) (net.Conn, error) {
		if r := routeOf(ctx); r.proxy == nil {
			return g.direct(ctx, r)
		}
		return network.Dial(ctx, kind, address)
	}
	g.forwarder = g.reverseProxy(transport, func(request *httputil.ProxyRequest) {
		request.Out.URL.RawQuery = request.In.URL.RawQuery // the default drops what it cannot parse
	})
	return g
}

func (g *Gateway) policy() Policy { return *g.current.Load() }

// AllowHosts widens the policy from now on, as allow_hosts does.
func (g *Gateway) AllowHosts(hosts ...string) {
	for {
		old := g.current.Load()
		wider := *old
		if wider.Hosts = slices.Concat(old.Hosts, hosts); g.current.CompareAndSwap(old, &wider) {
			return
		}
	}
}

type routeKey struct{}

func newTransport() *http.Transport {
	return &http.Transport{
		DisableCompression: true, ForceAttemptHTTP2: true, MaxIdleConns: 64, MaxIdleConnsPerHost: 16,
		IdleConnTimeout: 30 * time.Second, TLSHandshakeTimeout: 30 * time.Second,
	}
}

func (g *Gateway) reverseProxy(transport *http.Transport, rewrite func(*httputil.ProxyRequest)) http.Handler {
	if g.network.Relay != nil {
		g.useRelay(transport)
	}
	proxy := &httputil.ReverseProxy{
		Transport: tracked{transport, g}, Rewrite: rewrite, FlushInterval: -1, ErrorLog: silent, BufferPool: buffers{},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) { refuse(w, err) },
	}
	loadCertificates := sync.OnceFunc(func() { transport.TLSClientConfig = g.tlsConfig() })
	return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		loadCertificates()
		proxy.ServeHTTP(w, request)
	})
}

// buffers are twice the default size, which halves the frames of a download.
type buffers struct{}

func (buffers) Get() []byte { return make([]byte, 64<<10) }
func (buffers) Put([]byte)  {}

func status(err error) int {
	if _, blocked := errors.AsType[blockedError](err); blocked {
		return http.StatusForbidden
	}
	return http.StatusBadGateway
}

func refuse(w http.ResponseWriter, err error) { http.Error(w, err.Error(), status(err)) }

// ServeProxy speaks HTTP, CONNECT and SOCKS5 on one port.
func (g *Gateway) ServeProxy(conn net.Conn) {
	client := bufferedConn{conn, bufio.NewReader(conn)}
	switch first, _ := client.reader.Peek(1); string(first) {
	case "\x05":
		g.serveSOCKS(client)
	case "C":
		if method, _ := client.reader.Peek(len(http.MethodConnect)); string(method) == http.MethodConnect {
			g.serveConnect(client)
			return
		}
		fallthrough
	default:
		serveHTTP(client, http.HandlerFunc(g.forward))
	}
}

func (g *Gateway) forward(w http.ResponseWriter, request *http.Request) {
	if request.URL.Scheme != "http" && request.URL.Scheme != "https" {
		w.Header().Set("Connection", "close")
		http.Error(w, "this is agent-container's proxy; send it an absolute URL", http.StatusBadRequest)
		return
	}
	r, err := g.route(request.Context(), request.URL.Scheme, WithPort(request.URL))
	if err != nil {
		refuse(w, err)
		return
	}
	g.forwarder.ServeHTTP(w, request.WithContext(context.WithValue(request.Context(), routeKey{}, r)))
}

func (g *Gateway) serveConnect(client bufferedConn) {
	defer client.Close()
	limited := &io.LimitedReader{R: client.reader, N: maxHeaderBytes}
	head := bufio.NewReader(limited)
	request, err := http.ReadRequest(head)
	if err != nil {
		return
	}
	server, err := g.Connect(context.Background(), request.Host)
	if err != nil {
		// Many clients show only the status line of a failed tunnel.
		reason := strings.Join(strings.Fields(err.Error()), " ")
		fmt.Fprintf(client, "HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s\n", status(err), reason, len(reason)+1, reason)
		return
	}
	fmt.Fprint(client, "HTTP/1.1 200 Connection established\r\n\r\n")
	_, _ = io.CopyN(server, head, int64(head.Buffered()))
	wire.Join(client, server)
}

// ServeHostPort joins conn to a port on the host's loopback.
func (g *Gateway) ServeHostPort(port uint16, conn net.Conn) {
	ctx := context.Background()
	loopback, _ := g.resolve(ctx, "localhost", false)
	server, err := g.direct(ctx, route{addresses: loopback, port: port})
	if err != nil {
		_ = conn.Close()
		return
	}
	g.Log.allowed(hostPort("localhost", port))
	wire.Join(conn, server)
}

// serveHTTP serves one connection in the background, until it closes.
func serveHTTP(conn net.Conn, handler http.Handler) {
	duplex := http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		// Else a quick answer closes the request body while it is still being passed on.
		_ = http.NewResponseController(w).EnableFullDuplex()
		handler.ServeHTTP(w, request)
	})
	server := &http.Server{Handler: duplex, MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: time.Minute, ErrorLog: silent}
	_ = server.Serve(&singleListener{conn: conn})
}

type singleListener struct {
	conn  net.Conn
	taken bool
}

func (l *singleListener) Accept() (net.Conn, error) {
	if l.taken {
		return nil, net.ErrClosed
	}
	l.taken = true
	return l.conn, nil
}

func (l *singleListener) Close() error   { return nil }
func (l *singleListener) Addr() net.Addr { return l.conn.LocalAddr() }
