package gateway

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"syscall"

	"github.com/agent-container/agent-container/internal/wire"
)

// ServeConnection carries a connection that a program made with no proxy.
func (g *Gateway) ServeConnection(conn net.Conn) {
	const httpPort = 80
	answer := func(err error) bool {
		if _, unsent := conn.Write([]byte{byte(answerTo(err))}); err != nil || unsent != nil {
			_ = conn.Close()
			return false
		}
		return true
	}
	to, err := wire.ReadDestination(conn)
	if err != nil {
		answer(err)
		return
	}
	destination, scheme := hostPort(cmp.Or(g.names.name(to.Addr()), to.Addr().String()), to.Port()), "https"
	if to.Port() == httpPort {
		scheme = "http"
	}
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	r, err := g.route(ctx, scheme, destination)
	if !answer(err) {
		g.attempts.noteError(destination, err)
		return
	}
	if (r.proxy != nil || g.network.Relay != nil) && scheme == "http" { // sites' proxies seldom tunnel to this port
		answer(nil)
		serveHTTP(conn, http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			request.URL.Scheme, request.URL.Host, request.Host = scheme, destination, r.urlHost()
			g.forward(w, request)
		}))
		return
	}
	server, err := g.follow(ctx, r)
	g.attempts.noteError(destination, err)
	if answer(err) {
		wire.Join(conn, server)
	} else if err == nil {
		_ = server.Close()
	}
}

func answerTo(err error) wire.Answer {
	switch {
	case err == nil:
		return wire.Proceed
	case status(err) == http.StatusForbidden:
		return wire.Blocked
	case errors.Is(err, syscall.ECONNREFUSED):
		return wire.Refused
	case os.IsTimeout(err):
		return wire.TimedOut
	}
	return wire.Unreachable
}
