// Package undo keeps what a run in place could destroy, records what it changed, and puts that back.
//
// Each project has a directory among the stored runs, which no sandbox can see:
//
//	contents/      every content that is kept, once, in one pack
//	ID.before      where each file's content is to be found, while that run goes on
//	ID.changes     what the run changed, if anything
//	ID.contents/   what the run kept while another process held contents
//	last           the latest ID.before, which spares the next run from reading the same files
//	project        a link to the project, for people
package undo

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/runs"
)

// limits are variables so that tests can reach them with small files.
var limits = struct {
	// file and project bound what is kept before a run. files bounds the memory that takes.
	file, project int64
	files         int
	// all bounds every project together, and runs the records of one.
	all  int64
	runs int
	age  time.Duration
	// dying is how long after its last heartbeat a killed run may still have written.
	dying time.Duration
}{file: 10e6, project: 500e6, files: 200_000, all: 2e9, runs: 100, age: 30 * 24 * time.Hour, dying: heartbeat + 3*time.Second}

const (
	beforeSuffix   = ".before"
	changesSuffix  = ".changes"
	contentsSuffix = ".contents"
	contentsName   = "contents"
	lastName       = "last"
	projectName    = "project"
)

// Dir holds the directories of all projects.
func Dir(store runs.Store) string { return filepath.Join(store.Dir, "undo") }

// place is where one run's files are.
type place struct{ dir, id string }

func placeOf(run *runs.Run) place {
	return place{filepath.Join(Dir(storeOf(run)), paths.Digest(string(run.Workspace))), run.ID}
}

func storeOf(run *runs.Run) runs.Store { return runs.Store{Dir: filepath.Dir(run.Dir)} }

func (p place) shared(name string) string { return filepath.Join(p.dir, name) }
func (p place) own(suffix string) string  { return filepath.Join(p.dir, p.id+suffix) }

func (p place) create(workspace string) error {
	if paths.Exists(p.shared(projectName)) {
		return nil
	}
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return err
	}
	if err := os.Symlink(workspace, p.shared(projectName)); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// write puts a file in its place once it is whole.
func (p place) write(suffix, format string, durable bool, encode func(*gob.Encoder) error) error {
	pending := p.own(".new")
	file, err := os.OpenFile(pending, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = changes.WriteChecked(file, format, encode); err == nil && durable {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(pending, p.own(suffix))
	}
	if err != nil {
		_ = os.Remove(pending) // the space is needed
	}
	return err
}

// writer adds contents. Whatever names them must be written before it is closed, or pruning may drop them.
type writer struct {
	*changes.SetWriter
	unlock func()
	added  int64
	// unsynced keeps the last sync short, since the command waits for it.
	unsynced int64
}

// openWriter waits only so long for the project's contents. Keeping a file twice is better than not at all.
func (p place) openWriter(ctx context.Context, patience time.Duration) (*writer, error) {
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	dir := p.shared(contentsName)
	unlock, err := cache.Lock(waiting, p.dir, func(string) {})
	if errors.Is(err, context.DeadlineExceeded) {
		dir, unlock = p.own(contentsSuffix), func() {}
	} else if err != nil {
		return nil, err
	}
	set, err := changes.NewSetWriter(dir)
	if err != nil {
		unlock()
		return nil, err
	}
	return &writer{SetWriter: set, unlock: unlock}, nil
}

func (w *writer) Store(mode fs.FileMode, content io.Reader) (*changes.Version, error) {
	const syncEvery = 16 << 20
	had := w.Count()
	version, err := w.SetWriter.Store(mode, content)
	if err != nil || w.Count() == had {
		return version, err
	}
	w.added += version.Size + 1 // an empty content counts too
	if w.unsynced += version.Size; w.unsynced > syncEvery {
		w.unsynced, err = 0, w.Sync()
	}
	return version, err
}

func (w *writer) commit() error {
	if w == nil || w.added == 0 {
		return nil
	}
	return w.CommitContents()
}

func (w *writer) close() {
	if w != nil {
		_ = w.Close() // the next writer tidies up too
		w.unlock()
	}
}
