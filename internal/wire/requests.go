package wire

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net"
	"sync"
)

// Requests is the number of a launcher's stream that leads to no port. It starts with a Request, which the guest answers with a Reply.
const Requests = 0

// Request asks something of a guest whose command is running. An empty one asks which ports are listening.
type Request struct {
	// Exec turns the rest of the stream into a session of its own, with the four streams of a second command. It gets no Reply.
	Exec bool
	// Listen opens that port inside. Its connections get the stream number As.
	Listen, As uint16
}

// Reply answers a Request.
type Reply struct {
	Error string
	Ports []uint16
}

// Send writes one value. Unlike a decoder, Receive reads no further than its end.
func Send(to io.Writer, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if len(encoded) > math.MaxUint16 {
		return errors.New("the message is too long")
	}
	return WriteMessage(to, encoded)
}

// Receive reads what Send wrote.
func Receive(from io.Reader, value any) error {
	encoded, err := ReadMessage(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(encoded, value)
}

// Streams are the first four of a session.
type Streams struct{ Control, In, Out, Err net.Conn }

// NewStreams takes each stream from next, which opens them at the launcher's end and accepts them at the guest's.
func NewStreams(next func() (net.Conn, error)) (streams Streams, err error) {
	for _, stream := range []*net.Conn{&streams.Control, &streams.In, &streams.Out, &streams.Err} {
		if *stream, err = next(); err != nil {
			break
		}
	}
	return streams, err
}

// Sender sends control messages from any goroutine. Each is one write, although gob makes one for every type that it describes.
type Sender struct {
	mu      sync.Mutex
	to      io.Writer
	pending bytes.Buffer
	encoder *gob.Encoder
}

// NewSender is for a control stream.
func NewSender(to io.Writer) *Sender {
	s := &Sender{to: to}
	s.encoder = gob.NewEncoder(&s.pending)
	return s
}

// Send reports no error, since a lost stream shows to whoever reads it.
func (s *Sender) Send(message any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.encoder.Encode(message)
	_, _ = s.pending.WriteTo(s.to)
	s.pending = bytes.Buffer{} // a prompt may have made it large
}
