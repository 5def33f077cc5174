package wire

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
)

// Config has no keep-alives or timeouts, since either end may be suspended for days.
func Config() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive = false
	config.ConnectionWriteTimeout = 10 * 365 * 24 * time.Hour
	config.StreamOpenTimeout, config.StreamCloseTimeout = 0, 0
	config.LogOutput = io.Discard
	return config
}

// Open starts a stream that carries a connection for number.
func Open(session *yamux.Session, number uint16) (net.Conn, error) {
	stream, err := session.Open()
	if err != nil {
		return nil, err
	}
	return stream, binary.Write(stream, binary.BigEndian, number)
}

// Serve hands each stream that the peer opens to handle, until the session ends.
func Serve(session *yamux.Session, handle func(number uint16, conn net.Conn)) {
	const maxStreams = 4096 // bounds what the peer can make us hold
	for {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		if session.NumStreams() > maxStreams {
			_ = session.Close()
			return
		}
		go func() {
			var number uint16
			if binary.Read(stream, binary.BigEndian, &number) == nil {
				handle(number, stream)
			}
		}()
	}
}

// Forward carries each connection to listener over a new stream for number, until the listener is closed.
func Forward(listener net.Listener, session *yamux.Session, number uint16) {
	const maxConnections = 1024 // more wait in the listener's backlog
	slots := make(chan struct{}, maxConnections)
	for {
		slots <- struct{}{}
		conn, err := Accept(listener)
		if err != nil {
			return
		}
		go func() {
			defer func() { <-slots }()
			if stream, err := Open(session, number); err == nil {
				Join(conn, stream)
			}
			_ = conn.Close()
		}()
	}
}

// Accept waits out every error but a closed listener, such as having too many open files.
func Accept(listener net.Listener) (net.Conn, error) {
	for delay := 5 * time.Millisecond; ; delay = min(2*delay, time.Second) {
		conn, err := listener.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return conn, err
		}
		time.Sleep(delay)
	}
}

// Join copies both ways until both have ended, passing on each half-close.
func Join(a, b net.Conn) {
	var both sync.WaitGroup
	both.Go(func() { relay(a, b) })
	relay(b, a)
	both.Wait()
	_, _ = a.Close(), b.Close()
}

func relay(to, from net.Conn) {
	if err := Copy(to, from); err != nil {
		// yamux cannot reset a stream. Ending our side makes the peer hang up, and
		// reading on until then keeps it from blocking on a full window.
		_, _ = to.SetDeadline(time.Now()), from.Close()
		_ = from.SetReadDeadline(time.Now().Add(5 * time.Second))
		_, _ = io.Copy(io.Discard, from)
	}
	if half, ok := to.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	} else {
		_ = to.Close() // on a yamux stream, this is a half-close
	}
}

var (
	largeBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}
	largeSlots   = make(chan struct{}, 16)
)

// Copy is io.Copy that gives large buffers to the few busiest connections only.
func Copy(to io.Writer, from io.Reader) error {
	buffer := make([]byte, 8<<10)
	for large := false; ; {
		n, err := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return err
			}
		}
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if stream, ok := from.(*yamux.Stream); ok && !large {
			stream.Shrink() // once empty, it would keep the largest buffer that it ever needed
		}
		if n == len(buffer) && !large {
			select {
			case largeSlots <- struct{}{}:
				pooled := largeBuffers.Get().(*[128 << 10]byte)
				defer func() { largeBuffers.Put(pooled); <-largeSlots }()
				buffer, large = pooled[:], true
			default:
			}
		}
	}
}
