package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"

	"github.com/agent-container/agent-container/internal/wire"
)

// The parts of RFC 1928 that a connecting client needs.
const (
	socksVersion = 5
	socksConnect = 1

	socksIPv4 = 1
	socksName = 3
	socksIPv6 = 4

	socksOK          = 0
	socksNotAllowed  = 2
	socksUnreachable = 4
	socksUnsupported = 7
)

func (g *Gateway) serveSOCKS(client net.Conn) {
	defer client.Close()
	reply := func(code byte) { _, _ = client.Write([]byte{socksVersion, code, 0, socksIPv4, 0, 0, 0, 0, 0, 0}) }
	destination, err := readSOCKS(client)
	if err != nil {
		reply(socksUnsupported)
		return
	}
	switch server, err := g.Connect(context.Background(), destination); {
	case err == nil:
		reply(socksOK)
		wire.Join(client, server)
	case status(err) == http.StatusForbidden:
		reply(socksNotAllowed)
	default:
		reply(socksUnreachable)
	}
}

// readSOCKS agrees on no authentication, and returns the destination of a connect request.
func readSOCKS(client io.ReadWriter) (destination string, err error) {
	read := func(n int) []byte {
		data := make([]byte, n)
		if err == nil {
			_, err = io.ReadFull(client, data)
		}
		return data
	}
	const noAuthentication, noneAcceptable = 0, 0xff
	if methods := read(int(read(2)[1])); err != nil || !slices.Contains(methods, noAuthentication) {
		_, _ = client.Write([]byte{socksVersion, noneAcceptable})
		return "", errors.New("the client insists on authentication")
	}
	_, err = client.Write([]byte{socksVersion, noAuthentication})

	var host string
	request := read(4)
	switch request[3] {
	case socksIPv4:
		host = net.IP(read(net.IPv4len)).String()
	case socksIPv6:
		host = net.IP(read(net.IPv6len)).String()
	case socksName:
		host = string(read(int(read(1)[0])))
	}
	port := binary.BigEndian.Uint16(read(2))
	if err == nil && (request[1] != socksConnect || host == "") {
		err = errors.New("only connect is supported")
	}
	return hostPort(host, port), err
}
