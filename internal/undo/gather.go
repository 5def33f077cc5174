package undo

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/runs"
)

// gatherer brings contents from wherever they are into one temporary set, which is what patch and merge work on.
type gatherer struct {
	dir    string
	writer *changes.SetWriter
	set    *changes.Set
	kept   []*changes.Set
	blobs  blobReader
}

func newGatherer(run *runs.Run, git hostgit.Git) (g *gatherer, err error) {
	g = &gatherer{blobs: blobReader{git: gitIn(storeOf(run), git)}}
	place := placeOf(run)
	for _, dir := range []string{place.shared(contentsName), place.own(contentsSuffix)} {
		if set, err := changes.OpenSet(dir); err == nil {
			g.kept = append(g.kept, set)
		} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, changes.ErrDamaged) {
			g.close()
			return nil, err
		}
	}
	if g.dir, err = os.MkdirTemp("", "agent-container-undo-"); err == nil {
		g.writer, err = changes.NewSetWriter(g.dir)
	}
	if err != nil {
		g.close()
		return nil, explainTemp(err)
	}
	return g, nil
}

func explainTemp(err error) error { return cache.ExplainFull(err, os.TempDir(), "TMPDIR") }

func (g *gatherer) close() {
	g.blobs.close()
	for _, set := range append(g.kept, g.set) {
		if set != nil {
			_ = set.Close() // it was only read
		}
	}
	if g.writer != nil {
		_ = g.writer.Close()
	}
	if g.dir != "" {
		_ = os.RemoveAll(g.dir)
	}
}

// add finds the content of one side of a change, and sets its Hash and Size. It reports whether there was one.
// cursor may be nil. If the file on disk is that very one, it serves too.
func (g *gatherer) add(ctx context.Context, r root, cursor *changes.Cursor, path string, file *state) (bool, error) {
	if file.Source == setAside {
		return false, nil
	}
	version, err := g.fromKept(file)
	if version == nil && err == nil && file.Source.hasBlob() {
		if version, err = g.blobs.copyTo(ctx, g.writer, r, path, file); errors.Is(err, hostgit.ErrNoBlob) {
			file.Source, err = goneFromGit, nil
		}
	}
	if version == nil && err == nil && cursor != nil && file.Size <= limits.file {
		version, err = g.fromDisk(cursor, path, file)
	}
	if version == nil || err != nil {
		return false, explainTemp(err)
	}
	file.Hash, file.Size = version.Hash, version.Size
	return true, context.Cause(ctx)
}

func (g *gatherer) fromKept(file *state) (*changes.Version, error) {
	for _, set := range g.kept {
		if content, err := set.Open(file.version()); err == nil {
			if version, err := g.writer.Store(file.Mode, content); !errors.Is(err, changes.ErrDamaged) {
				return version, err
			}
		}
	}
	return nil, nil
}

func (g *gatherer) fromDisk(cursor *changes.Cursor, path string, file *state) (*changes.Version, error) {
	now, err := cursor.Open(path)
	if err != nil {
		return nil, nil
	}
	defer now.Close()
	if now.Info.Stamp != file.Stamp && (!file.hasHash() || now.Size() != file.Size) {
		return nil, nil
	}
	version, err := g.writer.Store(file.Mode, now)
	if err == nil && file.hasHash() && version.Hash != file.Hash {
		return nil, nil
	}
	return version, err
}

// setOf returns a set of what was added, with the given changes. Nothing can be added after that.
func (g *gatherer) setOf(list []changes.Change) (_ *changes.Set, err error) {
	if g.set == nil {
		if err = g.writer.CommitContents(); err == nil {
			g.set, err = changes.OpenSet(g.dir)
		}
		if err != nil {
			return nil, explainTemp(err)
		}
	}
	set := *g.set
	set.Changes = list
	return &set, nil
}
