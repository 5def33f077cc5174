package workcopy

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
)

// The names in a copy's scratch directory. The agent sees only the tree.
const (
	treeName  = "tree"
	upperName = "upper"
	workName  = "work"
	stateName = "state"
	clockName = "clock"
	// savedName holds the directory of the last set that was captured.
	savedName = "saved"
)

// ErrRemoved means that a copy was removed from outside. The last captured set is untouched.
var ErrRemoved = errors.New("the task's copy of the project was removed while it was in use")

// Copy is one task's copy of a base. It is not safe for concurrent use.
type Copy struct {
	// Dir is to be mounted writable at the project's path.
	Dir string
	// Notes tell the user how the copy differs from the project at submission. Each is one line, safe for a terminal.
	Notes []string

	scratch string
	state   copyState
	// befores has the earlier version of live paths, once it is known. It is nil for one that was absent.
	befores map[string]*changes.Version
	// hashed spares a checkpoint from reading a file again.
	hashed map[fileID]*changes.Version
	// backdated has the files that the agent gave times from before the canaries'.
	backdated changes.PathSet
	last      checkpoint
}

type copyState struct {
	Origin  origin
	BaseDir string
	// Inode is that of Dir.
	Inode uint64
	// files is Dir as it was checked out, before any earlier attempt's work. Most live files have no hash.
	files *changes.Record
	// sources has the live files, as they were in the project when they were copied.
	sources *changes.Record
	// Overlays maps each overlay's path to the inode of its lower directory.
	Overlays map[string]uint64
	// Ready is the filesystem's time when the copy was complete, and Oldest is its oldest mtime.
	Ready, Oldest int64
	// Continues tells that the copy has an earlier attempt's work. Inherited has that work's live paths, without After.
	Continues bool
	Inherited []changes.Change
}

// fileID changes with every change to a file.
type fileID struct {
	inode uint64
	ctime int64
}

// OpenCopy takes over the copy in scratch, so that its work can be captured after the launcher was killed.
func OpenCopy(scratch string) (*Copy, error) {
	state := copyState{files: &changes.Record{}, sources: &changes.Record{}}
	if err := readState(filepath.Join(scratch, stateName), &state, state.files, state.sources); err != nil {
		return nil, fmt.Errorf("cannot open the task's copy of the project: %w", err)
	}
	c := newCopy(scratch, state)
	saved, _ := os.ReadFile(filepath.Join(scratch, savedName)) // there is none before the first capture
	c.last.setDir = string(saved)
	for _, change := range state.Inherited {
		c.befores[change.Path] = change.Before
	}
	return c, nil
}

func newCopy(scratch string, state copyState) *Copy {
	return &Copy{
		Dir: filepath.Join(scratch, treeName), scratch: scratch, state: state,
		befores: map[string]*changes.Version{}, hashed: map[fileID]*changes.Version{}, backdated: changes.PathSet{},
	}
}

// save does not sync, because the tree is not synced either.
func (c *Copy) save() error {
	path := filepath.Join(c.scratch, stateName)
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(writeState(file, c.state, c.state.files, c.state.sources), file.Close()); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// checkPresent also notices a Dir that an engine made anew.
func (c *Copy) checkPresent() error {
	var stat unix.Stat_t
	if unix.Lstat(c.Dir, &stat) != nil || stat.Ino != c.state.Inode {
		return fmt.Errorf("%w: %s", ErrRemoved, c.Dir)
	}
	for _, overlay := range c.Overlays() {
		if unix.Lstat(overlay.Upper, &stat) != nil {
			return fmt.Errorf("%w: %s", ErrRemoved, overlay.Upper)
		}
	}
	return nil
}

// now is the ctime that a change would get. A file server's clock need not agree with ours.
func (c *Copy) now() (int64, error) {
	path := filepath.Join(c.scratch, clockName)
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return 0, err
	}
	var stat unix.Stat_t
	err := errors.Join(unix.Utimes(path, nil), unix.Stat(path, &stat))
	return stat.Ctim.Nano(), err
}

// settle waits for the filesystem's clock to tick, so that any later change gives a file a new ctime.
func (c *Copy) settle() error {
	start, err := c.now()
	for pause := time.Millisecond; err == nil; pause *= 2 {
		if c.state.Ready, err = c.now(); c.state.Ready > start {
			break
		}
		if pause > 4*time.Second {
			return fmt.Errorf("the filesystem of %s does not keep the times of changes; put the cache on another one", c.scratch)
		}
		time.Sleep(pause)
	}
	return err
}
