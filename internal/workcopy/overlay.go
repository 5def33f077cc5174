package workcopy

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
)

// Overlay is a large ignored directory, to be mounted with the kernel's overlayfs and the option userxattr.
type Overlay struct {
	// Path is relative to the project. Dir has an empty directory there.
	Path string
	// Lower is the project's own directory. None of the three has a character that mount options treat specially.
	Lower, Upper, Work string
}

// Overlays must all be mounted before the agent starts, or else CopyInstead must be called. None lies in another.
func (c *Copy) Overlays() (overlays []Overlay) {
	for _, path := range slices.Sorted(maps.Keys(c.state.Overlays)) {
		overlays = append(overlays, c.overlayAt(path))
	}
	return overlays
}

func (c *Copy) overlayAt(path string) Overlay {
	return Overlay{
		Path: path, Lower: filepath.Join(c.state.Origin.Root, path),
		Upper: filepath.Join(c.scratch, upperName, path), Work: filepath.Join(c.scratch, workName, paths.Digest(path)),
	}
}

func (c *Copy) isOverlay(path string) bool {
	_, is := c.state.Overlays[path]
	return is
}

// overlayOf returns the path of the overlay that holds a file, or "".
func (c *Copy) overlayOf(path string) string {
	for len(c.state.Overlays) > 0 && path != "." {
		if path, _ = changes.Split(path); c.isOverlay(path) {
			return path
		}
	}
	return ""
}

// chooseOverlays takes the largest directories for which an overlay will work, and makes their
// upper and work directories. One that an earlier attempt changed is copied, and changed again.
func (c *Copy) chooseOverlays(project *changes.Tree, dirs []liveDir, from *changes.Set) {
	c.state.Overlays = map[string]uint64{}
	if len(dirs) == 0 {
		return
	}
	mounts, possible := overlaySupport(c.scratch, c.state.Origin.Root)
	cursor := project.Cursor()
	defer cursor.Close()
	large := c.state.Origin.Limits.LargeDir
	weight := func(d liveDir) int64 { return max(d.Seen.Entries*large.Bytes, min(d.Seen.Bytes, 1<<40)*large.Entries) }
	for _, dir := range slices.SortedStableFunc(slices.Values(dirs), func(a, b liveDir) int { return cmp.Compare(weight(b), weight(a)) }) {
		if !possible || len(c.state.Overlays) == c.state.Origin.Limits.Overlays {
			return
		}
		o := c.overlayAt(dir.Path)
		lower, err := cursor.Stat(dir.Path)
		usable := err == nil && lower.Mode.IsDir() && lower.Mode&0o700 == 0o700 && dir.Owned &&
			!strings.ContainsAny(o.Lower+o.Upper, ",:\\\"\n") && !changesBelow(from, dir.Path) &&
			!slices.ContainsFunc(mounts, func(mount string) bool { return mount != o.Lower && paths.Within(mount, o.Lower) })
		// The overlay's top takes its mode and time from the upper directory.
		mtime := time.Unix(0, lower.Mtime)
		if usable && errors.Join(os.MkdirAll(o.Upper, 0o700), os.MkdirAll(o.Work, 0o700), os.Chmod(o.Upper, lower.Mode), os.Chtimes(o.Upper, mtime, mtime)) == nil {
			c.state.Overlays[dir.Path] = lower.Inode
		}
	}
}

// changesBelow also counts a change that put a file in the place of dir or of one above it.
func changesBelow(set *changes.Set, dir string) bool {
	return set != nil && slices.ContainsFunc(set.Changes, func(c changes.Change) bool {
		return paths.Within(c.Path, dir) || paths.Within(dir, c.Path)
	})
}

func (c *Copy) makeMountPoints(tree *changes.Tree) (err error) {
	cursor := tree.Cursor()
	defer cursor.Close()
	for path := range c.state.Overlays {
		err = errors.Join(err, makeDirs(cursor, path))
	}
	return err
}

// mountPointReplaced reports whether Dir itself has files at an overlay's path, or in the way of it.
func mountPointReplaced(tree *changes.Cursor, path string) bool {
	dir, err := tree.OpenDir(path)
	if err != nil {
		return errors.Is(err, unix.ENOTDIR)
	}
	defer dir.Close()
	var here, top unix.Stat_t
	root, err := tree.Dir(".")
	if err != nil || unix.Fstat(root, &top) != nil || unix.Fstat(int(dir.Fd()), &here) != nil || here.Dev != top.Dev {
		return false // this process sees the overlay
	}
	names, _ := dir.Readdirnames(1)
	return len(names) > 0
}

// replacedBy records the part of the lower directories that the upper ones replace or hide.
func (c *Copy) replacedBy(ctx context.Context, now *changes.Record, upper, project *changes.Tree) *changes.Record {
	cursor := upper.Cursor()
	defer cursor.Close()
	named, hidden := changes.PathSet{}, changes.PathSet{}
	var start []string
	for dir, listing := range now.Dirs {
		switch {
		case c.isOverlay(dir) && listing != "":
			start = append(start, dir)
		case c.overlayOf(dir) == "":
			continue
		case isOpaque(cursor, dir):
			hidden[dir] = true
		}
		for entry := range listing.All() {
			if path := changes.Join(dir, entry.Name); entry.Mode.IsDir() {
				named[path] = true
			} else {
				hidden[path] = true
			}
		}
	}
	if len(start) == 0 {
		return &changes.Record{}
	}
	return project.Walk(ctx, changes.WalkOptions{Start: start, Skip: func(path string) bool {
		return endsInGit(path) || !named[path] && !hidden.Covers(path)
	}})
}

// isOpaque reports whether an upper directory was made after the lower one was removed.
func isOpaque(upper *changes.Cursor, path string) bool {
	dir, err := upper.OpenDir(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	var value [1]byte
	_, err = unix.Fgetxattr(int(dir.Fd()), "user.overlay.opaque", value[:])
	return err == nil && value[0] == 'y'
}
