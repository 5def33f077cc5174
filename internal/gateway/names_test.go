package gateway

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"testing"
)

func TestVPNThatMakesUpEveryAddress(t *testing.T) {
	for _, c := range []struct {
		vpn           bool
		host          string
		wantedBlocked bool
	}{{true, "public.test", false}, {true, "db.internal", true}, {true, "198.18.0.9", true}, {false, "public.test", true}} {
		var network fakeNetwork
		g := network.gateway(Policy{Public: true}, "")
		g.network.Resolve = func(_ context.Context, host string) ([]netip.Addr, error) {
			if host == "example.com" && !c.vpn {
				return []netip.Addr{netip.MustParseAddr("203.0.113.1")}, nil
			}
			return []netip.Addr{netip.MustParseAddr("198.18.0.9")}, nil
		}
		if _, err := g.Connect(t.Context(), c.host+":443"); (status(err) == http.StatusForbidden) != c.wantedBlocked {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

func TestDenyComesFirst(t *testing.T) {
	policy := Policy{Public: true, Hosts: []string{"*.test", "10.0.0.5"}, Denied: []string{"*.public.test", "10.0.0.0/8", "203.0.113.7:22"}}
	for destination, denied := range map[string]bool{
		"a.public.test:443": true, "intranet.test:443": true, "[::ffff:10.0.0.5]:1": true, "[64:ff9b::a00:5]:1": true, "public.test:22": true, "public.test:443": false,
	} {
		var network fakeNetwork
		g := network.gateway(policy, "")
		_, _ = g.Connect(t.Context(), destination)
		if (network.dialled == nil) != denied || (len(g.Log.Refused().Denied) == 1) != denied || len(g.Log.Blocked()) > 0 {
			t.Errorf("%s dialled %v", destination, network.dialled)
		}
	}
}

func TestNamesAreBounded(t *testing.T) {
	var n names
	first := n.address("first")
	for i := range maxNames {
		if address := n.address(fmt.Sprint(i)); !madeUp.Contains(address) || n.name(address) != fmt.Sprint(i) {
			t.Fatalf("%d has %s", i, address)
		}
	}
	if len(n.addresses) != maxNames || n.address("first") == first {
		t.Errorf("%d names are kept", len(n.addresses))
	}
}
