package sandbox

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/engine"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/privategit"
)

const (
	scratchFormat   = "run-%d-%s"
	mountPointsFile = "stubs.json"
)

// scratch is the directory of one run: its generated files and its /tmp.
type scratch struct {
	dir   string
	lock  *os.File
	cache cache.Cache
}

func (s *scratch) name() string { return filepath.Base(s.dir) }

// ScratchBase is where an engine's scratch directories are made on this node.
func ScratchBase(kind engine.Kind, options backend.Options) string {
	if scratchInCache(kind, options) {
		return filepath.Join(options.Cache.Dir, "runs", host.Node())
	}
	return options.Host.Local
}

// scratchInCache is true where TMPDIR will not do: a daemon may not see it, and a noexec mount would be one inside too.
func scratchInCache(kind engine.Kind, options backend.Options) bool {
	const noExec = 8 // Linux's ST_NOEXEC
	var stat syscall.Statfs_t
	return kind.IsDaemon || syscall.Statfs(filepath.Dir(options.Host.Local), &stat) == nil && stat.Flags&noExec != 0
}

// ExplainScratch names the setting that moves scratch, if err says that it is full.
func (r *Runtime) ExplainScratch(err error) error {
	if scratchInCache(r.Engine.Kind, r.Engine.Options) {
		return cache.ExplainFull(err, r.Engine.Options.Cache.Dir, "--cache-dir")
	}
	return cache.ExplainFull(err, r.Engine.Options.Host.Local, "TMPDIR")
}

// newScratch also clears what killed launchers left on this node.
func (r *Runtime) newScratch(ctx context.Context) (s *scratch, err error) {
	base := ScratchBase(r.Engine.Kind, r.Engine.Options)
	s = &scratch{dir: filepath.Join(base, fmt.Sprintf(scratchFormat, os.Getpid(), strings.ToLower(rand.Text()[:8]))), cache: r.Engine.Options.Cache}
	if err = os.MkdirAll(s.dir, 0o700); err == nil {
		s.lock, err = lockDir(s.dir)
	}
	if err != nil {
		return nil, r.ExplainScratch(err)
	}
	siblings, _ := os.ReadDir(base)
	for _, sibling := range siblings {
		var pid int
		var random string
		if _, err := fmt.Sscanf(sibling.Name(), scratchFormat, &pid, &random); err != nil || !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
			continue
		}
		// The PID may be from another namespace, so also require the lock.
		dir := filepath.Join(base, sibling.Name())
		if lock, err := lockDir(dir); err == nil {
			_, _ = RemoveAbandoned(ctx, r.Engine, dir) // or the next run tries again
			_ = lock.Close()
		}
	}
	return s, nil
}

// RemoveAbandoned ends the container of a launcher that was killed on this node, delivers its last work with git, and then
// removes its scratch directory. It returns the lines for the run's report.
func RemoveAbandoned(ctx context.Context, used engine.Engine, dir string) (report []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := used.Remove(ctx, dir); err != nil {
		return nil, err
	}
	report = privategit.Recover(plan.GitDir(dir), hostgit.Git{Programs: used.Options.Programs})
	var removal sync.WaitGroup
	(&scratch{dir: dir, cache: used.Options.Cache}).removeBeside(&removal)
	removal.Wait()
	return report, nil
}

func lockDir(dir string) (*os.File, error) {
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil // also where the filesystem has no flock
}

// recordMountPoints notes the mount points to remove, so that the next run can if we are killed.
func (s *scratch) recordMountPoints(points []plan.MountPoint) error {
	record, _ := json.Marshal(points)
	return os.WriteFile(filepath.Join(s.dir, mountPointsFile), record, 0o600)
}

// removeBeside removes at once what the run put in the user's directories, and the rest in the background.
func (s *scratch) removeBeside(removals *sync.WaitGroup) {
	var points []plan.MountPoint
	if record, err := os.ReadFile(filepath.Join(s.dir, mountPointsFile)); err == nil && json.Unmarshal(record, &points) == nil {
		removeMountPoints(points)
	}
	removals.Go(func() {
		s.cache.Release(s.name())
		_ = paths.RemoveTree(s.dir)
		_ = s.lock.Close()
	})
}
