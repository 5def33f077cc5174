// Package screen is the terminal of a detached run. It takes the command's output whether or not anyone looks,
// and shows it to one attached terminal at a time.
//
// It emulates no terminal. A new one is sent the latest drawing and the modes, and a change of size then makes the program draw again.
package screen

import (
	"bytes"
	"io"
	"sync"

	"github.com/agent-container/agent-container/internal/wire"
)

// answers are given while no terminal is attached, since some TUIs will not start without them.
var answers = map[string]string{
	"\x1b[c": "\x1b[?62;22c", "\x1b[0c": "\x1b[?62;22c", // what it is
	"\x1b[5n": "\x1b[0n",                             // whether it is well
	"\x1b[6n": "\x1b[1;1R", "\x1b[?6n": "\x1b[?1;1R", // where the cursor is
}

// Screen is written to and read from by the command. Writing never waits for a terminal.
type Screen struct {
	keys    chan []byte
	unread  []byte
	resized chan wire.Size
	closed  chan struct{}
	serving sync.WaitGroup

	mu         sync.Mutex
	size       wire.Size
	tokenizer  tokenizer
	history    history
	transcript transcript
	text       io.Writer
	viewer     *viewer // nil while nobody is attached
}

// New returns a screen that also writes its output to text, without the escape sequences.
func New(size wire.Size, text io.Writer) *Screen {
	return &Screen{size: size, text: text, keys: make(chan []byte, 64), resized: make(chan wire.Size, 1), closed: make(chan struct{})}
}

func (s *Screen) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var text []byte
	s.tokenizer.cut(data, func(token []byte) {
		s.history.add(token)
		text = s.transcript.add(text, token)
		if s.viewer != nil {
			s.viewer.queue(token)
		}
		if answer, asked := answers[string(token)]; asked && (s.viewer == nil || s.viewer.next.Fresh) { // a replay has no questions
			select {
			case s.keys <- []byte(answer):
			default:
			}
		}
	})
	if len(text) > 0 {
		_, _ = s.text.Write(text)
	}
	return len(data), nil
}

// Messages returns a writer for the launcher's own lines, which an attached terminal then shows.
func (s *Screen) Messages() io.Writer { return messages{s} }

type messages struct{ screen *Screen }

func (m messages) Write(line []byte) (int, error) {
	m.screen.mu.Lock()
	defer m.screen.mu.Unlock()
	text := bytes.ReplaceAll(line, []byte("\n"), []byte("\r\n"))
	if m.screen.history.add(text); m.screen.viewer != nil {
		m.screen.viewer.queue(text)
	}
	return len(line), nil
}

// Read gives what was typed, until the screen is closed. It is for one goroutine.
func (s *Screen) Read(data []byte) (int, error) {
	for len(s.unread) == 0 {
		select {
		case s.unread = <-s.keys:
		case <-s.closed:
			return 0, io.EOF
		}
	}
	n := copy(data, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// Size is that of the latest terminal.
func (s *Screen) Size() wire.Size {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.size
}

// Resized gives each new size.
func (s *Screen) Resized() <-chan wire.Size { return s.resized }

// announce replaces a size that nobody has taken yet. The caller holds the lock.
func (s *Screen) announce(size wire.Size) {
	select {
	case <-s.resized:
	default:
	}
	s.resized <- size
}
