package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/agent-container/agent-container/config"
)

// Outage is a model API that has not been reached since the run began.
type Outage struct {
	Cause error
	// Certain is false while a connection may yet succeed.
	Certain bool
}

// WatchAPI reports if the sandbox tries one of hosts, and none can be reached. Agents retry in silence
// for minutes. Later failures are left to them, since those often pass. Hosts are written as in allow_hosts.
func (g *Gateway) WatchAPI(ctx context.Context, hosts []string, report func(Outage)) {
	const ownTry, untilWarning, untilCertain = 1500 * time.Millisecond, 2500 * time.Millisecond, 15 * time.Second
	select {
	case <-ctx.Done():
		return
	case <-g.attempts.first(hosts):
	}
	select {
	case <-ctx.Done():
		return
	case <-time.After(ownTry):
	}
	if g.attempts.everReached(hosts) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, untilCertain)
	defer cancel()
	failure := make(chan error, 1)
	go func() { failure <- g.probe(ctx, hosts) }()
	for warning := time.After(untilWarning); ; {
		select {
		case <-warning:
			if !g.attempts.everReached(hosts) {
				report(Outage{Cause: fmt.Errorf("%s does not answer", hosts[0])})
			}
		case err := <-failure:
			if err != nil && !errors.Is(ctx.Err(), context.Canceled) && !g.attempts.everReached(hosts) {
				report(Outage{Cause: err, Certain: true})
			}
			return
		}
	}
}

// probe tries every host, since the one that failed may be no more than telemetry. It returns the first host's error if all fail.
func (g *Gateway) probe(ctx context.Context, hosts []string) error {
	direct, errs, ended := New(Policy{Any: true, Denied: g.policy().Denied}, g.network, ""), make([]error, len(hosts)), make(chan int, len(hosts))
	for i, pattern := range hosts {
		go func() {
			name, port, _ := config.ParseHost(strings.TrimPrefix(pattern, "*."))
			destination := hostPort(name, cmp.Or(port, 443))
			conn, err := direct.Connect(ctx, destination)
			if err == nil {
				_ = conn.Close()
			} else {
				errs[i] = fmt.Errorf("%s: %w", destination, err)
			}
			ended <- i
		}()
	}
	for range hosts {
		if errs[<-ended] == nil {
			return nil
		}
	}
	return errs[0]
}
