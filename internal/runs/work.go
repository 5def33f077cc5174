package runs

import (
	"path/filepath"
	"strings"

	"github.com/agent-container/agent-container/internal/console"
)

// Work sums up what a run on a copy changed. The counts are set when it ends.
type Work struct {
	// Files counts the changed files that git does not ignore, and Ignored the others.
	Files   int `json:"files_changed"`
	Ignored int `json:"ignored_files"`
	// IgnoredNames names those, with a directory in place of many files.
	IgnoredNames []string `json:"ignored,omitempty"`
	// LeftOut names what could not be saved, each with its reason.
	LeftOut []string `json:"left_out,omitempty"`
	// Commits is set if the run has work with git, which only a branch takes.
	Commits        bool `json:"commits,omitempty"`
	Applied        bool `json:"applied"`
	IgnoredApplied bool `json:"ignored_applied,omitempty"`
}

// InPlace sums up what a run changed in the user's own directories. An undo is such a run too.
type InPlace struct {
	// Changed counts files and directories, but not what is in an ignored directory.
	Changed int `json:"paths_changed"`
	// Undoes is the run that an undo was of, and Partial is set if that was given paths.
	Undoes  string `json:"undoes,omitempty"`
	Partial bool   `json:"partial,omitempty"`
}

// IgnoredList is IgnoredNames on one line.
func (w Work) IgnoredList() string { return console.Line(strings.Join(w.IgnoredNames, ", ")) }

// HasUnapplied reports whether the run holds work that exists nowhere else.
func (s State) HasUnapplied() bool {
	w := s.Work
	return w != nil && ((w.Files > 0 || w.Commits) && !w.Applied || w.Ignored > 0 && !w.IgnoredApplied || s.KeptCopy != "")
}

// ChangesDir holds what a run on a copy changed, as a change set.
func (r *Run) ChangesDir() string { return filepath.Join(r.Dir, "changes") }

// BaseDir holds the pinned workspace of a run that is in no batch, until it ends.
func (r *Run) BaseDir() string { return filepath.Join(r.Dir, "base") }

// GitDir holds the commits of a run on a copy, and those of another run that could not be delivered.
func (r *Run) GitDir() string { return filepath.Join(r.Dir, "git") }
