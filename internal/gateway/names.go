package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/wire"
)

// madeUp is where the sandbox's names get their addresses, so that a connection can be judged by its name.
var madeUp = netip.MustParsePrefix("198.18.0.0/15")

// names gives each name an address, and uses the oldest again once there are this many.
type names struct {
	mu        sync.Mutex
	given     uint32
	addresses map[string]netip.Addr
	byAddress map[netip.Addr]string
}

const maxNames = 1 << 16

func (n *names) address(name string) netip.Addr {
	n.mu.Lock()
	defer n.mu.Unlock()
	if address, known := n.addresses[name]; known {
		return address
	}
	if n.addresses == nil {
		n.addresses, n.byAddress = map[string]netip.Addr{}, map[netip.Addr]string{}
	}
	address := netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, binary.BigEndian.Uint32(madeUp.Addr().AsSlice())+1+n.given%maxNames)))
	delete(n.addresses, n.byAddress[address])
	n.given, n.addresses[name], n.byAddress[address] = n.given+1, address, name
	return address
}

func (n *names) name(address netip.Addr) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.byAddress[address]
}

// ServeLookups answers DNS queries, as over TCP.
func (g *Gateway) ServeLookups(conn net.Conn) {
	defer conn.Close()
	for {
		query, err := wire.ReadMessage(conn)
		var parser dnsmessage.Parser
		header, headerErr := parser.Start(query)
		question, questionErr := parser.Question()
		if errors.Join(err, headerErr, questionErr) != nil {
			return
		}
		reply := dnsmessage.Message{
			Header:    dnsmessage.Header{ID: header.ID, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
			Questions: []dnsmessage.Question{question},
		}
		var records []dnsmessage.ResourceBody
		records, reply.RCode = g.lookUp(strings.ToLower(strings.TrimSuffix(question.Name.String(), ".")), question.Type)
		for _, record := range records {
			const seconds = 60
			reply.Answers = append(reply.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: seconds}, Body: record})
		}
		if packed, err := reply.Pack(); err != nil || wire.WriteMessage(conn, packed) != nil {
			return
		}
	}
}

func (g *Gateway) lookUp(name string, kind dnsmessage.Type) ([]dnsmessage.ResourceBody, dnsmessage.RCode) {
	if kind == dnsmessage.TypePTR {
		return g.lookUpAddress(name)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	if kind != dnsmessage.TypeA && kind != dnsmessage.TypeAAAA {
		if !g.mayAskAbout(name) {
			return nil, dnsmessage.RCodeSuccess
		}
		records, err := otherRecords(ctx, name, kind)
		return records, responseCode(err)
	}
	address := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if name != backend.Hostname && name != "localhost" && !strings.HasSuffix(name, ".localhost") {
		if _, _, err := config.ParseHost(name); err != nil {
			return nil, dnsmessage.RCodeNameError
		}
		if g.mayAskAbout(name) {
			if _, err := g.resolve(ctx, name, false); err != nil {
				return nil, responseCode(err)
			}
		}
		address = g.names.address(name)
	}
	if kind == dnsmessage.TypeAAAA {
		return nil, dnsmessage.RCodeSuccess
	}
	return []dnsmessage.ResourceBody{&dnsmessage.AResource{A: address.As4()}}, dnsmessage.RCodeSuccess
}

// mayAskAbout is false under an allowlist, since a name can carry data out, and behind a proxy or relay, which looks names up itself.
func (g *Gateway) mayAskAbout(name string) bool {
	policy := g.policy()
	proxy, err := g.network.Proxy(&url.URL{Scheme: "https", Host: name})
	return (policy.Public || policy.Any) && !policy.deniesName(name, 0) && proxy == nil && err == nil && g.network.Relay == nil
}

func (g *Gateway) lookUpAddress(reversed string) ([]dnsmessage.ResourceBody, dnsmessage.RCode) {
	parts := strings.Split(strings.TrimSuffix(reversed, ".in-addr.arpa"), ".")
	slices.Reverse(parts)
	address, _ := netip.ParseAddr(strings.Join(parts, "."))
	name, err := dnsmessage.NewName(g.names.name(address) + ".")
	if err != nil || name.Length == 1 {
		return nil, dnsmessage.RCodeNameError
	}
	return []dnsmessage.ResourceBody{&dnsmessage.PTRResource{PTR: name}}, dnsmessage.RCodeSuccess
}

// otherRecords finds those that database and mail clients ask for.
func otherRecords(ctx context.Context, name string, kind dnsmessage.Type) (records []dnsmessage.ResourceBody, err error) {
	dnsName := func(host string) dnsmessage.Name { converted, _ := dnsmessage.NewName(host); return converted }
	switch kind { //nolint:exhaustive // the others get an empty answer
	case dnsmessage.TypeSRV:
		var found []*net.SRV
		_, found, err = net.DefaultResolver.LookupSRV(ctx, "", "", name)
		for _, s := range found {
			records = append(records, &dnsmessage.SRVResource{Priority: s.Priority, Weight: s.Weight, Port: s.Port, Target: dnsName(s.Target)})
		}
	case dnsmessage.TypeMX:
		var found []*net.MX
		found, err = net.DefaultResolver.LookupMX(ctx, name)
		for _, mx := range found {
			records = append(records, &dnsmessage.MXResource{Pref: mx.Pref, MX: dnsName(mx.Host)})
		}
	case dnsmessage.TypeTXT:
		const longestString = 255
		var found []string
		found, err = net.DefaultResolver.LookupTXT(ctx, name)
		for _, text := range found {
			record := &dnsmessage.TXTResource{}
			for part := range slices.Chunk([]byte(text), longestString) {
				record.TXT = append(record.TXT, string(part))
			}
			records = append(records, record)
		}
	}
	return records, err
}

func responseCode(err error) dnsmessage.RCode {
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
		return dnsmessage.RCodeNameError
	} else if err != nil {
		return dnsmessage.RCodeServerFailure
	}
	return dnsmessage.RCodeSuccess
}
