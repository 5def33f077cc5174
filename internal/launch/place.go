package launch

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/runs"
)

const (
	copyPrefix = "work-"
	// ownerLink names the launcher. neededLink leads to a file that exists for as long as the copy may hold unsaved work.
	ownerLink  = "owner"
	neededLink = "needed-while"
)

// copyPlace is the directory of a run's copy. It is never in the cache, which may be purged at any time.
type copyPlace string

// newCopyPlace also clears this node of the copies whose runs were finished from another.
func newCopyPlace(ready prepare.Ready, record *runs.Run) (copyPlace, error) {
	parent := ready.Approved.Host().Local
	if ready.Runtime.Engine.IsDaemon {
		parent = paths.Real(record.Dir)
	}
	siblings, _ := os.ReadDir(parent)
	for _, sibling := range siblings {
		if other := copyPlace(filepath.Join(parent, sibling.Name())); strings.HasPrefix(sibling.Name(), copyPrefix) && other.isAbandoned() {
			other.remove()
		}
	}
	p := copyPlace(filepath.Join(parent, copyPrefix+record.ID))
	return p, cmp.Or(os.Mkdir(string(p), 0o700), os.Symlink(string(host.Self()), p.path(ownerLink)), os.Symlink(record.RecoveryPath(), p.path(neededLink)))
}

func (p copyPlace) path(name string) string { return filepath.Join(string(p), name) }

func (p copyPlace) files() string { return p.path("files") }

func (p copyPlace) isAbandoned() bool {
	owner, _ := os.Readlink(p.path(ownerLink))
	needed, err := os.Readlink(p.path(neededLink))
	return err == nil && host.Process(owner).Liveness() == host.Dead && !paths.Exists(needed)
}

// keep leaves the copy for as long as its record exists.
func (p copyPlace) keep(record *runs.Run) {
	record.KeptCopy = jsonfile.Path(p.files())
	_ = renameio.Symlink(record.Dir, p.path(neededLink))
}

// remove takes many directories at once, since removing a file mostly waits for the disk or the server.
func (p copyPlace) remove() {
	const workers, enough = 32, 64
	dirs := []string{string(p)}
	for len(dirs) > 0 && len(dirs) < enough {
		parent := dirs[0]
		entries, _ := os.ReadDir(parent)
		dirs = dirs[1:]
		for _, entry := range entries {
			if entry.IsDir() {
				dirs = append(dirs, filepath.Join(parent, entry.Name()))
			}
		}
	}
	var group errgroup.Group
	group.SetLimit(workers)
	for _, dir := range dirs {
		group.Go(func() error { return os.RemoveAll(dir) })
	}
	_, _ = group.Wait(), paths.RemoveTree(string(p))
}

// explain names the setting that moves the copy, if err says that its disk is full.
func (p copyPlace) explain(ready prepare.Ready, err error) error {
	if ready.Runtime.Engine.IsDaemon {
		return ready.Runtime.ExplainData(err)
	}
	return ready.Runtime.ExplainScratch(err)
}
