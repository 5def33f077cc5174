package session

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/hashicorp/yamux"

	"github.com/agent-container/agent-container/internal/clipboard"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/wire"
)

// Exec runs a second command in a sandbox, with this process's streams and signals, and returns its exit code.
// stream is the far end of what OpenExec returned, in this process or another.
func Exec(ctx context.Context, stream io.ReadWriteCloser, command wire.Command, con console.Console) (code int, err error) {
	s := &Session{Console: con, Streams: console.Console{In: con.In}, Foreground: true}
	s.Streams.Out, s.Streams.Err, s.Abandon = Outputs(con)
	if s.mux, err = yamux.Client(stream, wire.Config()); err != nil {
		return 0, err
	}
	defer s.mux.Close()
	streams, err := s.openStreams()
	if err != nil {
		return 0, ErrEnded
	}
	code, err = s.runCommand(ctx, streams, command, nil)
	s.tty.restore()
	if _, lost := errors.AsType[lostError](err); lost {
		return 0, errors.New("the run ended before the command did, or the way to it was lost; `agent-container ps` says which")
	}
	if err == nil {
		err = CheckOutput(console.Settle(con.Out))
	}
	return code, err
}

// Outputs returns the user's output streams as a command may have them, and the value for Session.Abandon.
func Outputs(con console.Console) (out, errs io.Writer, abandon func()) {
	abandoned := make(chan struct{})
	return console.Abandonable(clipboard.Guard(con.Out), abandoned), console.Abandonable(clipboard.Guard(con.Err), abandoned), sync.OnceFunc(func() { close(abandoned) })
}
