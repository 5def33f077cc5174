package undo

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"iter"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/runs"
)

const (
	journalFormat = "agent-container undo changes 1"
	partLength    = 1024
)

// part is some of what changed in one root. A journal is a series of them, so that writing one needs little memory.
// The last has only Report and Summary.
type part struct {
	Root    root
	Changes []change
	// Left names the directories about which the changes say nothing.
	Left []changes.LeftOut

	Report  string
	Summary runs.InPlace
}

func (p place) writeJournal(parts iter.Seq[part], finish func() (part, error)) error {
	return p.write(changesSuffix, journalFormat, true, func(encoder *gob.Encoder) error {
		for next := range parts {
			if err := encoder.Encode(next); err != nil {
				return err
			}
		}
		last, err := finish()
		if err != nil {
			return err
		}
		return encoder.Encode(last)
	})
}

func readJournal(file string, each func(part)) (last part, err error) {
	err = changes.ReadChecked(file, journalFormat, func(decoder *gob.Decoder) error {
		for {
			last = part{}
			if err := decoder.Decode(&last); err != nil || last.Root.Path == "" {
				return err
			}
			each(last)
		}
	})
	return last, err
}

// appendPart adds a part to a list that has one for each root.
func appendPart(whole []part, next part) []part {
	if len(whole) == 0 || whole[len(whole)-1].Root.Path != next.Root.Path {
		return append(whole, next)
	}
	last := &whole[len(whole)-1]
	last.Changes, last.Left = append(last.Changes, next.Changes...), append(last.Left, next.Left...)
	return whole
}

// changesOf returns what a run that has ended changed, in one part for each root.
func changesOf(run *runs.Run) (whole []part, err error) {
	if run.InPlace == nil {
		return nil, errNotRecorded(run)
	}
	_, err = readJournal(placeOf(run).own(changesSuffix), func(next part) { whole = appendPart(whole, next) })
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return whole, err
	case run.InPlace.Changed > 0:
		return nil, fmt.Errorf("what was kept for run %s has been pruned, or removed by `clean`; only later runs can be shown or undone", run.ID)
	}
	return nil, nil
}

func errNotRecorded(run *runs.Run) error {
	return fmt.Errorf("what run %s changed was not recorded, as with --no-undo or a full disk; `git status` may tell", run.ID)
}
