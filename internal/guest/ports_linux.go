package guest

import (
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/agent-container/agent-container/internal/wire"
)

// listen opens the ports and sockets that lead to the launcher. Fixed ports go first, so a free one cannot take theirs.
func (g *guest) listen(wanted []wire.Listener) ([]uint16, error) {
	ports := make([]uint16, len(wanted))
	for _, fixed := range []bool{true, false} {
		for index, where := range wanted {
			if (where.Port != 0) != fixed {
				continue
			}
			listener, port, err := open(where)
			if err != nil {
				return nil, err
			}
			ports[index] = port
			go wire.Forward(listener, g.session, uint16(index))
		}
	}
	return ports, nil
}

func open(where wire.Listener) (listener net.Listener, port uint16, err error) {
	if where.Path != "" {
		if listener, err = network.ListenUnix(where.Path); err != nil {
			err = fmt.Errorf("inside the sandbox: cannot open %s: %w; do not mount anything over its directory", where.Path, err)
		}
	} else if listener, port, err = network.Listen(where.Port); err != nil {
		err = fmt.Errorf("inside the sandbox: %w; choose a port above 1023, as in --host-port %d:8080", err, where.Port)
	}
	return listener, port, err
}

// connectInside joins a published connection to the server inside.
func connectInside(port uint16, stream net.Conn) {
	conn, err := network.Dial(port)
	if err != nil {
		_ = stream.Close()
		return
	}
	wire.Join(conn, stream)
}

// reportListeners tells the launcher of each new listening port, since a login may pick its callback port at random.
func (g *guest) reportListeners(known []uint16) {
	for ; ; time.Sleep(50 * time.Millisecond) {
		for _, port := range network.Listening() {
			if !slices.Contains(known, port) {
				known = append(known, port)
				g.send(wire.Event{Kind: wire.Listening, Ports: []uint16{port}})
			}
		}
	}
}
