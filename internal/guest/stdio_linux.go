package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/wire"
)

// stdio joins a command to the launcher's streams.
type stdio struct {
	// files are the command's ends, and sources our ends of its output.
	files   [3]*os.File
	sources []*os.File
	// terminal is our end, if there is one.
	terminal *os.File
	output   *sync.WaitGroup
}

func (l *link) connect(command wire.Command) (streams *stdio, err error) {
	streams = &stdio{output: &l.output}
	if command.Terminal != nil {
		var device *os.File
		if streams.terminal, device, err = openTerminal(*command.Terminal); err != nil {
			return nil, fmt.Errorf("cannot open a terminal inside: %w; ask the administrator to set `mount devpts = yes`", err)
		}
		streams.files = [3]*os.File{device, device, device}
		go func() { _, _ = io.Copy(streams.terminal, l.In) }()
		streams.pass(l.Out, streams.terminal)
	} else {
		var input *os.File
		if streams.files[0], input, err = os.Pipe(); err != nil {
			return nil, err
		}
		go func() { _, _ = wire.Copy(input, l.In), input.Close() }()
		err = streams.pipe(1, l.Out)
	}
	if err == nil && !command.ErrToTerminal {
		err = streams.pipe(2, l.Err)
	}
	return streams, err
}

func (s *stdio) pipe(fd int, to net.Conn) error {
	ours, theirs, err := os.Pipe()
	if err == nil {
		s.files[fd] = theirs
		s.pass(to, ours)
	}
	return err
}

// pass copies output until it ends or is released. What comes later is dropped, so that a server left in the background goes on.
func (s *stdio) pass(to net.Conn, from *os.File) {
	s.sources = append(s.sources, from)
	s.output.Add(1)
	go func() {
		if errors.Is(wire.Copy(to, from), os.ErrDeadlineExceeded) {
			const largestPipe = 1 << 20
			_ = from.SetReadDeadline(time.Time{})
			_ = wire.Copy(to, io.LimitReader(buffered{from}, largestPipe))
		}
		s.output.Done()
		_ = from.SetReadDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, from)
		_ = from.Close()
	}()
}

// release stops the wait for output that only the command's background processes could still write.
func (s *stdio) release() {
	const lastWords = 200 * time.Millisecond
	for _, source := range s.sources {
		_ = source.SetReadDeadline(time.Now().Add(lastWords))
	}
}

// buffered ends where a read of the file would have to wait.
type buffered struct{ file *os.File }

func (b buffered) Read(data []byte) (n int, err error) {
	control(b.file, func(fd int) { n, _ = unix.Read(fd, data) })
	if n <= 0 {
		return 0, io.EOF
	}
	return n, nil
}

// control calls f unless the file is closed.
func control(file *os.File, f func(fd int)) {
	if raw, err := file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) })
	}
}

func openTerminal(size wire.Size) (ours, device *os.File, err error) {
	blocking, device, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, nil, errors.Join(err, device.Close())
	}
	ours = pollable(fd, "terminal")
	resize(ours, size)
	return ours, device, nil
}

func pollable(fd int, name string) *os.File {
	_ = unix.SetNonblock(fd, true)
	return os.NewFile(uintptr(fd), name)
}

func resize(terminal *os.File, size wire.Size) {
	control(terminal, func(fd int) {
		_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	})
}
