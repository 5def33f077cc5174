package homes

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/paths"
)

const stagingPrefix = ".staging-"

// AwaitsUpgrade reports whether the project's home is yet to be made from the old one.
func (h Home) AwaitsUpgrade() bool {
	return h.IsOwn && h.Project != "" && isPending(h.Old(), h.Dir())
}

func isPending(old, dir string) bool { return !paths.Exists(dir) && paths.IsDir(old) }

// Upgrade gives a project that has no home yet its part of the old one, which it only reads.
// It reports whether anything is there now that was not before.
func (h Home) Upgrade(ctx context.Context, con console.Console) (upgraded bool, err error) {
	if !h.IsOwn || h.Project == "" {
		return false, nil
	}
	var bytes atomic.Int64
	var chosen *selection
	for dir, old := range h.Beside {
		if isPending(old, dir) {
			upgraded = true
			err = errors.Join(err, copyOnce(ctx, old, dir, con, func(c copier) error { return c.copyAll(ctx, &bytes) }))
		}
	}
	if err == nil && h.AwaitsUpgrade() {
		upgraded = true
		err = copyOnce(ctx, h.Old(), h.Dir(), con, func(c copier) (err error) {
			if chosen, err = h.choose(c.from); err != nil {
				return err
			}
			return c.copy(ctx, chosen.entries, chosen.filters, &bytes)
		})
	}
	switch {
	case err != nil:
		return false, fmt.Errorf("this project's home could not be made from %s, which is unchanged; --tool-state-dir with that path goes on using it: %w", h.Old(), err)
	case chosen != nil:
		con.Say("this project now has its own home, with settings, tools and its %d conversation(s) (%s) copied from %s, which is kept%s",
			chosen.conversations, console.Size(bytes.Load()), console.Line(h.Old()), chosen.remarks())
	case bytes.Load() > 0:
		con.Say("this project now has its own copy of the tools that were kept beside %s (%s)", console.Line(h.Old()), console.Size(bytes.Load()))
	}
	return upgraded, nil
}

// copyOnce makes dir from old, unless another run was quicker. Nobody ever sees half of it.
func copyOnce(ctx context.Context, old, dir string, con console.Console, fill func(copier) error) error {
	parent := filepath.Dir(dir)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	slow := time.AfterFunc(3*time.Second, func() { con.Say("copying from %s, once for this project", console.Line(old)) })
	defer slow.Stop()
	unlock, err := cache.Lock(ctx, parent, func(string) {})
	if err != nil {
		return err
	}
	defer unlock()
	if paths.Exists(dir) {
		return nil
	}
	siblings, _ := os.ReadDir(parent)
	for _, sibling := range siblings {
		if strings.HasPrefix(sibling.Name(), stagingPrefix) { // of a run that was killed
			_ = paths.RemoveTree(filepath.Join(parent, sibling.Name()))
		}
	}
	staging := filepath.Join(parent, stagingPrefix+rand.Text())
	if err := os.Mkdir(staging, 0o700); err != nil {
		return err
	}
	defer func() { _ = paths.RemoveTree(staging) }()
	from, err := os.OpenRoot(old)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenRoot(staging)
	if err != nil {
		return err
	}
	defer to.Close()
	if err := fill(copier{from: from, to: to}); err != nil {
		return err
	}
	return os.Rename(staging, dir)
}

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
			switch e.kind {
			case fs.ModeDir:
				return c.to.MkdirAll(e.name, 0o700)
			case fs.ModeSymlink:
				target, err := c.from.Readlink(e.name)
				if err != nil {
					return unlessOutOfReach(err)
				}
				return c.to.Symlink(target, e.name)
			case 0:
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
