package privategit

import (
	"bufio"
	"cmp"
	"encoding/gob"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/idle"
)

// Places say where a run's repositories come from and go to.
type Places struct {
	// Run names the run in refs and logs.
	Run string
	// Saved is where the work of a copy is kept, and whatever cannot be delivered. From is the Saved of a run to go on from. Either may be empty.
	Saved, From string
}

// Session is the private repositories of one sandbox.
type Session struct {
	Places
	Syncs []*Sync

	dir           string
	stop, stopped chan struct{}
}

const sessionFile = "session"

// Start fills the repositories in dir, where each has a directory of its name, and keeps them in step until Finish. It returns a warning for each that it could not fill.
func Start(dir string, repositories []Repository, host hostgit.Git, places Places) (session *Session, warnings []string) {
	session = &Session{Places: places, dir: dir, stop: make(chan struct{}), stopped: make(chan struct{})}
	parent, err := openDir(dir)
	if err == nil {
		defer parent.Close()
	}
	syncs, problems := make([]*Sync, len(repositories)), make([]error, len(repositories))
	lenders := LendersOf(repositories)
	var group errgroup.Group
	group.SetLimit(4 * runtime.NumCPU())
	for i, repository := range repositories {
		syncs[i] = &Sync{Repository: repository, Run: places.Run, Lenders: lenders, Agent: repository.Name, Own: filepath.Join(dir, repository.Name+".own")}
		group.Go(func() error {
			if problems[i] = err; err == nil {
				problems[i] = syncs[i].start(host, parent, places.From)
			}
			return nil
		})
	}
	_ = group.Wait()
	for i, s := range syncs {
		if problems[i] == nil {
			session.Syncs = append(session.Syncs, s)
			continue
		}
		if s.agent.Root != nil { // half a repository could commit something wrong
			_ = s.agent.Remove(head)
		}
		s.close()
		warnings = append(warnings, fmt.Sprintf("git will not work in %s, since that cannot be read: %v; check that `git status` works on this host", console.Line(s.Common), problems[i]))
	}
	session.store()
	go session.keepInStep()
	return session, warnings
}

func (s *Sync) start(host hostgit.Git, parent dir, from string) error {
	if err := s.open(host, parent); err != nil {
		return err
	}
	if from != "" {
		from = filepath.Join(from, s.Name)
	}
	err := s.create(from)
	s.setRefsWritable(false)
	for name, tree := range s.Base.Worktrees {
		s.UserOperations[name] = tree.Operation
	}
	return err
}

// keepInStep looks five times a second, or less often if looking is slow or both sides are quiet.
func (s *Session) keepInStep() {
	const shortest, longest = 200 * time.Millisecond, time.Second
	defer close(s.stopped)
	pacer := idle.Pacer{Dirs: func() []string { return slices.Compact(slices.Sorted(slices.Values(watchedDirs(s.Syncs)))) }, OnNetwork: longest}
	defer pacer.Close()
	for pause := shortest; len(s.Syncs) > 0 && pacer.Wait(s.stop, pause); {
		started := time.Now()
		for _, one := range s.Syncs {
			_ = one.step(s.Saved) // the next step tries again, and the last one reports
		}
		if slices.ContainsFunc(s.Syncs, func(one *Sync) bool { return one.dirty }) {
			s.store()
		}
		pause = min(max(shortest, 5*time.Since(started)), longest)
	}
}

// watchedDirs lists where a change gives the next step work. It is nil if that has work already.
func watchedDirs(syncs []*Sync) (dirs []string) {
	for _, s := range syncs {
		if s.agent.Root == nil {
			continue
		}
		for from, isRead := range map[*side]bool{&s.agent: s.Mode != ReadOnly, &s.user: s.Mode != Copy && !s.Adopted} {
			if !isRead {
				continue
			}
			if !from.seen.hold(from.dir) {
				return nil
			}
			for name := range from.seen {
				path := filepath.Join(from.Name(), name)
				dirs = append(dirs, path, filepath.Dir(path))
			}
		}
		if !slices.ContainsFunc(s.Submodules, func(child *Sync) bool { return child.agent.Root != nil }) {
			continue
		}
		below := watchedDirs(s.Submodules)
		if below == nil {
			return nil
		}
		dirs = append(dirs, below...)
	}
	return dirs
}

// store writes what Recover needs.
func (s *Session) store() {
	needed := Session{Places: s.Places}
	for _, one := range s.Syncs {
		if one.dirty = false; one.Mode != ReadOnly {
			needed.Syncs = append(needed.Syncs, one)
		}
	}
	if len(needed.Syncs) == 0 {
		return
	}
	if d, err := openDir(s.dir); err == nil {
		defer d.Close()
		_ = d.replace(sessionFile, 0o600, func(file *os.File) error { // an older state makes a conflict at worst
			out := bufio.NewWriter(file)
			return cmp.Or(gob.NewEncoder(out).Encode(needed), out.Flush())
		})
	}
}

// Finish delivers the last of the agent's work, and returns the lines for the report. The container must be gone.
func (s *Session) Finish() (report []string) {
	if s.stop != nil {
		close(s.stop)
		<-s.stopped
	}
	for _, one := range s.Syncs {
		report = append(report, one.finish(s.Saved)...)
		one.close()
	}
	_ = os.Remove(filepath.Join(s.dir, sessionFile))
	return report
}

// Recover is Finish for the session in dir, whose launcher was killed. There may be none.
func Recover(dir string, host hostgit.Git) (report []string) {
	file, err := os.Open(filepath.Join(dir, sessionFile))
	if err != nil {
		return nil
	}
	defer file.Close()
	s := &Session{dir: dir}
	parent, err := openDir(dir)
	if err == nil {
		defer parent.Close()
		err = gob.NewDecoder(bufio.NewReader(file)).Decode(s)
	}
	for _, one := range s.Syncs {
		if err == nil {
			err = one.open(host, parent)
		}
	}
	if err != nil {
		return []string{fmt.Sprintf("the agent's last work with git could not be brought in: %v", err)}
	}
	return s.Finish()
}
