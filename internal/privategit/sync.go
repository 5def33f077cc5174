package privategit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/hostgit"
)

// Sync keeps the agent's repository in step with one of the user's. Its exported fields are stored,
// so that another process can finish for a launcher that was killed.
type Sync struct {
	Repository
	Run string
	// Agent is the agent's repository, in the directory of the run's or of the one that it is a submodule of.
	// Own is a directory that the agent cannot see.
	Agent, Own string
	// Adopted is set for a repository that the agent has cloned itself.
	Adopted bool
	Lenders Lenders

	// Base is what both sides last agreed on. UserOperations is the user's side of it, which lacks what was not fit to pass.
	Base           state
	UserOperations map[string]values
	Worktrees      map[string]*worktree
	Submodules     []*Sync
	// UserTips are the tips that the agent did not make. Displaced are those of them whose refs it has since changed.
	UserTips, Displaced values

	// These are for the report.
	Refused     map[string]refusal
	Commands    map[string][]string
	Kept, Notes []string

	host        hostgit.Git
	user, agent side
	own         dir
	// staged has the agent's files of content that have been dealt with.
	staged map[string]bool
	// saved is the state of a copy's repository when it was last saved.
	saved *state
	// final is set once the agent has ended, and lastTry once the user's locks have been waited for.
	dirty, final, lastTry bool
}

func (s *Sync) open(host hostgit.Git, parent dir) (err error) {
	s.host, s.staged = host, map[string]bool{}
	// Gob leaves out empty maps.
	for _, v := range []*values{&s.UserTips, &s.Displaced, &s.Base.Refs, &s.Base.Upstreams} {
		*v = orEmpty(*v)
	}
	s.UserOperations, s.Worktrees, s.Refused, s.Commands = orEmpty(s.UserOperations), orEmpty(s.Worktrees), orEmpty(s.Refused), orEmpty(s.Commands)
	for name, tree := range s.Base.Worktrees {
		s.Base.Worktrees[name] = worktreeState{orEmpty(tree.Refs), orEmpty(tree.Operation), tree.GitFile}
	}
	s.user.upstreams, s.agent.upstreams = maps.Clone(s.Base.Upstreams), maps.Clone(s.Base.Upstreams) // until a config is read
	if s.user.dir, err = openDir(s.Common); err != nil {
		return err
	}
	if s.agent.Root, err = parent.OpenRoot(s.Agent); err == nil {
		err = os.MkdirAll(s.Own, 0o700)
	}
	if err == nil {
		s.own, err = openDir(s.Own)
	}
	for _, child := range s.Submodules {
		if err == nil && child.open(host, s.agent.dir) != nil {
			child.agent.Root = nil // the agent has removed it
		}
	}
	return err
}

func orEmpty[M ~map[K]V, K comparable, V any](m M) M {
	if m == nil {
		return M{}
	}
	return m
}

func (s *Sync) close() {
	for _, child := range s.Submodules {
		child.close()
	}
	for _, root := range []*os.Root{s.user.Root, s.agent.Root, s.own.Root} {
		if root != nil {
			_ = root.Close()
		}
	}
}

// git runs in the user's repository, for one of its work trees.
func (s *Sync) git(worktree string) hostgit.Repository {
	return hostgit.Repository{Programs: s.host.Programs, GitDir: filepath.Join(s.Common, worktree)}
}

// ask runs git to its end. The time limit is only for a filesystem that hangs.
func ask(git hostgit.Repository, input string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Minute)
	defer cancel()
	cmd := git.Command(ctx, args...)
	if cmd.Stdin = strings.NewReader(input); input != "" && !strings.HasSuffix(input, "\n") && !strings.HasSuffix(input, "\x00") {
		cmd.Stdin = strings.NewReader(input + "\n")
	}
	return hostgit.Output(cmd)
}

func (s *Sync) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(s.Notes, note) {
		s.Notes = append(s.Notes, note)
	}
}

// step brings both sides into step, if either has changed. What fails is tried again at the next.
func (s *Sync) step(savedDir string) (err error) {
	for _, child := range s.Submodules {
		if child.agent.Root != nil {
			_ = child.step("") // its own end reports what is left
			s.dirty, child.dirty = s.dirty || child.dirty, false
		}
	}
	agentChanged := s.Mode != ReadOnly && (s.final || !s.agent.seen.hold(s.agent.dir))
	switch {
	case s.Mode == Copy && agentChanged:
		err = s.saveCopy(savedDir)
	case s.Mode == Write && agentChanged:
		err = s.deliver()
	}
	if err != nil {
		s.agent.seen = nil
		return err
	}
	if s.Mode == Copy || s.Adopted || s.final || !agentChanged && s.user.seen.hold(s.user.dir) {
		return nil
	}
	if err = s.mirror(); err != nil {
		s.user.seen = nil
	}
	return err
}

// saveCopy saves the agent's refs if they have changed, with its index as it then is.
func (s *Sync) saveCopy(savedDir string) error {
	mine, err := s.readAgent()
	if err != nil || s.Borrowed == "" || savedDir == "" {
		return err
	}
	isAsGiven := maps.Equal(mine.Refs, s.Base.Refs) && slices.Equal(mine.Stashes, s.Base.Stashes) &&
		maps.EqualFunc(mine.Worktrees, s.Base.Worktrees, func(a, b worktreeState) bool { return a.Refs[head] == b.Refs[head] })
	if s.saved == nil && isAsGiven && !s.hasLargeFiles() || s.saved != nil && s.saved.equal(mine) && !s.final {
		return nil
	}
	s.saved = &mine
	if err = s.save(filepath.Join(savedDir, s.Name), mine); err != nil {
		s.saved = &state{}
	}
	return err
}

func (s *Sync) hasLargeFiles() bool {
	return s.final && largeFiles(s.agent.dir, func(name, _ string) error {
		if s.user.has(name) {
			return nil
		}
		return errors.New("found one")
	}) != nil
}
