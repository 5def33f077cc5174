package guest

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/wire"
)

// listen opens the loopback ports that lead to the launcher. Fixed ports go first, so a free one cannot take theirs.
func (g *guest) listen(wanted []uint16) ([]uint16, error) {
	ports := make([]uint16, len(wanted))
	for _, fixed := range []bool{true, false} {
		for index, port := range wanted {
			if (port != 0) != fixed {
				continue
			}
			listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)})
			if err != nil {
				return nil, fmt.Errorf("inside the sandbox: %w; choose a port above 1023, as in --host-port %d:8080", err, port)
			}
			ports[index] = listener.Addr().(*net.TCPAddr).AddrPort().Port()
			go wire.Forward(listener, g.session, uint16(index))
		}
	}
	return ports, nil
}

// connectInside joins a published connection to the server inside, on either loopback address.
func connectInside(port uint16, stream net.Conn) {
	for _, address := range []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback} {
		if conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: address, Port: int(port)}); err == nil {
			wire.Join(conn, stream)
			return
		}
	}
	_ = stream.Close()
}

// reportListeners tells the launcher of each new listening port, since a login may pick its callback port at random.
func (g *guest) reportListeners(known []uint16) {
	const listenState = "0A"
	for ; ; time.Sleep(50 * time.Millisecond) {
		v4, _ := os.ReadFile("/proc/net/tcp")
		v6, _ := os.ReadFile("/proc/net/tcp6")
		for line := range strings.Lines(string(v4) + string(v6)) {
			fields := strings.Fields(line)
			if len(fields) < 4 || fields[3] != listenState {
				continue
			}
			_, digits, _ := strings.Cut(fields[1], ":")
			if port, err := strconv.ParseUint(digits, 16, 16); err == nil && !slices.Contains(known, uint16(port)) {
				known = append(known, uint16(port))
				g.send(wire.Event{Kind: wire.Listening, Ports: []uint16{uint16(port)}})
			}
		}
	}
}
