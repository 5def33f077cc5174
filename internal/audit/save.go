package audit

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"

	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/scan"
)

// header precedes a snapshot in gob, which keeps names that are not UTF-8.
const header = "agent-container audit 2\n"

// Save writes what Load needs to finish the checks in another process. It holds no secret.
func (a *Audit) Save(w io.Writer) error {
	saved := bytes.NewBufferString(header)
	if err := gob.NewEncoder(saved).Encode(a.snapshot); err != nil {
		return err
	}
	_, err := saved.WriteTo(w)
	return err
}

// Load reads what Save wrote.
func Load(r io.Reader, walk *scan.Scan, programs host.Programs) (*Audit, error) {
	start := make([]byte, len(header))
	if _, err := io.ReadFull(r, start); err != nil {
		return nil, fmt.Errorf("the saved checks are cut short: %w", err)
	}
	if string(start) != header {
		return nil, errors.New("the saved checks have an unknown format; use the release of agent-container that started the run")
	}
	a := &Audit{walk: walk, programs: programs}
	if err := gob.NewDecoder(r).Decode(&a.snapshot); err != nil {
		return nil, fmt.Errorf("the saved checks are damaged: %w", err)
	}
	if a.Suffix == "" {
		return nil, errors.New("the saved checks are damaged")
	}
	a.lost = a.openTrees()
	return a, nil
}
