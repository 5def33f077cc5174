package changes

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// batch is how many names are read at a time, so that a huge directory need not fit in memory.
const batch = 1 << 15

// List describes a directory's entries, sorted by name. With a positive limit it stops after
// that many. skip may be nil; what it accepts is not even looked at.
func (c *Cursor) List(ctx context.Context, dir string, limit int, skip func(path string) bool) ([]Info, error) {
	return c.list(ctx, dir, limit, WalkOptions{Skip: skip})
}

func (c *Cursor) list(ctx context.Context, dir string, limit int, options WalkOptions) (entries []Info, err error) {
	opened, err := c.openUnlocked(dir)
	if err != nil {
		return nil, err
	}
	defer opened.Close()
	size := batch
	if limit > 0 {
		size = limit
	}
	for batches := 1; ; batches++ {
		names, err := opened.Readdirnames(size)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if options.MaxEntries > 0 && len(entries)+len(names) > options.MaxEntries {
			return nil, errors.New(TooLarge)
		}
		slices.Sort(names)
		if entries, err = c.statAll(ctx, dir, names, options, entries); err != nil {
			return nil, err
		}
		if len(names) == size && limit <= 0 {
			continue
		}
		if batches > 1 {
			slices.SortFunc(entries, func(a, b Info) int { return strings.Compare(a.Name, b.Name) })
		}
		return slices.CompactFunc(entries, func(a, b Info) bool { return a.Name == b.Name }), nil // a rename can show a name twice
	}
}

func (c *Cursor) openUnlocked(dir string) (*os.File, error) {
	opened, err := c.OpenDir(dir)
	if errors.Is(err, unix.EACCES) && c.tree.Unlock && c.Chmod(dir, 0o700) == nil {
		return c.OpenDir(dir)
	}
	return opened, err
}

// statAll appends to entries. The cursor is at dir.
func (c *Cursor) statAll(ctx context.Context, dir string, names []string, options WalkOptions, entries []Info) ([]Info, error) {
	entries = slices.Grow(entries, len(names))
	for _, name := range names {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if options.Skip != nil && options.Skip(Join(dir, name)) {
			continue
		}
		info, err := statAt(c.fd, name)
		if err != nil && !Gone(err) {
			return nil, err
		}
		if err == nil && (options.Keep == nil || options.Keep(dir, info.Entry)) {
			entries = append(entries, info)
		}
	}
	return entries, nil
}
