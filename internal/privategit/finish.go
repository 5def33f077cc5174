package privategit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/agent-container/agent-container/internal/console"
)

// finish delivers what is left once the agent has ended, and returns the lines for the report.
func (s *Sync) finish(savedDir string) (report []string) {
	if s.agent.Root == nil {
		return nil
	} else if s.Mode == ReadOnly {
		s.setRefsWritable(true) // so that they can be removed
		return s.switchedInside()
	}
	s.final = true
	err := s.step(savedDir)
	for deadline := time.Now().Add(5 * time.Second); errors.Is(err, errBusy) && !s.lastTry; err = s.step(savedDir) {
		time.Sleep(50 * time.Millisecond)
		s.lastTry = time.Now().After(deadline)
	}
	for _, child := range s.Submodules {
		report = append(report, child.finish(savedDir)...)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Worktrees)) {
		report = append(report, s.finishWorktree(s.Worktrees[name])...)
	}
	for _, note := range s.Notes {
		report = append(report, console.Line(note))
	}
	if len(s.Kept) > 0 {
		report = append(report, "the agent rewrote or deleted tips of yours, which these refs keep:"+console.Listing(s.Kept))
	}
	for _, name := range differing(s.Base.Remotes, s.agent.remotes) {
		if address := s.agent.remotes[name]; address != "" && s.Mode == Write && !s.Adopted {
			report = append(report, fmt.Sprintf("the agent's remote %q, at %q, stays inside; if you want it, use `git remote`", name, address))
		}
	}
	if err != nil || len(s.Refused) > 0 {
		report = append(report, s.keepUndelivered(savedDir, err))
	}
	return report
}

func (s *Sync) finishWorktree(w *worktree) (report []string) {
	if commands := s.Commands[w.Name]; len(commands) > 0 {
		report = append(report, "these steps were taken out of the unfinished rebase, since they would run on the host:"+console.Listing(commands))
	}
	if len(w.Stale) == 0 || w.Top == "" {
		return report
	}
	left, err := s.follow(w)
	if err != nil {
		left = slices.Collect(maps.Keys(w.Stale))
	}
	for i := range left {
		left[i] = filepath.Join(w.Top, left[i])
	}
	if slices.Sort(left); len(left) > 0 {
		report = append(report, "git has changed these, but the sandbox protects them and they were left as they are; read `git diff` and `git log`, then `git restore` them:"+console.Listing(left))
	}
	return report
}

// keepUndelivered saves the agent's repository, and says what did not arrive.
func (s *Sync) keepUndelivered(savedDir string, cause error) string {
	var reasons []string
	if cause != nil {
		reasons = append(reasons, cause.Error())
	}
	for _, name := range slices.Sorted(maps.Keys(s.Refused)) {
		reasons = append(reasons, name+": "+s.Refused[name].Reason)
	}
	line := fmt.Sprintf("not all of the agent's work with git reached %s:%s", console.Line(s.Common), console.Listing(reasons))
	mine, err := s.read(&s.agent, false, nil)
	if err == nil && len(mine.Refs) == 0 && !s.isID(mine.Worktrees[mainWorktree].Refs[head]) {
		return line
	}
	target := filepath.Join(savedDir, s.Name)
	mine.Refs = orEmpty(mine.Refs)
	if err = cmp.Or(s.save(target, mine), err); err != nil {
		return fmt.Sprintf("%s\nit could not be saved whole in %s: %v", line, console.Line(target), err)
	}
	return fmt.Sprintf("%s\nits repository is kept in %s, from which `git fetch` takes what you want", line, console.Line(target))
}
