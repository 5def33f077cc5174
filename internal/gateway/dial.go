package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"

	"github.com/agent-container/agent-container/internal/host"
)

// Network is the outside world, which tests replace.
type Network struct {
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
	// Proxy returns the site's proxy for a URL, or nil.
	Proxy func(*url.URL) (*url.URL, error)
	// Own returns the subnets that this host is attached to.
	Own func() []netip.Prefix
	// Relay, if set, connects to the host through which everything but a host port is reached.
	Relay func(ctx context.Context) (net.Conn, error)
	// RootCAs returns the certificates to trust, or nil for the system's. It is slow, so it is called only when needed.
	RootCAs func() *x509.CertPool
}

// HostNetwork is this host's resolver, routes and proxy variables.
func HostNetwork(facts host.Facts) Network {
	return Network{
		RootCAs: sync.OnceValue(facts.RootCAs),
		Resolve: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		},
		Dial:  (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
		Proxy: httpproxy.FromEnvironment().ProxyFunc(),
		Own: func() (own []netip.Prefix) {
			addresses, _ := net.InterfaceAddrs()
			for _, address := range addresses {
				if prefix, err := netip.ParsePrefix(address.String()); err == nil {
					own = append(own, prefix)
				}
			}
			return own
		},
	}
}

const connectTimeout = time.Minute

// Connect opens a tunnel to destination, if the policy allows it.
func (g *Gateway) Connect(ctx context.Context, destination string) (_ net.Conn, err error) {
	defer func() { g.attempts.noteError(destination, err) }()
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	r, err := g.route(ctx, "https", destination)
	if err != nil {
		return nil, err
	}
	return g.follow(ctx, r)
}

func (g *Gateway) follow(ctx context.Context, r route) (net.Conn, error) {
	if g.network.Relay != nil {
		return g.throughRelay(ctx, relayRequest{Destination: hostPort(r.host, r.port), Brokered: g.policy().Any})
	}
	if r.proxy != nil {
		return g.throughProxy(ctx, r.proxy, hostPort(r.host, r.port))
	}
	return g.direct(ctx, r)
}

// direct races the addresses, a little apart, so that a dead route to one costs little.
func (g *Gateway) direct(ctx context.Context, r route) (net.Conn, error) {
	const stagger = 250 * time.Millisecond
	if len(r.addresses) == 1 {
		return g.network.Dial(ctx, "tcp", netip.AddrPortFrom(r.addresses[0], r.port).String())
	}
	type attempt struct {
		conn net.Conn
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	results, over := make(chan attempt), make(chan struct{})
	defer close(over)
	var err error
	for started, failed := 0, 0; failed < len(r.addresses); {
		if started < len(r.addresses) {
			go func(address netip.Addr) {
				conn, err := g.network.Dial(ctx, "tcp", netip.AddrPortFrom(address, r.port).String())
				select {
				case results <- attempt{conn, err}:
				case <-over:
					if err == nil {
						_ = conn.Close()
					}
				}
			}(r.addresses[started])
			started++
		}
		select {
		case result := <-results:
			if result.err == nil {
				return result.conn, nil
			}
			err, failed = result.err, failed+1
		case <-time.After(stagger):
		}
	}
	return nil, err
}

type dialFunc func(network, address string) (net.Conn, error)

func (d dialFunc) Dial(network, address string) (net.Conn, error) { return d(network, address) }

func (g *Gateway) throughProxy(ctx context.Context, site *url.URL, destination string) (net.Conn, error) {
	dial := dialFunc(func(network, address string) (net.Conn, error) { return g.network.Dial(ctx, network, address) })
	if strings.HasPrefix(site.Scheme, "socks") {
		socks, err := proxy.FromURL(site, dial)
		if err != nil {
			return nil, err
		}
		return socks.Dial("tcp", destination)
	}
	conn, err := dial("tcp", WithPort(site))
	if err != nil {
		return nil, fmt.Errorf("the host's proxy: %w", err)
	}
	if site.Scheme == "https" {
		config := g.tlsConfig()
		config.ServerName = site.Hostname()
		conn = tls.Client(conn, config)
	}
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: destination}, Host: destination, Header: http.Header{}}
	if site.User != nil {
		password, _ := site.User.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(site.User.Username()+":"+password)))
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = request.Write(conn) // a failure shows in the answer
	tunnel := bufferedConn{conn, bufio.NewReader(conn)}
	response, err := http.ReadResponse(tunnel.reader, request) //nolint:bodyclose // the body is the tunnel
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("it answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the host's proxy: %w", err), conn.Close())
	}
	return tunnel, nil
}

func (g *Gateway) tlsConfig() *tls.Config {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if g.network.RootCAs != nil {
		config.RootCAs = g.network.RootCAs()
	}
	return config
}

// WithPort returns the host and port of a URL.
func WithPort(address *url.URL) string {
	port := address.Port()
	if port == "" {
		port = map[string]string{"http": "80", "https": "443"}[address.Scheme]
	}
	return net.JoinHostPort(address.Hostname(), port)
}

// bufferedConn keeps the bytes that were read along with a handshake.
type bufferedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c bufferedConn) Read(b []byte) (int, error) { return c.reader.Read(b) }

func (c bufferedConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}
