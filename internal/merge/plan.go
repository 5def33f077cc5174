// Package merge brings change sets into a workspace, all or nothing, or into branches of its repository.
package merge

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
)

// Source is the work of one task.
//
// Content cannot always tell that a source was applied before: among repeated lines that both sides
// changed, git may merge an edit a second time. So the caller records what it has applied.
type Source struct {
	Name string
	Set  *changes.Set
}

// Options say where and what to apply.
type Options struct {
	Workspace string
	// Ignored brings in ignored files too.
	Ignored  bool
	Programs host.Programs
	// Closed are paths in the workspace that must not change through a hard link.
	Closed changes.PathSet
	// Detach gives each changed file an inode of its own, even if all its other names are in the workspace.
	Detach bool
	// JournalDir is out of the agent's reach, and holds nothing else. It exists only while it is needed.
	JournalDir string
	// OnJournal, if set, is called once the journal exists, before anything in the workspace is written.
	OnJournal func()
	// Waiting, if set, is called when another process holds the workspace.
	Waiting func(owner string)
	// DirMode, if set, gives the mode of each directory that has to be made. Those that are emptied then stay.
	DirMode func(dir string) fs.FileMode
}

// action is what a step does. Steps are taken in this order, and undone in reverse. Journals store the numbers.
type action uint8

const (
	keep action = iota
	removeFile
	removeDir
	makeDir
	create
	replace
	overwrite
	changeMode
)

// step is the change to one path. The exported fields are stored in the journal.
type step struct {
	Path     string
	Old, New *changes.Version
	// Anchor is the length of the path of the nearest directory that exists before and after the apply.
	Anchor int32
	Action action

	linked bool
	stamp  uint64
}

func (s *step) anchor() string { return path.Clean(s.Path[:s.Anchor]) }

// Plan is a merge that has been worked out, and not yet written. Its sources must stay open.
type Plan struct {
	options Options
	sources []Source
	tree    *tree
	// steps is sorted by Path while the plan is made, and then by Action.
	steps []*step
	texts texts
}

// Prepare merges the sources in turn with the workspace as it is now. It writes nothing there,
// but first waits for an apply that is under way, or recovers from one that was killed.
func Prepare(ctx context.Context, options Options, sources []Source) (*Plan, error) {
	options.Workspace = paths.Real(options.Workspace)
	if dir := journalDir(options); hasJournal(dir) {
		unlock, err := claim(ctx, dir, options.Waiting)
		if err != nil {
			return nil, err
		}
		unlock()
	}
	t, err := openTree(options.Workspace)
	if err != nil {
		return nil, fmt.Errorf("opening the workspace: %w", err)
	}
	p := &Plan{options: options, sources: sources, tree: t}
	if err := p.build(ctx); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Paths lists the files that Apply would change, sorted. It is empty if everything is there already.
func (p *Plan) Paths() []string {
	var names []string
	for _, s := range p.steps {
		if !changes.Same(s.Old, s.New) {
			names = append(names, s.Path)
		}
	}
	slices.Sort(names)
	return names
}

// Close releases the plan's open files.
func (p *Plan) Close() {
	p.tree.close()
	p.texts.close()
}

// planner holds what is needed only while a plan is made.
type planner struct {
	*Plan
	conflicts []Conflict
	// names has the first step that was seen for each file on disk.
	names map[inode]*step
	// dirSteps make and remove directories.
	dirSteps map[string]*step
	// obstacles are the reasons why Apply would fail.
	obstacles map[string]bool
	groups    []int
	// links is set once a file with several names is to be changed.
	links changes.Links
}

func (p *Plan) build(ctx context.Context) error {
	groups, _ := os.Getgroups() // without them, more files are written in place
	b := &planner{Plan: p, names: map[inode]*step{}, dirSteps: map[string]*step{}, obstacles: map[string]bool{}, groups: append(groups, os.Getegid())}
	for edits := range p.editsByPath() {
		if err := errors.Join(context.Cause(ctx), checkPath(edits[0].source, edits[0].Path)); err != nil {
			return err
		}
		if err := b.addFile(ctx, edits); err != nil {
			return failedAt(edits[0].Path, err)
		}
	}
	if err := b.arrangeDirs(); err != nil {
		return errors.New(console.Line(err.Error()))
	}
	if len(b.conflicts) > 0 {
		slices.SortStableFunc(b.conflicts, func(a, b Conflict) int { return strings.Compare(a.Path, b.Path) })
		return &ConflictError{Conflicts: b.conflicts}
	}
	slices.SortStableFunc(p.steps, func(a, b *step) int { return int(a.Action) - int(b.Action) })
	return b.checkAccess()
}

// edit is one source's change to a path.
type edit struct {
	source string
	*changes.Change
}

// editsByPath yields the edits of each path, with the paths sorted and the edits in the order of the sources.
func (p *Plan) editsByPath() iter.Seq[[]edit] {
	return func(yield func([]edit) bool) {
		next := make([]int, len(p.sources))
		var edits []edit
		for {
			first := ""
			for i, source := range p.sources {
				if rest := source.Set.Changes[next[i]:]; len(rest) > 0 && (first == "" || rest[0].Path < first) {
					first = rest[0].Path
				}
			}
			if first == "" {
				return
			}
			edits = edits[:0]
			for i, source := range p.sources {
				if rest := source.Set.Changes[next[i]:]; len(rest) > 0 && rest[0].Path == first {
					next[i]++
					if p.options.Ignored || !rest[0].Ignored {
						edits = append(edits, edit{source.Name, &rest[0]})
					}
				}
			}
			if len(edits) > 0 && !yield(edits) {
				return
			}
		}
	}
}

// InGit reports whether a path has .git in it, in any spelling that some filesystem takes for that. Nothing is written there.
func InGit(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		part = strings.Map(func(r rune) rune {
			if r > unicode.MaxASCII && unicode.Is(unicode.Cf, r) {
				return -1
			}
			return r
		}, part)
		if part = strings.TrimRight(part, ". "); strings.EqualFold(part, ".git") || strings.EqualFold(part, "git~1") {
			return true
		}
	}
	return false
}

// checkPath has little to check, since a set's paths are already local and clean.
func checkPath(source, name string) error {
	if InGit(name) {
		return fmt.Errorf("%q changes %s, and nothing is ever written into a .git; leave that task out", source, console.Line(name))
	}
	return nil
}

// addFile merges the edits of one path, and adds its step.
func (b *planner) addFile(ctx context.Context, edits []edit) error {
	name := edits[0].Path
	e, current, err := b.tree.read(name)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; make it readable, then apply again", err)
	}
	if err != nil {
		return err
	}
	if changes.Same(current, edits[0].Before) {
		current = edits[0].Before // one copy in memory
	}
	s := &step{Path: name, Old: current, New: current, stamp: e.stamp()}
	if e != nil && !e.isDir() && current == nil {
		b.conflict("it is neither a file nor a link in the workspace", true, name)
		return nil
	}
	var merged []string
	for _, edit := range edits {
		result, reason, err := b.mergeVersions(ctx, s, edit)
		if err != nil {
			return err
		}
		if reason != "" {
			byUser := len(merged) == 0 || !sameContent(current, edit.Before)
			b.conflicts = append(b.conflicts, Conflict{Path: name, Tasks: append(merged, edit.source), User: byUser, Reason: reason})
			return nil
		}
		if !changes.Same(result, s.New) {
			merged = append(merged, edit.source)
		}
		s.New = result
	}
	b.steps = append(b.steps, s)
	b.chooseAction(ctx, s, e)
	return nil
}
