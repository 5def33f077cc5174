package audit

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/agent-container/agent-container/internal/hostgit"
)

// header precedes a snapshot in gob, which keeps names that are not UTF-8.
const header = "agent-container audit 1\n"

// Save writes what Load needs to finish the checks in another process. It holds no secret and no copy of an index.
func (a *Audit) Save(w io.Writer) error {
	a.Wait()
	saved := bytes.NewBufferString(header)
	if err := gob.NewEncoder(saved).Encode(a.snapshot); err != nil {
		return err
	}
	_, err := saved.WriteTo(w)
	return err
}

// Load reads what Save wrote. It looks at no watched path before End.
func Load(r io.Reader, git hostgit.Git) (*Audit, error) {
	start := make([]byte, len(header))
	if _, err := io.ReadFull(r, start); err != nil {
		return nil, fmt.Errorf("the saved checks are cut short: %w", err)
	}
	if string(start) != header {
		return nil, errors.New("the saved checks have an unknown format; use the release of agent-container that started the run")
	}
	a := &Audit{git: git, roots: map[string]*os.Root{}}
	if err := gob.NewDecoder(r).Decode(&a.snapshot); err != nil {
		return nil, fmt.Errorf("the saved checks are damaged: %w", err)
	}
	if len(a.Before) != len(a.Watches) || a.Suffix == "" {
		return nil, errors.New("the saved checks are damaged")
	}
	return a, nil
}
