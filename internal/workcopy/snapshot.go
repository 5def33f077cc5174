package workcopy

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/internal/changes"
)

// workers is above the number of cores, because on NFS each one mostly waits.
const workers = 8

// Snapshot pins a project in dir, which it makes. A build may be changing the project meanwhile.
func Snapshot(ctx context.Context, dir string, project Project) (*Base, error) {
	return snapshot(ctx, dir, project, defaultLimits)
}

func snapshot(ctx context.Context, dir string, project Project, limits limits) (*Base, error) {
	defer saveMemory()()
	tree, err := changes.OpenTree(project.Root)
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	rules, err := newRuleReader(project, dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(rules.emptyRepository) }()
	s := &survey{origin: origin{Root: project.Root, Exclude: pathSet(project.Exclude), Limits: limits}, rules: rules}
	files, err := s.run(ctx, tree)
	if err != nil {
		return nil, err
	}
	s.Ignore = rules.finish()

	p := &pinner{tree: tree, live: s.liveFiles, largeFile: limits.LargeFile, missing: stillThere(files.Uncovered)}
	if err := p.run(ctx, dir, files); err != nil {
		return nil, fmt.Errorf("cannot store the project in %s: %w", dir, err)
	}
	files.Uncovered = nil
	state := baseState{Origin: s.origin, LiveDirs: s.liveDirs, Notes: append(s.notes, notesFor(p.missing)...)}
	file, err := renameio.NewPendingFile(filepath.Join(dir, baseName), renameio.WithTempDir(dir))
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Cleanup() }()
	if err := writeState(file, state, files); err != nil {
		return nil, err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return nil, err
	}
	return &Base{Notes: state.Notes, dir: dir}, nil
}

func pathSet(paths []string) changes.PathSet {
	set := changes.PathSet{}
	for _, path := range paths {
		if filepath.IsLocal(path) {
			set[filepath.Clean(path)] = true
		}
	}
	return set
}

// stillThere drops the directories that a build removed, which the user need not hear of.
func stillThere(uncovered []changes.LeftOut) []changes.LeftOut {
	return slices.DeleteFunc(uncovered, func(l changes.LeftOut) bool { return l.Reason == changes.Vanished })
}

// pinner stores the contents of a record's files.
type pinner struct {
	tree      *changes.Tree
	live      changes.PathSet
	largeFile int64

	mu      sync.Mutex
	writer  *changes.SetWriter
	missing []changes.LeftOut
}

// run fills in the hashes, and drops the files that cannot be read.
func (p *pinner) run(ctx context.Context, dir string, files *changes.Record) (err error) {
	if p.writer, err = changes.NewSetWriter(dir); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.writer.Close()) }()
	pinned := make(map[string]changes.Listing, len(files.Dirs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for dir, listing := range files.Dirs {
		group.Go(func() error {
			listing, err := p.pinDir(ctx, dir, listing)
			p.mu.Lock()
			defer p.mu.Unlock()
			pinned[dir] = listing
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	files.Dirs = pinned
	slices.SortFunc(p.missing, func(a, b changes.LeftOut) int { return cmp.Compare(a.Path, b.Path) })
	return p.writer.CommitContents()
}

func (p *pinner) pinDir(ctx context.Context, dir string, listing changes.Listing) (changes.Listing, error) {
	cursor := p.tree.Cursor()
	defer cursor.Close()
	var kept []changes.Info
	for entry := range listing.All() {
		if err := ctx.Err(); err != nil {
			return "", err
		}
		path := changes.Join(dir, entry.Name)
		var err error
		if entry.IsFile() && !p.live[path] {
			entry, err = p.pin(cursor, path)
		}
		switch {
		case err == nil:
			kept = append(kept, changes.Info{Entry: entry})
		case !errors.As(err, new(readError)):
			return "", err
		case !changes.Gone(err):
			p.mu.Lock()
			p.missing = append(p.missing, changes.LeftOut{Path: path, Reason: reason(err)})
			p.mu.Unlock()
		}
	}
	return changes.NewListing(kept), nil
}

var smallContents = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func (p *pinner) pin(cursor *changes.Cursor, path string) (changes.Entry, error) {
	file, err := cursor.Open(path)
	if err != nil {
		return changes.Entry{}, readError{err}
	}
	defer file.Close()
	entry := file.Info.Entry
	if entry.Size > p.largeFile {
		return entry, nil
	}
	// The start is read before the lock is taken, so that small files are fetched in parallel.
	start := smallContents.Get().(*bytes.Buffer)
	defer smallContents.Put(start)
	start.Reset()
	content := sourceReader{file}
	if _, err := start.ReadFrom(io.LimitReader(content, 256<<10)); err != nil {
		return entry, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	version, err := p.writer.Store(entry.Mode, io.MultiReader(start, content))
	if err == nil {
		entry.Size, entry.Hash = version.Size, version.Hash
	}
	return entry, err
}

// readError is a failure of one source file. Unlike a failure to write, it does not end the whole job.
type readError struct{ error }

func (e readError) Unwrap() error { return e.error }

// sourceReader marks its errors as readError.
type sourceReader struct{ io.Reader }

func (r sourceReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && err != io.EOF {
		err = readError{err}
	}
	return n, err
}

// reason is an error's cause, without the path.
func reason(err error) string {
	if changes.Gone(err) {
		return changes.Vanished
	}
	if withPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = withPath.Err
	}
	return err.Error()
}
