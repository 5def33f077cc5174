package hardlinks

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/scan"
)

const stagedPrefix = ".agent-container-copy-"

var stagedName = regexp.MustCompile(`^` + regexp.QuoteMeta(stagedPrefix) + `[A-Z2-7]{16}$`)

// name is a path in a writable directory. Another run's agent may be at work there, so no link on the way is followed.
type name struct {
	root *scan.Dir
	path string
}

func (n name) String() string { return filepath.Join(n.root.Path, n.path) }

func (n name) parent() name {
	dir, _ := changes.Split(n.path)
	return name{n.root, dir}
}

// newSibling is in the same directory, and so under the same quota, striping and default ACL.
func (n name) newSibling() name {
	return name{n.root, changes.Join(n.parent().path, stagedPrefix+rand.Text()[:16])}
}

func (n name) at(do func(dir int, base string) error) error {
	cursor := n.root.Tree.Cursor()
	defer cursor.Close()
	dir, base, err := cursor.Parent(n.path)
	if err != nil {
		return err
	}
	return do(dir, base)
}

func (n name) stat() (stat unix.Stat_t, err error) {
	err = n.at(func(dir int, base string) error { return unix.Fstatat(dir, base, &stat, unix.AT_SYMLINK_NOFOLLOW) })
	return stat, err
}

func (n name) setTimes(like *unix.Stat_t) error {
	return n.at(func(dir int, base string) error {
		return unix.UtimesNanoAt(dir, base, []unix.Timespec{like.Atim, like.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// beforeWrite is called before a name is made or replaced. Tests fail or kill there.
var beforeWrite = func() error { return nil }

// unlocking is held while a directory has a mode that is not its own.
var unlocking sync.Mutex

// write is at, for a change to the directory. One that is read-only is opened for that moment, as the agent could do.
func (n name) write(do func(dir int, base string) error) error {
	if err := beforeWrite(); err != nil {
		return err
	}
	return n.unlocked(do)
}

func (n name) unlocked(do func(dir int, base string) error) error {
	return n.at(func(dir int, base string) error {
		err := do(dir, base)
		if !errors.Is(err, unix.EACCES) {
			return err
		}
		unlocking.Lock()
		defer unlocking.Unlock()
		var stat unix.Stat_t
		if unix.Fstat(dir, &stat) != nil || unix.Fchmodat(dir, ".", modeOf(&stat)|unix.S_IWUSR, 0) != nil {
			return err
		}
		return errors.Join(do(dir, base), unix.Fchmodat(dir, ".", modeOf(&stat), 0))
	})
}

func modeOf(stat *unix.Stat_t) uint32 { return uint32(stat.Mode) &^ unix.S_IFMT } //nolint:unconvert // the type differs between systems

func (n name) create() (file *os.File, err error) {
	err = n.write(func(dir int, base string) error {
		fd, err := unix.Openat(dir, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err == nil {
			file = os.NewFile(uintptr(fd), "its copy")
		}
		return err
	})
	return file, err
}

// remove is for staged copies. The next start removes those that stay.
func (n name) remove() {
	_ = n.unlocked(func(dir int, base string) error { return unix.Unlinkat(dir, base, 0) })
}
