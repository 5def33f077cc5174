package merge

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/paths"
)

// settle finishes a committed apply and rolls back any other. It can be interrupted and run again.
// It goes by what is on disk, so it is the same after an error and after a kill.
func (j *journal) settle() error {
	if j.phase != drafting {
		if err := j.settleWorkspace(); err != nil {
			return err
		}
	}
	if err := beforeWrite(); err != nil {
		return err
	}
	if err := os.Remove(j.file()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (j *journal) settleWorkspace() error {
	j.tree.forget()
	switch j.phase {
	case replacing:
		if err := j.rollBack(); err != nil {
			return err
		}
	case committed:
		for i, s := range j.steps {
			if err := j.trim(i); err != nil {
				return failedAt(s.Path, err)
			}
		}
	default:
	}
	if err := j.eachDir(j.stagingDir, func(dir string) error { return failedAt(dir, j.removeStaging(dir)) }); err != nil {
		return err
	}
	if j.phase == committed && !j.KeepDirs {
		j.removeEmptiedDirs()
	}
	return nil
}

// rollBack stops at an error, since undoing a step relies on the later ones being undone.
func (j *journal) rollBack() error {
	for i, s := range slices.Backward(j.steps) {
		if err := j.undo(i); err != nil {
			return failedAt(s.Path, err)
		}
	}
	if err := j.syncDirs(); err != nil {
		return err
	}
	return j.enter(staging)
}

// holds reports whether name has the content of v, or is missing as v is. With prefix, more may follow.
func (t *tree) holds(name string, v *changes.Version, prefix bool) (bool, error) {
	e, err := t.lstat(name)
	if err != nil || e == nil || v == nil {
		return e == nil && v == nil, err
	}
	var content io.ReadCloser
	switch {
	case isLink(v) && e.is(unix.S_IFLNK):
		content, err = t.content(name, v.Mode)
	case !isLink(v) && e.is(unix.S_IFREG) && (e.Size == v.Size || prefix):
		content, err = t.openAs(name, os.O_RDONLY)
	default:
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer content.Close()
	length := v.Size + 1
	if prefix {
		length = v.Size
	}
	found, err := changes.VersionOf(v.Mode, io.LimitReader(content, length))
	return changes.Same(found, v), err
}

// probe asks several questions about the disk, and keeps the first error. After one, every answer is no.
type probe struct {
	tree *tree
	err  error
}

func (p *probe) lstat(name string) (e *entry) {
	if p.err == nil {
		e, p.err = p.tree.lstat(name)
	}
	return e
}

func (p *probe) ask(question func() (bool, error)) (yes bool) {
	if p.err == nil {
		yes, p.err = question()
	}
	return yes && p.err == nil
}

func (p *probe) holds(name string, v *changes.Version) bool {
	return p.ask(func() (bool, error) { return p.tree.holds(name, v, false) })
}

// isTorn reports whether the step's file is a mixture of its two staged copies, both as the journal describes them.
func (p *probe) isTorn(s *step, oldFile, newFile string) bool {
	return p.holds(oldFile, s.Old) && p.holds(newFile, s.New) && p.ask(func() (bool, error) { return p.tree.isPartlyWritten(s, oldFile, newFile) })
}

func (j *journal) undo(i int) error {
	s, p := j.steps[i], &probe{tree: j.tree}
	oldFile, newFile := j.staged(i)
	current, backup, pending, stagingDir := p.lstat(s.Path), p.lstat(oldFile), p.lstat(newFile), p.lstat(j.stagingDir(s))
	switch {
	case p.err != nil:
		return p.err
	case s.inPlace():
		return j.undoInPlace(i, current)
	case s.Action == makeDir:
		if !stagingDir.isDir() {
			return nil
		}
		_, err := j.tree.removeIfEmpty(s.Path)
		return err
	case s.Action == removeDir:
		if current != nil || !backup.isDir() {
			return nil
		}
		defer j.tree.forget()
		return j.tree.rename(oldFile, s.Path)
	case backup == nil && pending != nil, backup != nil && current != nil && backup.inode() == current.inode():
		return nil // the step was not taken
	}
	// Without the staging directory, the user has tidied up or this is another checkout.
	untouched := stagingDir.isDir() && (current == nil && pending != nil || p.holds(s.Path, s.New) && (current == nil || hasMode(current.mode(), s.New)))
	switch {
	case untouched && s.Old == nil:
		return j.tree.remove(s.Path)
	case untouched && p.holds(oldFile, s.Old) && p.lstat(path.Dir(s.Path)).isDir() && p.err == nil:
		if err := j.tree.setMode(oldFile, s.Old.Mode); err != nil {
			return err
		}
		return j.tree.rename(oldFile, s.Path)
	case s.Old == nil && current.isDir(), p.holds(s.Path, s.Old), p.err != nil:
		return p.err
	}
	return j.leave(i)
}

func (j *journal) undoInPlace(i int, current *entry) error {
	s, p := j.steps[i], &probe{tree: j.tree}
	oldFile, newFile := j.staged(i)
	if !current.is(unix.S_IFREG) {
		return j.leave(i)
	}
	mode := current.mode()
	if hasMode(mode, s.Old) || hasMode(mode, s.New) {
		mode = s.Old.Mode
	}
	switch {
	case p.holds(s.Path, s.Old):
		return j.tree.setMode(s.Path, mode)
	case s.Action == overwrite && p.isTorn(s, oldFile, newFile):
		return j.tree.writeInPlace(s.Path, oldFile, s.Old.Size, mode)
	case p.err != nil:
		return p.err
	}
	return j.leave(i)
}

// leave reports a file that someone else has changed, and saves its earlier content, which may exist nowhere else.
func (j *journal) leave(i int) error {
	s := j.steps[i]
	j.left = append(j.left, s.Path)
	oldFile, _ := j.staged(i)
	if backup, err := j.tree.lstat(oldFile); backup == nil || err != nil {
		return err
	}
	const longestBase = 200
	base := path.Base(s.Path)
	saved := path.Join(s.anchor(), base[:min(len(base), longestBase)]+".before-apply-"+j.ID+"-"+path.Base(oldFile))
	j.saved = append(j.saved, saved)
	return j.tree.rename(oldFile, saved)
}

// trim cuts off the old end of a file that was written in place and shrinks.
func (j *journal) trim(i int) error {
	s, p := j.steps[i], &probe{tree: j.tree}
	if s.Action != overwrite || s.New.Size >= s.Old.Size {
		return nil
	}
	oldFile, newFile := j.staged(i)
	mode := s.New.Mode
	if e := p.lstat(s.Path); e != nil && !hasMode(e.mode(), s.New) {
		mode = e.mode()
	}
	switch {
	case p.holds(s.Path, s.New):
		return j.tree.setMode(s.Path, mode)
	case p.ask(func() (bool, error) { return j.tree.holds(s.Path, s.New, true) }) && p.isTorn(s, oldFile, newFile):
		return j.tree.writeInPlace(s.Path, newFile, s.New.Size, mode)
	case p.err == nil:
		j.left = append(j.left, s.Path)
	}
	return p.err
}

// removeStaging spares a file inside a directory that was moved aside, since only the user can have put it there.
func (j *journal) removeStaging(dir string) error {
	err := j.tree.walk(dir, func(name string, isDir bool) (err error) {
		if isDir {
			_, err = j.tree.removeIfEmpty(name)
		} else if path.Dir(name) == dir {
			err = j.tree.remove(name)
		}
		return err
	})
	if err != nil && !isAbsent(err) {
		return err
	}
	gone, err := j.tree.removeIfEmpty(dir)
	if !gone && err == nil {
		j.left = append(j.left, dir)
	}
	return err
}

// removeEmptiedDirs does as git does: it spares the current directory, and those that cannot be removed.
func (j *journal) removeEmptiedDirs() {
	current, _ := os.Getwd()
	current = paths.Real(current)
	last := ""
	for _, s := range j.steps {
		if s.Action != removeFile || s.anchor() == last {
			continue
		}
		last = s.anchor()
		for dir := last; dir != "." && path.Join(j.Workspace, dir) != current; dir = path.Dir(dir) {
			if gone, _ := j.tree.removeIfEmpty(dir); !gone {
				break
			}
		}
	}
}
