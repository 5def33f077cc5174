// Package scan walks the writable directories of a run, once before its command and once after.
// Whatever needs to know what a run changed reads these two records.
package scan

import (
	"context"
	"sync"
	"time"

	"github.com/agent-container/agent-container/internal/changes"
)

// startBudget leaves room, within two seconds, for what is done with the record.
const startBudget = 1400 * time.Millisecond

// Root is a writable directory that the user listed. No two roots show the same file.
type Root struct {
	// Path is a real path on the host.
	Path string
	// Skip is what the agent cannot change below it: read-only and hidden paths, and the agent's home.
	Skip changes.PathSet
}

// Dir is a root and its records. They include any .git that the agent can write to.
type Dir struct {
	Root
	Tree *changes.Tree
	// Before is set once Wait returns. It names in Uncovered what the time did not suffice for.
	Before *changes.Record
	// After is set by Finish. Where Before is uncovered, it may leave out the files that are older than the run.
	After *changes.Record
}

// Scan is the directories of one run. A run on a copy has none.
type Scan struct {
	Dirs []*Dir
	// Lost are the roots that Load could not open again.
	Lost []error

	walking sync.WaitGroup
}

// Begin opens the roots, and starts to read them.
func Begin(ctx context.Context, roots []Root) (*Scan, error) {
	s := &Scan{}
	for _, root := range roots {
		tree, err := changes.OpenTree(root.Path)
		if err != nil {
			s.Close()
			return nil, err
		}
		s.Dirs = append(s.Dirs, &Dir{Root: root, Tree: tree})
	}
	s.Restart(ctx)
	return s, nil
}

// Restart begins the Before records anew, for when the launcher itself has changed files. No walk may be under way.
func (s *Scan) Restart(ctx context.Context) {
	for _, dir := range s.Dirs {
		s.walking.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, startBudget)
			defer cancel()
			dir.Before = dir.walk(ctx)
		})
	}
}

// Wait returns once every Before is set. Only then may the command start.
func (s *Scan) Wait() { s.walking.Wait() }

// Finish sets every After. It has no time limit of its own.
func (s *Scan) Finish(ctx context.Context) {
	s.Wait()
	for _, dir := range s.Dirs {
		s.walking.Go(func() { dir.After = dir.walk(ctx) })
	}
	s.Wait()
}

func (d *Dir) walk(ctx context.Context) *changes.Record {
	var options changes.WalkOptions
	if skip := d.Skip; len(skip) > 0 {
		options.Skip = func(path string) bool { return skip[path] }
	}
	return d.Tree.Walk(ctx, options)
}

// Close closes the trees.
func (s *Scan) Close() {
	for _, dir := range s.Dirs {
		_ = dir.Tree.Close() // it was only read
	}
}
