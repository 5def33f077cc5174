package mediator

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/wire"
)

// launcher echoes on port 7, blocks port 8, and is slow on the others: it then echoes on 9 and is refused on 10.
func launcher(uint16) (net.Conn, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	go func() {
		conn, _ := socket{fd: pair[1]}.conn()
		defer conn.Close()
		to, _ := wire.ReadDestination(conn)
		if to.Port() == 8 {
			_, _ = conn.Write([]byte{byte(wire.Blocked)})
			return
		}
		_, _ = conn.Write([]byte{byte(wire.Proceed)})
		if to.Port() > 8 {
			time.Sleep(300 * time.Millisecond)
		}
		if to.Port() == 10 {
			_, _ = conn.Write([]byte{byte(wire.Refused)})
			return
		}
		_, _ = conn.Write([]byte{byte(wire.Proceed)})
		_, _ = io.Copy(conn, conn)
	}()
	return socket{fd: pair[0]}.conn()
}

func echoes(address string) error {
	conn, err := new(net.Dialer).Dial("tcp", address)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, _ = conn.Write([]byte("x"))
	_, err = io.ReadFull(conn, make([]byte, 1))
	return err
}

// TestProgram is what runs under the filter, in a storm of signals. The launcher above is all that it can reach.
func TestProgram(t *testing.T) {
	if os.Getenv("FILTERED") == "" {
		t.Skip("TestCallsSurviveSignals runs it")
	}
	go func() {
		for ; ; time.Sleep(200 * time.Microsecond) {
			threads, _ := os.ReadDir("/proc/self/task")
			for _, thread := range threads {
				id, _ := strconv.Atoi(thread.Name())
				_ = unix.Tgkill(os.Getpid(), id, unix.SIGURG)
			}
		}
	}()
	for range 50 {
		server, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			if conn, err := server.Accept(); err == nil {
				wire.Join(conn, conn)
			}
		}()
		for _, address := range []string{server.Addr().String(), "192.0.2.1:7"} {
			if err := echoes(address); err != nil {
				t.Fatal(err)
			}
		}
		_ = server.Close()
	}
	fmt.Println(echoes("192.0.2.1:8"), echoes("192.0.2.1:9"), echoes("192.0.2.1:10"))
}

// Linux before 5.19 lets a signal interrupt a call that the mediator has begun, and then sends it again.
func TestCallsSurviveSignals(t *testing.T) {
	if err := Supported(); err != nil {
		t.Skip(err)
	}
	all := installFlags
	defer func() { installFlags = all }()
	for _, asFence := range []bool{false, true} {
		for oldest := range all {
			installFlags = all[oldest:]
			m := New(launcher)
			if err := m.Install(asFence); err != nil {
				t.Fatal(err)
			}
			var output bytes.Buffer
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=TestProgram", "-test.timeout=20s")
			cmd.Env, cmd.Stdout, cmd.Stderr = []string{"FILTERED=1"}, &output, &output
			m.Confined(func() { _ = cmd.Start() })
			const want = "dial tcp 192.0.2.1:8: connect: permission denied <nil> dial tcp 192.0.2.1:10: connect: connection refused\n"
			if err := cmd.Wait(); err != nil || !bytes.HasPrefix(output.Bytes(), []byte(want)) {
				t.Errorf("as the fence: %t, with flags from %d: %v\n%s", asFence, oldest, err, &output)
			}
		}
	}
}
