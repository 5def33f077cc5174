package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"

	"github.com/agent-container/agent-container/config"
)

// Network is the outside world, which tests replace.
type Network struct {
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, network, address string) (net.Conn, error)
	// Proxy returns the site's proxy for a URL, or nil.
	Proxy func(*url.URL) (*url.URL, error)
	Own   func() []netip.Addr
}

// HostNetwork is this host's resolver, routes and proxy variables.
func HostNetwork() Network {
	return Network{
		Resolve: func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		},
		Dial:  (&net.Dialer{Timeout: 30 * time.Second}).DialContext,
		Proxy: httpproxy.FromEnvironment().ProxyFunc(),
		Own: func() (own []netip.Addr) {
			addresses, _ := net.InterfaceAddrs()
			for _, address := range addresses {
				if prefix, err := netip.ParsePrefix(address.String()); err == nil {
					own = append(own, prefix.Addr())
				}
			}
			return own
		},
	}
}

// blockedError is a refusal by the policy, worded for the agent.
type blockedError struct{ reason, allow string }

func (e blockedError) Error() string {
	return fmt.Sprintf("blocked by agent-container: %s; the user can allow it with --allow-host %s", e.reason, e.allow)
}

// route is an allowed way to a destination: its checked addresses, or the site's proxy.
type route struct {
	host      string
	port      uint16
	addresses []netip.Addr
	proxy     *url.URL
}

func hostPort(host string, port uint16) string {
	return net.JoinHostPort(host, strconv.Itoa(int(port)))
}

// route resolves destination once and applies the policy to the addresses that will be dialled.
func (g *Gateway) route(ctx context.Context, scheme, destination string) (route, error) {
	const longestDestination = 300
	host, port, err := config.ParseHost(strings.ToLower(destination))
	if err != nil || port == 0 || strings.ContainsAny(host, "*%") || len(destination) > longestDestination {
		return route{}, fmt.Errorf("%.80q is not a host and port", destination)
	}
	r := route{host: host, port: port}
	block := func(reason string) (route, error) {
		refusal := blockedError{reason: host + " " + reason, allow: hostPort(host, port)}
		if port == 443 || port == 80 {
			refusal.allow = host
		}
		g.Log.blocked(hostPort(host, port), refusal)
		return route{}, refusal
	}
	allowed := g.policy.reach(host, port)
	if allowed == nowhere { // before any lookup, which could itself carry data out
		return block("is not on the allowlist")
	}
	if r.proxy, err = g.network.Proxy(&url.URL{Scheme: scheme, Host: hostPort(host, port)}); err != nil {
		return route{}, errors.New("the host's proxy variable is not a URL") // the cause would show its password
	}
	found, err := g.resolve(ctx, host, r.proxy != nil)
	for _, address := range found {
		if classify(address, g.own()) <= allowed {
			r.addresses = append(r.addresses, address.Unmap())
		}
	}
	switch {
	case err != nil && r.proxy == nil:
		return route{}, fmt.Errorf("cannot resolve %s", host)
	case err != nil && classifyName(host) > allowed,
		err == nil && len(r.addresses) == 0,
		r.proxy != nil && len(r.addresses) < len(found): // the proxy may pick any of them
		return block("is not a public address")
	}
	g.Log.allowed(hostPort(host, port))
	return r, nil
}

// resolve gives up early behind a proxy, and for good, since such nodes often have no DNS.
func (g *Gateway) resolve(ctx context.Context, host string, proxied bool) ([]netip.Addr, error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{address}, nil
	}
	if host == "localhost" {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	if !proxied {
		return g.network.Resolve(ctx, host)
	}
	if g.noDNS.Load() {
		return nil, errors.New("no DNS")
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	found, err := g.network.Resolve(ctx, host)
	if err == nil {
		g.hasDNS.Store(true)
	} else if errors.Is(ctx.Err(), context.DeadlineExceeded) && !g.hasDNS.Load() {
		g.noDNS.Store(true)
	}
	return found, err
}

// Connect opens a tunnel to destination, if the policy allows it.
func (g *Gateway) Connect(destination string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	r, err := g.route(ctx, "https", destination)
	if err != nil {
		return nil, err
	}
	if r.proxy != nil {
		return g.throughProxy(ctx, r.proxy, hostPort(r.host, r.port))
	}
	return g.direct(ctx, r)
}

// direct races the addresses, a little apart, so that a dead route to one costs little.
func (g *Gateway) direct(ctx context.Context, r route) (net.Conn, error) {
	const stagger = 250 * time.Millisecond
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
		conn = tls.Client(conn, &tls.Config{ServerName: site.Hostname(), MinVersion: tls.VersionTLS12})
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
