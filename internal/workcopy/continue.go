package workcopy

import (
	"context"
	"errors"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
)

// continueFrom does an earlier attempt's changes again. The copy's record is older, so captures include them.
func (c *Copy) continueFrom(ctx context.Context, tree *changes.Tree, from *changes.Set, live changes.PathSet) error {
	cursor := tree.Cursor()
	defer cursor.Close()
	for _, change := range from.Changes {
		// The work was done on what the project had then, whatever it has now.
		if live.Covers(change.Path) {
			c.state.Inherited = append(c.state.Inherited, changes.Change{Path: change.Path, Before: change.Before})
			c.befores[change.Path] = change.Before
		}
		if err := removeFile(cursor, change); err != nil {
			return pathError("remove", change.Path, err)
		}
	}
	for _, change := range from.Changes {
		if change.After == nil {
			continue
		}
		if err := errors.Join(ctx.Err(), makeRoom(ctx, cursor, change.Path)); err != nil {
			return err
		}
		if err := unpack(cursor, change.Path, from, change.After); err != nil {
			return err
		}
	}
	return nil
}

// removeFile also removes the directories that a deletion leaves empty, as git does.
func removeFile(cursor *changes.Cursor, change changes.Change) error {
	if info, err := cursor.Stat(change.Path); err != nil || info.Mode.IsDir() {
		return nil //nolint:nilerr // there is no file to remove
	}
	if err := unlink(cursor, change.Path, 0); err != nil || change.After != nil {
		return err
	}
	for dir, _ := changes.Split(change.Path); dir != "." && unlink(cursor, dir, unix.AT_REMOVEDIR) == nil; {
		dir, _ = changes.Split(dir)
	}
	return nil
}

func unlink(cursor *changes.Cursor, path string, flags int) error {
	dir, name, err := cursor.Parent(path)
	if err != nil {
		return err
	}
	return unix.Unlinkat(dir, name, flags)
}

// makeRoom makes the parents of a file, and removes empty directories in its place.
func makeRoom(ctx context.Context, cursor *changes.Cursor, path string) error {
	switch _, err := cursor.Stat(path); {
	case err == nil:
		return removeEmpty(ctx, cursor, path)
	case !errors.Is(err, fs.ErrNotExist):
		return pathError("make", path, err)
	}
	parent, _ := changes.Split(path)
	return makeDirs(cursor, parent)
}

func makeDirs(cursor *changes.Cursor, dir string) error {
	if _, err := cursor.Dir(dir); dir == "." || !errors.Is(err, fs.ErrNotExist) {
		return pathError("make", dir, err)
	}
	parent, _ := changes.Split(dir)
	if err := makeDirs(cursor, parent); err != nil {
		return err
	}
	return makeDir(cursor, dir, 0o755)
}

func removeEmpty(ctx context.Context, cursor *changes.Cursor, dir string) error {
	entries, err := cursor.List(ctx, dir, 0, nil)
	for _, entry := range entries {
		if err == nil && entry.Mode.IsDir() {
			err = removeEmpty(ctx, cursor, changes.Join(dir, entry.Name))
		}
	}
	if err != nil {
		return err
	}
	return pathError("remove", dir, unlink(cursor, dir, unix.AT_REMOVEDIR))
}
