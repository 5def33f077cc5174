package control

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/slurm"
	"github.com/agent-container/agent-container/internal/wire"
)

const (
	// BridgeCommand is the hidden command that calls Bridge.
	BridgeCommand = "connect-run"
	// greeting ends whatever a site's prolog prints before it.
	greeting = "agent-container is connected\n"
)

// Client reaches runs from this machine. With no Programs, it reaches only those on this node.
type Client struct {
	Host     host.Facts
	Programs host.Programs
}

// IsHere reports whether a run's socket is on this node.
func (c Client) IsHere(record *runs.Run) bool {
	return record.Owner().Liveness() == host.Alive && (record.Node == host.Node() || record.Node == c.Host.Env["SLURMD_NODENAME"])
}

// Ask sends a request to a run, here or in a Slurm job. The caller closes the connection unless there is an error.
func (c Client) Ask(ctx context.Context, record *runs.Run, request Request, patience time.Duration) (io.ReadWriteCloser, Reply, error) {
	conn, err := c.connect(ctx, record)
	if err != nil {
		return nil, Reply{}, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reply, err := ask(conn, request, patience)
	if errors.Is(err, ErrNoAnswer) {
		err = fmt.Errorf("run %s: %w; if that is suspended, `fg` in its terminal continues it", record.ID, err)
	}
	if err != nil {
		_ = conn.Close()
	}
	return conn, reply, err
}

func (c Client) connect(ctx context.Context, record *runs.Run) (io.ReadWriteCloser, error) {
	if record.Control == nil {
		return nil, fmt.Errorf("run %s was started by an earlier agent-container, which takes no such command; start another run", record.ID)
	}
	if c.IsHere(record) {
		conn, err := dial(string(record.Control.Socket))
		if err == nil {
			return conn, nil
		} else if record.Job == "" { // a job may have a /tmp of its own
			return nil, fmt.Errorf("run %s: %w (%w); `agent-container stop %[1]s` still ends it", record.ID, ErrNoAnswer, err)
		}
	}
	if record.Job == "" {
		return nil, elsewhere(record.ID, record.Node)
	}
	conn, err := c.throughSlurm(ctx, record)
	if err != nil {
		return nil, fmt.Errorf("%w\nSlurm could not reach its job %s: %w", elsewhere(record.ID, record.Node), record.Job, err)
	}
	return conn, nil
}

// elsewhere is the error for a run that can only be reached from another node.
func elsewhere(id, node string) error {
	return fmt.Errorf("run %s is on %s; go there with `ssh %[2]s`, and run this command again", id, console.Line(node))
}

// step is a connection through the standard streams of srun.
type step struct {
	io.Reader
	io.Writer
	close func()
}

func (s step) Close() error {
	s.close()
	return nil
}

func (c Client) throughSlurm(ctx context.Context, record *runs.Run) (io.ReadWriteCloser, error) {
	cmd := slurm.Client{Programs: c.Programs}.Beside(record.Job, record.Node, string(record.Control.Program), BridgeCommand, string(record.Control.Socket))
	var said console.Tail
	cmd.Stderr, cmd.WaitDelay = &said, time.Second
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := cmp.Or(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	lines := bufio.NewReader(out)
	conn := step{Reader: lines, Writer: in, close: sync.OnceFunc(func() {
		_ = in.Close() // the bridge then ends, and srun with it
		go func() { _, _ = io.Copy(io.Discard, out) }()
		defer time.AfterFunc(2*time.Second, func() { _ = cmd.Process.Signal(syscall.SIGTERM) }).Stop()
		defer time.AfterFunc(4*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
	})}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	defer context.AfterFunc(ctx, conn.close)()
	for {
		line, err := lines.ReadString('\n')
		if strings.HasSuffix(line, greeting) {
			return conn, nil
		} else if err != nil {
			conn.close()
			return nil, errors.New(cmp.Or(strings.TrimSpace(said.String()), "srun gave no answer"))
		}
	}
}

// Bridge joins this process's standard streams to the socket at path, until either ends.
func Bridge(path string) error {
	conn, err := dial(path)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, _ = term.MakeRaw(int(os.Stdout.Fd())) // srun --unbuffered makes it a terminal
	if _, err := os.Stdout.WriteString(greeting); err != nil {
		return err
	}
	ended := make(chan error, 2)
	go func() { ended <- wire.Copy(conn, os.Stdin) }()
	go func() { ended <- wire.Copy(os.Stdout, conn) }()
	return <-ended
}
