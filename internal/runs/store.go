package runs

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/spec"
)

const (
	openDir  = "open"
	idLength = 10
)

// Store is the directory of all records.
type Store struct{ Dir string }

// In returns the store of a data directory.
func In(dataDir string) Store { return Store{Dir: filepath.Join(dataDir, "runs")} }

// isID tells a record from the cache's files, which are here too if cache_dir is data_dir.
func isID(name string) bool {
	return len(name) == idLength && strings.Trim(name, "0123456789abcdef") == ""
}

// Create stores a new run, which this process owns. The id and the start time are filled in.
func (s Store) Create(described spec.Spec, state State) (*Run, error) {
	random := make([]byte, idLength/2)
	_, _ = rand.Read(random)
	state.Format, state.ID, state.Started = format, hex.EncodeToString(random), time.Now().UTC()
	r := &Run{State: state, Dir: filepath.Join(s.Dir, state.ID)}
	if err := os.MkdirAll(filepath.Join(s.Dir, openDir), 0o700); err != nil {
		return nil, err
	}
	// The marker comes first, so that a record that was never finished is always known as one.
	if err := os.Symlink(string(host.Self()), r.markerPath()); err != nil {
		return nil, err
	}
	if err := os.Mkdir(r.Dir, 0o700); err != nil {
		r.Close()
		return nil, err
	}
	if err := cmp.Or(jsonfile.WriteUnsynced(r.SpecPath(), described), r.Save()); err != nil {
		_ = r.Remove()
		return nil, err
	}
	return r, nil
}

// DamagedError is a record that cannot be read.
type DamagedError struct {
	Dir string
	Err error
}

func (d DamagedError) Error() string {
	return fmt.Sprintf("the record of run %s is damaged, and is skipped: %v; `agent-container clean --runs` removes it", filepath.Base(d.Dir), d.Err)
}

// List returns every run, newest first.
func (s Store) List() (all []*Run, damaged []DamagedError) {
	const parallelReads = 16 // on NFS, each is mostly waiting
	entries, _ := os.ReadDir(s.Dir)
	entries = slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return !isID(entry.Name()) })
	opened, failures := make([]*Run, len(entries)), make([]error, len(entries))
	var readers sync.WaitGroup
	for first := range parallelReads {
		readers.Go(func() {
			for i := first; i < len(entries); i += parallelReads {
				opened[i], failures[i] = Open(filepath.Join(s.Dir, entries[i].Name()))
			}
		})
	}
	readers.Wait()
	for i, entry := range entries {
		dir := filepath.Join(s.Dir, entry.Name())
		if failures[i] == nil {
			all = append(all, opened[i])
		} else if !ownerLives(dir) && paths.Exists(dir) { // else it is being created or removed
			damaged = append(damaged, DamagedError{Dir: dir, Err: failures[i]})
		}
	}
	slices.SortFunc(all, func(a, b *Run) int { return b.Started.Compare(a.Started) })
	return all, damaged
}

// Opened lists the open runs that can be read, which are few.
func (s Store) Opened() (found []*Run) {
	markers, _ := os.ReadDir(filepath.Join(s.Dir, openDir))
	for _, marker := range markers {
		if r, err := Open(filepath.Join(s.Dir, marker.Name())); err == nil {
			found = append(found, r)
		}
	}
	return found
}

// Unattended lists the open runs whose launcher is gone: it was killed, or nobody saw its report.
func (s Store) Unattended() (found []*Run) {
	markers, _ := os.ReadDir(filepath.Join(s.Dir, openDir))
	for _, marker := range markers {
		dir := filepath.Join(s.Dir, marker.Name())
		if !isID(marker.Name()) || ownerLives(dir) {
			continue
		}
		r, err := Open(dir)
		switch unread := (&Run{Dir: dir}); {
		case err == nil:
			found = append(found, r)
		case paths.Exists(unread.RecoveryPath()): // its state is damaged, but its checks can still be made
			unread.State = State{Format: format, ID: marker.Name(), Status: Running, Workspace: "/"}
			found = append(found, unread)
		case errors.Is(err, fs.ErrNotExist): // killed while it was being created
			_ = unread.Remove()
		}
	}
	return found
}

// Find picks from runs, newest first, the one that word names or starts the id of.
// With no word, that is the project's only live run, or else its latest.
func Find(runs []*Run, project Project, word string) (*Run, error) {
	own := slices.DeleteFunc(slices.Clone(runs), func(r *Run) bool { return !project.Has(r.State) })
	if word == "" {
		// The jobs that an agent has submitted would bury the user's own runs.
		if users := slices.DeleteFunc(slices.Clone(own), func(r *Run) bool { return r.SubmittedBy != "" }); len(users) > 0 {
			own = users
		}
		if live := slices.DeleteFunc(slices.Clone(own), func(r *Run) bool { return !r.IsLive() }); len(live) == 1 {
			return live[0], nil
		}
		if len(own) == 0 {
			return nil, errors.New("no run of this project is stored; `agent-container ps --all` lists those of every project")
		}
		return own[0], nil
	}
	if named := slices.IndexFunc(own, func(r *Run) bool { return r.Name == word }); named >= 0 {
		return own[named], nil
	}
	// After a new login, the user may be anywhere.
	if live := slices.DeleteFunc(slices.Clone(runs), func(r *Run) bool { return r.Name != word || !r.IsLive() }); len(live) == 1 {
		return live[0], nil
	} else if len(live) > 1 {
		return nil, fmt.Errorf("several projects have a live run named %q; change into one, or give an id from `agent-container ps --all`", word)
	}
	// The project's own come first, so that a short id stays enough however many projects there are.
	for _, candidates := range [][]*Run{own, runs} {
		var ids []string
		var match *Run
		for _, r := range candidates {
			if strings.HasPrefix(r.ID, strings.ToLower(word)) {
				ids, match = append(ids, r.ID), r
			}
		}
		if len(ids) == 1 {
			return match, nil
		}
		if len(ids) > 1 {
			return nil, fmt.Errorf("%q starts the id of several runs; give more of it:%s", word, console.Listing(ids))
		}
	}
	return nil, fmt.Errorf("there is no run %q; `agent-container ps --all` lists them", word)
}
