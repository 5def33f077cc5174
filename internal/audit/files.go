package audit

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/scan"
	"github.com/agent-container/agent-container/internal/textfile"
)

const setAsideMark = ".set-aside-"

// check is one look at the files, by absolute path. It follows no link, since the agent may
// still be running, and could swap a directory for a link to one that it cannot change itself.
type check struct {
	*Audit
	Report
	cursors map[string]*changes.Cursor
	scanned map[string]*scan.Dir
	links   paths.Links
	// checked has the git directories that are harmless once this check is done.
	checked map[string]bool
	// installed has the programs that package managers have on record, by environment.
	installed map[string]map[string]bool
	// recording keeps the check from changing any mode.
	recording bool
	// live is nil unless the agent is running.
	live *suspects
}

func (a *Audit) newCheck() *check {
	c := &check{
		Audit: a, cursors: map[string]*changes.Cursor{}, scanned: map[string]*scan.Dir{}, links: paths.Links{},
		checked: map[string]bool{}, installed: map[string]map[string]bool{},
	}
	for root, tree := range a.trees {
		c.cursors[root] = tree.Cursor()
	}
	for _, dir := range a.walk.Dirs {
		c.cursors[dir.Path], c.scanned[dir.Path] = dir.Tree.Cursor(), dir
	}
	return c
}

func (c *check) close() {
	for _, cursor := range c.cursors {
		cursor.Close()
	}
}

// innermost returns the value of the nearest root that holds path, and the path in it.
func innermost[T any](roots map[string]*T, path string) (*T, string) {
	for root := path; len(root) > 1; root = filepath.Dir(root) {
		if found := roots[root]; found != nil {
			return found, paths.Rel(path, root)
		}
	}
	return nil, ""
}

func (c *check) locate(path string) (*changes.Cursor, string) {
	cursor, name := innermost(c.cursors, path)
	if cursor != nil && c.live != nil {
		c.live.dirs[path] = true // for a file, its directory is watched
	}
	return cursor, name
}

// stat returns no Name if there is nothing.
func (c *check) stat(path string) changes.Entry {
	if cursor, name := c.locate(path); cursor != nil {
		if info, err := cursor.Stat(name); err == nil {
			return info.Entry
		}
	}
	return changes.Entry{}
}

func (c *check) exists(path string) bool { return c.stat(path).Name != "" }

// isNew reports whether the agent may have put path there.
func (c *check) isNew(path string) bool {
	dir, name := innermost(c.scanned, path)
	if dir == nil {
		cursor, _ := c.locate(path)
		return cursor != nil || c.isUnchecked(path)
	}
	if dir.Skip.Covers(name) {
		return c.isUnchecked(path)
	}
	entry := c.stat(path)
	return entry.Name != "" && dir.IsNew(name, entry.Stamp)
}

func (c *check) isScanned(path string) bool {
	dir, name := innermost(c.scanned, path)
	return dir != nil && !dir.Skip.Covers(name)
}

func (c *check) isUnchecked(path string) bool {
	return paths.WithinAny(path, c.Unchecked) && !c.isScanned(path)
}

// content is what is at a path.
type content struct {
	// Mode has only the type. A file that cannot be read in full is irregular.
	mode fs.FileMode
	text string
}

func (c content) digest() string { return paths.Digest(c.mode.String(), c.text) }

func (c *check) read(path string) content {
	cursor, name := c.locate(path)
	if cursor == nil {
		return content{mode: fs.ModeIrregular}
	}
	file, err := cursor.Open(name)
	if err != nil {
		return content{mode: fs.ModeIrregular}
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, textfile.MiB))
	if err != nil || len(data) == textfile.MiB {
		return content{fs.ModeIrregular, fmt.Sprint(file.Info.Inode, file.Info.Ctime)}
	}
	return content{file.Info.Mode.Type(), string(data)}
}

// list returns the names in a directory, sorted.
func (c *check) list(dir string) []string {
	cursor, name := c.locate(dir)
	if cursor == nil {
		return nil
	}
	opened, err := cursor.OpenDir(name)
	if errors.Is(err, fs.ErrPermission) && c.unlock(dir) {
		opened, err = cursor.OpenDir(name)
	}
	if err != nil {
		return nil
	}
	defer opened.Close()
	names, _ := opened.Readdirnames(0)
	slices.Sort(names)
	return names
}

// unlock gives the owner back a directory that was made unreadable to hide a hook, or unwritable to keep one.
func (c *check) unlock(dir string) bool {
	cursor, name := c.locate(dir)
	return !c.recording && cursor.Chmod(name, c.stat(dir).Mode|0o700) == nil
}

// rename stays in one directory.
func (c *check) rename(from, to string) error {
	cursor, name := c.locate(from)
	if cursor == nil {
		return errors.New("it lies outside the run's directories")
	}
	try := func() error {
		dir, base, err := cursor.Parent(name)
		if err != nil {
			return err
		}
		return unix.Renameat(dir, base, dir, filepath.Base(to))
	}
	err := try()
	if errors.Is(err, fs.ErrPermission) && c.unlock(filepath.Dir(from)) {
		return try()
	}
	return err
}

// setAside returns the new name, or "" if the file is still there.
func (c *check) setAside(path string) string {
	if c.live != nil && !c.live.confirm(path) {
		return ""
	}
	aside := path + c.Suffix
	for i := 2; c.exists(aside); i++ {
		aside = path + c.Suffix + "-" + strconv.Itoa(i)
	}
	if err := c.rename(path, aside); err != nil {
		c.fail(path, err)
		return ""
	}
	c.SetAside = append(c.SetAside, aside)
	return aside
}

func (c *check) fail(path string, err error) {
	if !errors.Is(err, fs.ErrNotExist) {
		c.Failed = append(c.Failed, fmt.Errorf("%q: %w", path, err))
	}
}

// create writes a file whole or not at all, unless someone else is quicker.
func (c *check) create(path, text string, mode fs.FileMode) error {
	cursor, name := c.locate(path)
	dir, base, err := cursor.Parent(name)
	if err != nil {
		return err
	}
	const staging = setAsideMark + "restoring"
	_ = unix.Unlinkat(dir, base+staging, 0)
	fd, err := unix.Openat(dir, base+staging, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, uint32(mode))
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), path)
	_, err = file.WriteString(text)
	_ = file.Chmod(mode) // not every filesystem has modes
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil || c.exists(path) {
		_ = unix.Unlinkat(dir, base+staging, 0)
		return err
	}
	return c.rename(path+staging, path)
}
