// Package peer keeps the other users of this machine away from a port on its loopback.
package peer

import (
	"net"
	"net/netip"
)

// OwnOnly returns a listener that accepts only this user's and root's connections. It closes any other
// before reading from it, and tells refused who made it. Root gains nothing by it, and runs WSL2's relay from Windows.
func OwnOnly(listener net.Listener, refused func(who string)) net.Listener {
	return ownOnly{Listener: listener, refused: refused}
}

type ownOnly struct {
	net.Listener
	refused func(who string)
}

func (l ownOnly) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		who := stranger(addrPort(conn.RemoteAddr()), addrPort(conn.LocalAddr()))
		if who == "" {
			return conn, nil
		}
		l.refused(who)
		_ = conn.Close()
	}
}

func addrPort(address net.Addr) netip.AddrPort {
	both := address.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}
