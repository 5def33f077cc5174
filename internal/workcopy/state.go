package workcopy

import (
	"encoding/gob"
	"errors"
	"io"

	"github.com/agent-container/agent-container/internal/changes"
)

const stateFormat = "agent-container work copy 1"

func writeState(out io.Writer, state any, records ...*changes.Record) error {
	return changes.WriteChecked(out, stateFormat, func(encoder *gob.Encoder) error {
		err := encoder.Encode(state)
		for _, record := range records {
			err = errors.Join(err, record.Encode(encoder))
		}
		return err
	})
}

// readState may be given fewer records than were written.
func readState(path string, state any, records ...*changes.Record) error {
	return changes.ReadChecked(path, stateFormat, func(decoder *gob.Decoder) error {
		err := decoder.Decode(state)
		for _, record := range records {
			err = errors.Join(err, record.Decode(decoder))
		}
		return err
	})
}
