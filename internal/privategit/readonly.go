package privategit

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

// setRefsWritable makes git fail to commit where that would go nowhere, also if it is run by its full path.
func (s *Sync) setRefsWritable(writable bool) {
	if s.Mode != ReadOnly {
		return
	}
	mode := map[bool]os.FileMode{true: 0o755, false: 0o555}[writable]
	for _, name := range []string{"refs", "refs/heads", "refs/tags"} {
		_ = s.agent.Chmod(name, mode) // only the first always exists
	}
}

// switchedInside explains the files that a switch has changed. No permission stops one, since git writes HEAD last.
func (s *Sync) switchedInside() (report []string) {
	for _, name := range slices.Sorted(maps.Keys(s.Worktrees)) {
		w := s.Worktrees[name]
		if now := s.agent.line(w.file(head)); w.Top != "" && w.Writable && now != s.Base.Worktrees[name].Refs[head] && s.isRefValue(now) && s.isIntact() {
			report = append(report, fmt.Sprintf("git inside switched %q to %q, and your repository did not follow; `agent-container undo` puts your files back, and --git write lets the agent switch",
				w.Top, strings.TrimPrefix(now, symbolic+branches)))
		}
	}
	return report
}
