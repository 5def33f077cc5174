package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"syscall"

	"github.com/agent-container/agent-container/internal/wire"
)

// relayRequest starts each connection to a relay.
type relayRequest struct {
	Destination string
	// Scheme is empty for a tunnel. Otherwise plain HTTP follows, which the relay sends on with that scheme.
	Scheme string
	// Brokered is set for the broker's calls, which get their keys at the relay.
	Brokered bool
	// Hosts are the run's allow_hosts, which the user may have added to since submitting it.
	Hosts []string
}

// relayAnswer is the relay's only message. Text is the error, or the reason for a block.
type relayAnswer struct {
	Answer      wire.Answer
	Text, Allow string
}

// throughRelay is the compute node's half. Only the relay can look a name up, so it judges the address.
func (g *Gateway) throughRelay(ctx context.Context, request relayRequest) (net.Conn, error) {
	conn, err := g.network.Relay(ctx)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	request.Hosts = g.policy().Hosts
	var answer relayAnswer
	if err = wire.Send(conn, request); err == nil {
		err = wire.Receive(conn, &answer)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("the relay: %w", err)
	case answer.Answer == wire.Proceed:
		return conn, nil
	case answer.Answer == wire.Blocked:
		refusal := blockedError{reason: answer.Text, allow: answer.Allow}
		g.Log.blocked(request.Destination, refusal)
		err = refusal
	case answer.Answer == wire.Refused:
		err = fmt.Errorf("from the submitting host: %w", syscall.ECONNREFUSED)
	default:
		err = errors.New("from the submitting host: " + answer.Text)
	}
	_ = conn.Close()
	return nil, err
}

// useRelay has a transport leave TLS to the relay, which must see a call to put its key in.
func (g *Gateway) useRelay(transport *http.Transport) {
	dial := func(scheme string) func(context.Context, string, string) (net.Conn, error) {
		return func(ctx context.Context, _, address string) (net.Conn, error) {
			_, forwarded := ctx.Value(routeKey{}).(route)
			conn, err := g.throughRelay(ctx, relayRequest{Destination: address, Scheme: scheme, Brokered: !forwarded})
			return struct{ net.Conn }{conn}, err // which hides that it is TLS, or the transport would look for HTTP/2
		}
	}
	transport.Proxy, transport.DialContext, transport.DialTLSContext = nil, dial("http"), dial("https")
}
