package gateway

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/agent-container/agent-container/internal/wire"
)

// Relay is the submitting host's half of --relay.
type Relay struct {
	Policy Policy
	// Upstreams are the brokers' destinations, each with the secrets that may go there, by their placeholders.
	Upstreams map[string]map[string]string

	mu       sync.Mutex
	gateways map[string]*Gateway
}

// gatewayFor keeps one gateway for each policy, so that their connections are used again.
func (r *Relay) gatewayFor(request relayRequest, network Network) *Gateway {
	policy, key := r.Policy, strings.Join(request.Hosts, " ")
	policy.Hosts = slices.Concat(policy.Hosts, request.Hosts)
	if _, isUpstream := r.Upstreams[request.Destination]; request.Brokered && isUpstream {
		policy, key = Policy{Any: true, Denied: policy.Denied}, "\n"
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.gateways == nil {
		r.gateways = map[string]*Gateway{}
	}
	if r.gateways[key] == nil {
		r.gateways[key] = New(policy, network, "")
	}
	return r.gateways[key]
}

// Serve carries one connection of a job's launcher, which has already been authenticated.
func (r *Relay) Serve(conn net.Conn, network Network) {
	var request relayRequest
	if wire.Receive(conn, &request) != nil {
		_ = conn.Close()
		return
	}
	g, scheme := r.gatewayFor(request, network), request.Scheme
	ctx, cancel := context.WithTimeout(context.Background(), connectTimeout)
	defer cancel()
	var server net.Conn
	var err error
	if scheme == "" {
		server, err = g.Connect(ctx, request.Destination)
	} else {
		_, err = g.route(ctx, scheme, request.Destination)
	}
	answer := relayAnswer{Answer: answerTo(err)}
	if refusal, blocked := errors.AsType[blockedError](err); blocked {
		answer.Text, answer.Allow = refusal.reason, refusal.allow
	} else if err != nil {
		answer.Text = err.Error()
	}
	switch _ = wire.Send(conn, answer); {
	case err != nil:
		_ = conn.Close()
	case scheme == "":
		wire.Join(conn, server)
	default:
		serveHTTP(conn, http.HandlerFunc(func(w http.ResponseWriter, call *http.Request) {
			call.URL.Scheme, call.URL.Host = scheme, request.Destination
			if request.Brokered {
				restoreSecrets(call.Header, r.Upstreams[request.Destination])
			}
			g.forward(w, call)
		}))
	}
}

func restoreSecrets(header http.Header, secrets map[string]string) {
	for _, values := range header {
		for i := range values {
			for placeholder, secret := range secrets {
				values[i] = strings.ReplaceAll(values[i], placeholder, secret)
			}
		}
	}
}
