package merge

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
)

// chooseAction decides how to get from Old to New while keeping everything else about the file.
func (b *planner) chooseAction(ctx context.Context, s *step, e *entry) {
	if s.Old == nil {
		if s.New != nil {
			s.Action = create
		}
		return
	}
	s.linked = e.Nlink > 1
	switch {
	case changes.Same(s.Old, s.New):
		s.New = s.Old
	case s.New == nil:
		s.Action = removeFile
	case isLink(s.Old), isLink(s.New), s.linked && (b.options.Detach || b.hasNamesOutside(ctx, s.Path)):
		s.Action = replace
	case s.Old.Hash == s.New.Hash:
		s.Action = changeMode
	case s.linked, !canCopyACL, !b.canGiveOwner(e):
		s.Action = overwrite
	default:
		s.Action = replace
	}
	b.checkOtherNames(s, e)
}

// hasNamesOutside reports whether writing to a linked file would also change a store, a snapshot or a closed path.
// If it cannot tell, it says yes.
func (b *planner) hasNamesOutside(ctx context.Context, name string) bool {
	tree, err := changes.OpenTree(b.options.Workspace)
	if err != nil {
		return true
	}
	defer tree.Close()
	if b.links == nil {
		closed := func(name string) bool { return path.Base(name) == ".git" || b.options.Closed[name] }
		b.links = changes.LinksIn(tree.Walk(ctx, changes.WalkOptions{Skip: closed}))
	}
	cursor := tree.Cursor()
	defer cursor.Close()
	info, err := cursor.Stat(name)
	return err != nil || !b.links.HasAllNames(info.Linked())
}

func isOurs(e *entry) bool { return os.Geteuid() == 0 || int(e.Uid) == os.Geteuid() }

// canGiveOwner reports whether a new file can get the owner and group of e.
func (b *planner) canGiveOwner(e *entry) bool {
	return os.Geteuid() == 0 || isOurs(e) && slices.Contains(b.groups, int(e.Gid))
}

func (s *step) inPlace() bool { return s.Action == overwrite || s.Action == changeMode }

// checkOtherNames handles two paths that are one file: hard links, or spellings that the disk does not tell apart.
func (b *planner) checkOtherNames(s *step, e *entry) {
	other := b.names[e.inode()]
	switch {
	case other == nil:
		b.names[e.inode()] = s
	case s.Action == keep && other.Action == keep:
	case !s.linked || strings.EqualFold(s.Path, other.Path):
		b.conflict("this disk takes it for the same name as "+other.Path, true, s.Path, other.Path)
	case !s.inPlace():
	case !other.inPlace():
		b.names[e.inode()] = s
	case changes.Same(s.New, other.New):
		s.Action = keep // the other name's step does it
	default:
		b.conflict("it is a hard link to "+other.Path+", which changes differently", true, s.Path, other.Path)
	}
}

func (b *planner) stepAt(name string) *step {
	if i, found := slices.BinarySearchFunc(b.steps, name, func(s *step, name string) int { return strings.Compare(s.Path, name) }); found {
		return b.steps[i]
	}
	return nil
}

// arrangeDirs adds the steps that make and remove directories, and finds files that are in their way.
func (b *planner) arrangeDirs() error {
	for _, s := range b.steps {
		if s.Action == create {
			if err := errors.Join(b.makeParents(s), b.displaceDir(s)); err != nil {
				return err
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(b.dirSteps)) {
		b.steps = append(b.steps, b.dirSteps[name])
	}
	for _, s := range b.steps {
		s.Anchor = int32(max(0, strings.LastIndexByte(s.Path, '/')))
		for dir := path.Dir(s.Path); dir != "."; dir = path.Dir(dir) {
			if b.dirSteps[dir] != nil {
				s.Anchor = int32(max(0, strings.LastIndexByte(dir, '/')))
			}
		}
	}
	return nil
}

func (b *planner) makeParents(s *step) error {
	for dir := path.Dir(s.Path); dir != "."; dir = path.Dir(dir) {
		other := b.stepAt(dir)
		if other != nil && other.New != nil {
			b.conflict(dir+" is a directory on one side, and a file or link on the other", other.Old != nil, s.Path, dir)
			return nil
		}
		if b.dirSteps[dir] != nil {
			return nil
		}
		e, err := b.tree.lstat(dir)
		if err != nil || e.isDir() {
			return err
		}
		if e != nil && other == nil {
			b.conflict(dir+" is a file or link there, not a directory", true, s.Path)
			return nil
		}
		b.dirSteps[dir] = &step{Path: dir, Action: makeDir}
	}
	return nil
}

// displaceDir lets a file take the place of a directory whose files are all deleted.
func (b *planner) displaceDir(s *step) error {
	e, err := b.tree.lstat(s.Path)
	if err != nil || !e.isDir() {
		return err
	}
	staying := ""
	err = b.tree.walk(s.Path, func(name string, isDir bool) error {
		if below := b.stepAt(name); !isDir && (below == nil || below.New != nil) {
			staying = name
		}
		return nil
	})
	if staying != "" {
		b.conflict("it is a directory there, which holds "+staying, true, s.Path, staying)
	}
	b.dirSteps[s.Path] = &step{Path: s.Path, Action: removeDir}
	return err
}

// checkAccess finds what would make Apply fail, so that a dry run can tell.
func (b *planner) checkAccess() error {
	checked := map[string]bool{}
	for _, s := range b.steps {
		if s.Action == keep {
			continue
		}
		dirs := []string{s.anchor(), path.Dir(s.Path)}
		if s.Action == removeDir {
			dirs = append(dirs, s.Path) // moving a directory rewrites its ".."
		}
		for _, dir := range dirs {
			if s.Action != changeMode && !checked[dir] {
				checked[dir] = true
				b.needWritable(dir)
			}
		}
		if err := b.checkFile(s); err != nil {
			return errors.New(console.Line(err.Error()))
		}
	}
	if len(b.obstacles) > 0 {
		return fmt.Errorf("the changes cannot be written:%s\nnothing was changed; put that right, then apply again", console.Listing(slices.Sorted(maps.Keys(b.obstacles))))
	}
	return nil
}

func (b *planner) needWritable(name string) {
	if e, _ := b.tree.lstat(name); e == nil || b.dirSteps[name] != nil && b.dirSteps[name].Action == makeDir {
		return
	}
	if err := b.tree.at("access", name, func(dir int, base string) error { return unix.Faccessat(dir, base, unix.W_OK, 0) }); err != nil {
		b.obstacles[fmt.Sprintf("%s is not writable: %v", path.Join(b.options.Workspace, name), errors.Unwrap(err))] = true
	}
}

func (b *planner) checkFile(s *step) error {
	const longestName = 255
	if len(path.Base(s.Path)) > longestName {
		b.obstacles[s.Path+" has too long a name"] = true
	}
	if s.New != nil && isLink(s.New) && (s.New.Size == 0 || s.New.Size >= unix.PathMax) {
		b.obstacles[s.Path+" is a link whose target is empty or too long"] = true
	}
	if s.Old == nil {
		return nil
	}
	e, err := b.tree.lstat(s.Path)
	if err != nil || e == nil || isOurs(e) {
		return err
	}
	dir, err := b.tree.lstat(path.Dir(s.Path))
	switch {
	case err != nil || dir == nil:
	case s.inPlace() && s.Old.Mode.Perm() != s.New.Mode.Perm():
		b.obstacles[s.Path+" belongs to another user, so its mode cannot be changed"] = true
	case s.inPlace():
		b.needWritable(s.Path)
	case dir.Mode&unix.S_ISVTX != 0 && !isOurs(dir):
		b.obstacles[s.Path+" belongs to another user, in a sticky directory"] = true
	}
	return err
}
