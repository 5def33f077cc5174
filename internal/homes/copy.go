package homes

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// entry is one name in a tree.
type entry struct {
	name string
	kind fs.FileMode
}

// walk lists a tree, parents first, but for what skip names. It follows no link, and takes any bytes for a name.
func walk(root *os.Root, dir string, skip func(name string) bool) (entries []entry, err error) {
	opened, err := root.Open(dir + "/.") // the dot keeps a named pipe in its place from being opened
	if err != nil {
		return nil, unlessOutOfReach(err)
	}
	found, err := opened.ReadDir(-1)
	if err = errors.Join(err, opened.Close()); err != nil {
		return nil, unlessOutOfReach(err)
	}
	for _, child := range found {
		name := filepath.Join(dir, child.Name())
		if skip(name) {
			continue
		}
		entries = append(entries, entry{name: name, kind: child.Type()})
		if child.IsDir() {
			below, err := walk(root, name, skip)
			if err != nil {
				return nil, err
			}
			entries = append(entries, below...)
		}
	}
	return entries, nil
}

// unlessOutOfReach forgives what a live job has just removed, and what the agent could not read either.
func unlessOutOfReach(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		return nil
	}
	return err
}

// filter writes what a project gets of a file.
type filter func(to io.Writer, from io.Reader) error

// copier copies between two trees. It never makes a hard link, through which a write would cross projects.
type copier struct{ from, to *os.Root }

func (c copier) copyAll(ctx context.Context, bytes *atomic.Int64) error {
	entries, err := walk(c.from, ".", func(string) bool { return false })
	if err != nil {
		return err
	}
	return c.copy(ctx, entries, nil, bytes)
}

func (c copier) copy(ctx context.Context, entries []entry, filters map[string]filter, bytes *atomic.Int64) error {
	group, copying := errgroup.WithContext(ctx)
	group.SetLimit(16) // the time goes in waiting for the file server
	for _, e := range entries {
		if copying.Err() != nil {
			break
		}
		group.Go(func() error {
			if err := c.to.MkdirAll(filepath.Dir(e.name), 0o700); err != nil {
				return err
			}
			switch {
			case e.kind.IsDir():
				return c.to.MkdirAll(e.name, 0o700)
			case e.kind == fs.ModeSymlink:
				target, err := c.from.Readlink(e.name)
				if err != nil {
					return unlessOutOfReach(err)
				}
				return c.to.Symlink(target, e.name)
			case e.kind.IsRegular():
				return c.copyFile(e.name, filters[e.name], bytes)
			}
			return nil // a socket or a pipe
		})
	}
	return errors.Join(group.Wait(), context.Cause(ctx))
}

// copyFile keeps the file's time, by which agents find the last conversation.
func (c copier) copyFile(name string, through filter, bytes *atomic.Int64) error {
	from, info, err := openFile(c.from, name)
	if err != nil {
		return unlessOutOfReach(err)
	}
	defer from.Close()
	to, err := c.to.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, info.Mode().Perm())
	if err != nil {
		return err
	}
	if through == nil {
		_, err = io.Copy(to, from)
	} else {
		err = through(to, from)
	}
	size, _ := to.Seek(0, io.SeekCurrent)
	bytes.Add(size)
	if err = errors.Join(err, to.Sync(), to.Close()); err != nil {
		return err
	}
	return c.to.Chtimes(name, time.Time{}, info.ModTime())
}
