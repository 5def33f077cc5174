package guest

import (
	"encoding/gob"
	"errors"
	"sync"

	"github.com/hashicorp/yamux"

	"github.com/agent-container/agent-container/internal/wire"
)

// link is the guest's end of one command's four streams.
type link struct {
	wire.Streams
	orders *gob.Decoder
	output sync.WaitGroup // the copies to Out and Err
	events *wire.Sender
}

func acceptLink(session *yamux.Session) (*link, error) {
	streams, err := wire.NewStreams(session.Accept)
	if err != nil {
		return nil, err
	}
	return &link{Streams: streams, orders: gob.NewDecoder(streams.Control), events: wire.NewSender(streams.Control)}, nil
}

func (l *link) send(event wire.Event) { l.events.Send(event) }

// failure is an error that the launcher tells from others.
type failure wire.Event

func (f failure) Error() string { return f.Text }

// fail reports err, unless that is nil.
func (l *link) fail(err error) {
	if known, ok := errors.AsType[failure](err); ok {
		l.send(wire.Event(known))
	} else if err != nil {
		l.send(wire.Event{Kind: wire.Failed, Text: err.Error()})
	}
}

func (l *link) exit(code int) {
	l.send(wire.Event{Kind: wire.Exited, Code: code}) // first, since nobody may be reading the output
	l.output.Wait()
	_, _ = l.Out.Close(), l.Err.Close()
}
