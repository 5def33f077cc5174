package screen

import (
	"encoding/gob"
	"net"
	"time"

	"github.com/agent-container/agent-container/internal/wire"
)

const (
	// maxBacklog is how far a terminal may fall behind before it skips to the present.
	maxBacklog = 2 << 20
	// farewell is how long a terminal has to take its last output.
	farewell = 2 * time.Second
	// redrawPause lets a program see one size before it gets the next.
	redrawPause = 150 * time.Millisecond
)

// Input is a message from an attached terminal. The first has its size.
type Input struct {
	Keys []byte
	Size *wire.Size
}

// Output is a message to it. A Fresh one replaces all that came before.
type Output struct {
	Data   []byte
	Fresh  bool
	Ending Ending
}

// Ending says why a terminal is no longer attached.
type Ending string

// The endings.
const (
	Left      Ending = "left"
	Lost      Ending = "lost"
	TakenOver Ending = "taken over"
	Ended     Ending = "ended"
)

// viewer is an attached terminal. The screen's lock guards next, which is what it has yet to be sent.
type viewer struct {
	conn net.Conn
	next Output
	due  chan struct{}
}

func (v *viewer) wake() {
	select {
	case v.due <- struct{}{}:
	default:
	}
}

func (v *viewer) queue(token []byte) {
	if v.next.Fresh || len(v.next.Data) > maxBacklog {
		v.next.Data, v.next.Fresh = nil, true
	} else {
		v.next.Data = append(v.next.Data, token...)
	}
	v.wake()
}

// dismiss ends the attachment of whoever is attached. The caller holds the lock.
func (s *Screen) dismiss(why Ending) {
	if v := s.viewer; v != nil {
		s.viewer, v.next.Ending = nil, why
		_ = v.conn.SetWriteDeadline(time.Now().Add(farewell))
		v.wake()
	}
}

// Serve attaches the terminal at the other end of conn in place of any other, and returns when that is over.
func (s *Screen) Serve(conn net.Conn) {
	decoder, encoder := gob.NewDecoder(conn), gob.NewEncoder(conn)
	var first Input
	if decoder.Decode(&first) != nil || first.Size == nil {
		return
	}
	v := &viewer{conn: conn, next: Output{Fresh: true}, due: make(chan struct{}, 1)}
	s.mu.Lock()
	s.dismiss(TakenOver)
	s.viewer = v
	s.resize(*first.Size)
	select {
	case <-s.closed:
		s.dismiss(Ended)
	default:
		s.serving.Add(1)
		defer s.serving.Done()
	}
	s.mu.Unlock()

	go s.listen(v, decoder)
	for v.wake(); ; {
		<-v.due
		if frame := s.take(v); encoder.Encode(frame) != nil || frame.Ending != "" {
			return
		}
	}
}

func (s *Screen) take(v *viewer) (frame Output) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if frame, v.next = v.next, (Output{}); frame.Fresh {
		frame.Data = s.history.replay()
		time.AfterFunc(redrawPause, s.redraw)
	}
	return frame
}

// redraw makes the terminal narrower for a moment, since a program may ignore a resize that changes nothing.
func (s *Screen) redraw() {
	s.mu.Lock()
	s.announce(wire.Size{Rows: s.size.Rows, Cols: s.size.Cols - 1})
	s.mu.Unlock()
	time.Sleep(redrawPause)
	s.mu.Lock()
	s.announce(s.size)
	s.mu.Unlock()
}

// resize keeps the old size for a terminal that does not know its own. The caller holds the lock.
func (s *Screen) resize(size wire.Size) {
	if size.Rows > 0 && size.Cols > 1 {
		s.size = size
		s.announce(size)
	}
}

func (s *Screen) listen(v *viewer, decoder *gob.Decoder) {
	for {
		var input Input
		err := decoder.Decode(&input)
		s.mu.Lock()
		attached := s.viewer == v
		if attached && err != nil {
			s.dismiss(Lost)
		} else if attached && input.Size != nil {
			s.resize(*input.Size)
		}
		s.mu.Unlock()
		if !attached || err != nil {
			return
		}
		select {
		case s.keys <- input.Keys:
		case <-s.closed:
		}
	}
}

// Close tells the attached terminal that the command has ended, and gives it a moment to take the last output.
func (s *Screen) Close() {
	s.mu.Lock()
	close(s.closed)
	s.dismiss(Ended)
	s.mu.Unlock()
	s.serving.Wait()
}
