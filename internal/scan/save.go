package scan

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
)

const format = "agent-container scan 1"

// Saved is what Load needs. It is small, since the records are in a file of their own.
type Saved struct {
	File  string
	Roots []Root
	// Since is, for each root, the change time from which a file counts as the run's.
	Since []int64
}

// Save writes the Before records to a file. The result is of use even with an error, as on a full disk.
func (s *Scan) Save(file string) (Saved, error) {
	s.Wait()
	saved := Saved{File: file}
	for _, dir := range s.Dirs {
		saved.Roots, saved.Since = append(saved.Roots, dir.Root), append(saved.Since, dir.since)
	}
	if len(s.Dirs) == 0 {
		return saved, nil
	}
	out, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return saved, err
	}
	err = changes.WriteChecked(out, format, func(encoder *gob.Encoder) error {
		for _, dir := range s.Dirs {
			if err := dir.Before.Encode(encoder); err != nil {
				return err
			}
		}
		return nil
	})
	if err = errors.Join(err, out.Close()); err != nil {
		_ = os.Remove(file) // the space is needed
	}
	return saved, err
}

// Load takes up a scan in another process. If the records were lost, each Before covers nothing.
func Load(saved Saved) *Scan {
	records := make([]changes.Record, len(saved.Roots))
	unread := changes.ReadChecked(saved.File, format, func(decoder *gob.Decoder) error {
		for i := range records {
			if err := records[i].Decode(decoder); err != nil {
				return err
			}
		}
		return nil
	})
	s := &Scan{}
	for i, root := range saved.Roots {
		if unread != nil {
			records[i] = changes.Record{Started: time.Unix(0, saved.Since[i]), Uncovered: []changes.LeftOut{{Path: ".", Reason: "its record was lost"}}}
		}
		if tree, err := Reopen(root.Path); err != nil {
			s.Lost = append(s.Lost, err)
		} else {
			dir := &Dir{Root: root, Tree: tree, since: saved.Since[i]}
			dir.setBefore(&records[i])
			s.Dirs = append(s.Dirs, dir)
		}
	}
	return s
}

// Reopen opens a real path. It refuses one that leads elsewhere by now, since the files there are not the run's.
func Reopen(root string) (*changes.Tree, error) {
	if now := paths.Real(root); now != root {
		return nil, fmt.Errorf("%q now leads to %q, so it was not checked", root, now)
	}
	return changes.OpenTree(root)
}
