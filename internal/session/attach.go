package session

import (
	"context"
	"encoding/gob"
	"io"
	"os"
	"os/signal"
	"regexp"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/clipboard"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/screen"
	"github.com/agent-container/agent-container/internal/wire"
)

// Attach shows a detached run's terminal on the user's, until the user or the run ends that. conn leads to screen.Serve.
func Attach(ctx context.Context, conn io.ReadWriter, con console.Console) screen.Ending {
	tty := &terminal{fd: int(con.In.(*os.File).Fd())}
	tty.takeOver()
	defer tty.restore()
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, unix.SIGWINCH)
	defer signal.Stop(resized)

	frames, left := make(chan screen.Output), make(chan struct{})
	inputs := make(chan screen.Input, 256) // the key that leaves is still seen when the run takes no input
	inputs <- screen.Input{Size: tty.size()}
	go readKeys(con.In, inputs, left)
	go func() {
		for sender := wire.NewSender(conn); ; {
			sender.Send(<-inputs)
		}
	}()
	go func() {
		for decoder := gob.NewDecoder(conn); ; {
			var frame screen.Output
			if decoder.Decode(&frame) != nil {
				frame.Ending = screen.Lost
			}
			if frames <- frame; frame.Ending != "" {
				return
			}
		}
	}()

	display := screen.NewDisplay(clipboard.Guard(con.Out), *tty.size())
	defer func() { display.Close(*tty.size()) }()
	for {
		select {
		case <-ctx.Done():
			return screen.Left
		case <-left:
			return screen.Left
		case <-resized:
			inputs <- screen.Input{Size: tty.size()}
		case frame := <-frames:
			if display.Show(frame); frame.Ending != "" {
				return frame.Ending
			}
		}
	}
}

// readKeys closes left at Ctrl-\, or when the terminal is gone.
func readKeys(in io.Reader, inputs chan<- screen.Input, left chan<- struct{}) {
	// A TUI may have asked for keys as kitty reports them, where the locks add to the modifier, or as xterm does.
	leave := regexp.MustCompile(`\x1c|\x1b\[92(:\d*)*;(5|69|133|197)(:1)?u|\x1b\[27;5;92~`)
	defer close(left)
	for {
		keys := make([]byte, 4096)
		n, err := in.Read(keys)
		if err != nil || leave.Match(keys[:n]) {
			return
		}
		inputs <- screen.Input{Keys: keys[:n]}
	}
}
