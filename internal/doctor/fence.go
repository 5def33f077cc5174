package doctor

import (
	"context"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/wire"
)

// fence says what keeps the sandbox off the host's network, as the guest of an empty one finds it.
func (d *doctor) fence(ctx context.Context) {
	fetcher, err := prepare.NewFetcher(ctx, d.approved, d.console)
	root, unmediated := "", ""
	if err == nil {
		root, err = fetcher.Image(ctx, config.Settings{Image: backend.HostImage}, false)
	}
	if err == nil {
		unmediated, err = fetcher.Runtime().Unmediated(ctx, root)
	}
	switch fence := plan.Fence(d.config.Network, d.host); {
	case err != nil:
		d.add("fence", Skip, plan.DescribeFence(fence), "it was not tried, since no empty sandbox starts")
	case fence == wire.NoFence:
		d.add("fence", Warn, plan.DescribeFence(fence), "use --network open, which needs no network namespace either")
	case unmediated != "":
		d.add("fence", Warn, plan.DescribeFence(fence)+"; programs that ignore proxies have no network, and Unix sockets in listed directories can be reached, "+
			"since there is no filter: "+unmediated, "use a node with a newer kernel, or give such programs the SOCKS5 proxy in HTTPS_PROXY")
	default:
		d.add("fence", OK, plan.DescribeFence(fence)+"; every program can connect", "")
	}
}
