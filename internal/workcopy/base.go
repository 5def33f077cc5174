// Package workcopy pins a project at submission, checks out copies of it, and saves what an agent changed in one.
package workcopy

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/hostgit"
)

// Project is a directory to pin.
type Project struct {
	// Root is a real path.
	Root string
	// Exclude has relative paths that are never read, copied or recorded.
	Exclude []string
	Git     hostgit.Git
	// GitDir and GitTop are empty without a repository. GitTop may be above Root.
	GitDir, GitTop string
}

// amount counts entries, and bytes without holes.
type amount struct{ Entries, Bytes int64 }

func (a amount) plus(b amount) amount { return amount{a.Entries + b.Entries, a.Bytes + b.Bytes} }
func (a amount) within(limit amount) bool {
	return a.Entries <= limit.Entries && a.Bytes <= limit.Bytes
}

// limits are stored with a base, so that all its copies behave alike.
type limits struct {
	// A file above LargeFile, or an ignored directory above LargeDir, is live: it is not pinned,
	// but taken from the project at checkout. So is whatever is ignored beyond PinnedIgnored.
	LargeFile               int64
	LargeDir, PinnedIgnored amount
	// A project above Pinned or LiveFiles is refused.
	Pinned    amount
	LiveFiles int64
	Overlays  int
	// Result bounds a change set, and SparseFile the length of one file in it, holes included.
	Result     amount
	SparseFile int64
	// DeletedIgnored bounds the earlier content that is kept of ignored files that were deleted.
	DeletedIgnored int64
	// Pause is how long files must stop disappearing before deletions are believed.
	Pause time.Duration
}

var defaultLimits = limits{
	LargeFile: 100 << 20, LargeDir: amount{1000, 32 << 20}, PinnedIgnored: amount{20_000, 512 << 20},
	Pinned: amount{1_000_000, 10 << 30}, LiveFiles: 100 << 30, Overlays: 32,
	Result: amount{500_000, 10 << 30}, SparseFile: 64 << 30, DeletedIgnored: 256 << 20,
	Pause: 100 * time.Millisecond,
}

// origin is what a base hands on to its copies.
type origin struct {
	Root    string
	Exclude changes.PathSet
	Ignore  ignoreRules
	Limits  limits
}

// Base is a project as it was at submission. It is safe for concurrent use.
type Base struct {
	// Notes tell the user what is not in the base. Each is one line, safe for a terminal.
	Notes []string

	dir string
}

type baseState struct {
	Origin   origin
	LiveDirs []liveDir
	Notes    []string
	// files lacks the live directories. A live file is in it without a hash.
	files *changes.Record
}

// liveDir is an ignored directory that is not pinned.
type liveDir struct {
	Path string
	// Seen is as much of it as was looked at, and Owned tells whether all of that has the user's uid and gid.
	Seen  amount
	Owned bool
}

const baseName = "base"

// OpenBase reads what Snapshot stored in dir.
func OpenBase(dir string) (*Base, error) {
	var state baseState
	if err := readBase(dir, &state); err != nil {
		return nil, err
	}
	return &Base{Notes: state.Notes, dir: dir}, nil
}

func readBase(dir string, state *baseState, files ...*changes.Record) error {
	if err := readState(filepath.Join(dir, baseName), state, files...); err != nil {
		return fmt.Errorf("cannot read the project as it was at submission: %w", err)
	}
	return nil
}

// isGit ignores case, as git does when it refuses such a path.
func isGit(name string) bool { return strings.EqualFold(name, ".git") }

func endsInGit(path string) bool {
	_, name := changes.Split(path)
	return isGit(name)
}

// notesFor has a line for each of the first few paths that are missing from a copy.
func notesFor(missing []changes.LeftOut) (notes []string) {
	const shown = 10
	for _, m := range missing[:min(len(missing), shown)] {
		notes = append(notes, console.Line(fmt.Sprintf("%s is not in the copy: %s", m.Path, m.Reason)))
	}
	if len(missing) > shown {
		notes = append(notes, fmt.Sprintf("%d more paths are not in the copy", len(missing)-shown))
	}
	return notes
}
