package launch

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
)

const (
	scratchFormat = "run-%d-%s"
	stubRecord    = "stubs.json"
)

// scratch is the directory of one run: its generated files and its /tmp.
type scratch struct {
	dir       string
	lock      *os.File
	cache     cache.Cache
	abandoned []string
}

func (s *scratch) name() string { return filepath.Base(s.dir) }

// checkLocal refuses a directory in shared /tmp that another user made first.
func (l *Launcher) checkLocal() error {
	dir := l.Host.Local
	info, err := os.Lstat(dir)
	if errors.Is(err, fs.ErrNotExist) {
		if l.DryRun {
			return nil
		}
		if err = os.MkdirAll(dir, 0o700); err == nil {
			info, err = os.Lstat(dir)
		}
	}
	if err == nil && (!info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != os.Getuid() || info.Mode().Perm()&0o077 != 0) {
		err = fmt.Errorf("%s is not a private directory of yours", dir)
	}
	if err != nil {
		return fmt.Errorf("%w; point TMPDIR at another directory", err)
	}
	return nil
}

func (l *Launcher) scratchBase() string {
	if !l.Engine.isDaemon {
		return l.Host.Local
	}
	host, _ := os.Hostname()
	return filepath.Join(l.Cache.Dir, "runs", host)
}

// ExplainScratch names the setting that moves scratch, if err says that it is full.
func (l *Launcher) ExplainScratch(err error) error {
	if l.Engine.isDaemon {
		return cache.ExplainFull(err, l.Cache.Dir, "--cache-dir")
	}
	return cache.ExplainFull(err, l.Host.Local, "TMPDIR")
}

// Scratch returns a directory that the engine can mount. If this process is killed, the next run on this node removes it.
func (l *Launcher) Scratch() (dir string, remove func(), err error) {
	s, err := l.newScratch()
	if err != nil {
		return "", nil, err
	}
	return s.dir, s.remove, nil
}

// newScratch also clears what killed launchers left on this node.
func (l *Launcher) newScratch() (s *scratch, err error) {
	base := l.scratchBase()
	s = &scratch{dir: filepath.Join(base, fmt.Sprintf(scratchFormat, os.Getpid(), strings.ToLower(rand.Text()[:8]))), cache: l.Cache}
	if err = os.MkdirAll(s.dir, 0o700); err == nil {
		s.lock, err = lockDir(s.dir)
	}
	if err != nil {
		return nil, l.ExplainScratch(err)
	}
	siblings, _ := os.ReadDir(base)
	for _, sibling := range siblings {
		var pid int
		var random string
		if _, err := fmt.Sscanf(sibling.Name(), scratchFormat, &pid, &random); err != nil || !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
			continue
		}
		// The lock is the second opinion: a job may have its own process ids and our /tmp.
		dead := &scratch{dir: filepath.Join(base, sibling.Name()), cache: l.Cache}
		if dead.lock, err = lockDir(dead.dir); err == nil {
			dead.remove()
			s.abandoned = append(s.abandoned, dead.dir)
		}
	}
	return s, nil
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

// recordStubs notes the mount points to remove, so that the next run can if we are killed.
func (s *scratch) recordStubs(stubs []plan.MountPoint) error {
	record, _ := json.Marshal(stubs)
	return os.WriteFile(filepath.Join(s.dir, stubRecord), record, 0o600)
}

func (s *scratch) remove() {
	var stubs []plan.MountPoint
	if record, err := os.ReadFile(filepath.Join(s.dir, stubRecord)); err == nil && json.Unmarshal(record, &stubs) == nil {
		removeStubs(stubs)
	}
	s.cache.Release(s.name())
	_ = paths.RemoveTree(s.dir)
	_ = s.lock.Close()
}
