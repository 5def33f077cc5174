// Package relay lets jobs on nodes with no way out connect through the host that submitted them.
// Each connection is one of TLS, in which both ends prove that they have the run's own key.
package relay

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"math/big"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/agent-container/agent-container/internal/gateway"
	"github.com/agent-container/agent-container/internal/host"
)

// Variable holds a job's ticket: "PORT KEY HOST...". Slurm shows a job's environment only to its user and the administrators.
const Variable = "AGENT_CONTAINER_TICKET"

// tlsConfig serves both ends. They trust that one key, and no name or authority.
func tlsConfig(seed []byte) (*tls.Config, error) {
	key := ed25519.NewKeyFromSeed(seed)
	public := key.Public().(ed25519.PublicKey)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true, SessionTicketsDisabled: true, //nolint:gosec // VerifyConnection pins the key
		VerifyConnection: func(state tls.ConnectionState) error {
			if theirs, _ := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); !bytes.Equal(theirs, public) {
				return errors.New("it is not this run's relay")
			}
			return nil
		},
	}, err
}

// Network is this host's own or, in a job that has a ticket, the relay's.
func Network(facts host.Facts) gateway.Network {
	network := gateway.HostNetwork(facts)
	if ticket := strings.Fields(facts.Env[Variable]); len(ticket) > 2 {
		seed, _ := base64.RawURLEncoding.DecodeString(ticket[1])
		network.Relay = (&client{port: ticket[0], seed: seed, hosts: ticket[2:]}).dial
	}
	return network
}

type client struct {
	port  string
	seed  []byte
	hosts []string
	// known is the one of hosts that answered last.
	known atomic.Pointer[string]
}

func (c *client) dial(ctx context.Context) (net.Conn, error) {
	if len(c.seed) != ed25519.SeedSize {
		return nil, errors.New(Variable + " is damaged; submit again")
	}
	config, err := tlsConfig(c.seed)
	if err != nil {
		return nil, err
	}
	if known := c.known.Load(); known != nil {
		if conn, err := c.race(ctx, config, []string{*known}); err == nil {
			return conn, nil
		}
	}
	conn, err := c.race(ctx, config, c.hosts)
	if err != nil {
		return nil, fmt.Errorf("the relay on %s does not answer on port %s (%w); it has ended, or a firewall lies between", c.hosts[0], c.port, err)
	}
	return conn, nil
}

// race tries every address at once, since only the node can tell which of them it reaches.
func (c *client) race(ctx context.Context, config *tls.Config, hosts []string) (conn net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	type attempt struct {
		host string
		conn net.Conn
		err  error
	}
	attempts, over := make(chan attempt), make(chan struct{})
	defer close(over)
	for _, name := range hosts {
		go func() {
			conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", net.JoinHostPort(name, c.port))
			select {
			case attempts <- attempt{name, conn, err}:
			case <-over:
				if err == nil {
					_ = conn.Close()
				}
			}
		}()
	}
	for range hosts {
		result := <-attempts
		if err = result.err; err == nil {
			c.known.Store(&result.host)
			return result.conn, nil
		}
	}
	return nil, err
}
