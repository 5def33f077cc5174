package wire

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
)

// failingListener runs out of descriptors for its first accepts.
type failingListener struct {
	net.Listener
	failures int
}

func (l *failingListener) Accept() (net.Conn, error) {
	if l.failures > 0 {
		l.failures--
		return nil, &net.OpError{Op: "accept", Err: syscall.EMFILE}
	}
	return l.Listener.Accept()
}

func TestForwardOutlastsFailedAcceptsAndEndsWithListener(t *testing.T) {
	near, far := net.Pipe()
	client, clientErr := yamux.Client(near, Config())
	server, serverErr := yamux.Server(far, Config())
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err := errors.Join(clientErr, serverErr, err); err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	// It answers only once the question has ended, which takes a half-close.
	go Serve(server, func(number uint16, conn net.Conn) {
		question, _ := io.ReadAll(conn)
		_, _ = fmt.Fprintf(conn, "%d:%s", number, question)
		_ = conn.Close()
	})
	ended := make(chan struct{})
	go func() {
		Forward(&failingListener{Listener: listener, failures: 4}, client, 8080)
		close(ended)
	}()

	for _, size := range []int{0, 1, 3 << 20} {
		conn, err := net.DialTCP("tcp4", nil, listener.Addr().(*net.TCPAddr))
		if err != nil {
			t.Fatal(err)
		}
		question := make([]byte, size)
		_, _ = rand.Read(question)
		_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
		_, _ = conn.Write(question)
		_ = conn.CloseWrite()
		if answer, err := io.ReadAll(conn); !bytes.Equal(answer, append([]byte("8080:"), question...)) {
			t.Fatalf("%d bytes came back for %d: %v", len(answer), size, err)
		}
		_ = conn.Close()
	}
	_ = listener.Close()
	select {
	case <-ended:
	case <-time.After(20 * time.Second):
		t.Error("Forward outlives its listener")
	}
}
