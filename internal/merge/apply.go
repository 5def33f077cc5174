package merge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
)

var (
	// ErrChanged means that the workspace is no longer as Prepare saw it.
	ErrChanged = errors.New("it changed while the apply was being prepared")
	// ErrUnfinished means that the apply counts as done, and Recover will do what is left.
	ErrUnfinished = errors.New("the changes are applied, but tidying up failed")
)

// Apply writes the plan, all or nothing. Cancelling ctx has no effect once the first file is replaced.
func (p *Plan) Apply(ctx context.Context) error {
	j := newJournal(p)
	if len(j.steps) == 0 {
		return nil
	}
	unlock, err := claim(ctx, j.dir, p.options.Waiting)
	if err != nil {
		return err
	}
	defer unlock()
	cause := p.transact(ctx, j)
	settleErr := j.settle()
	const retry = "the next agent-container command tries again"
	switch {
	case j.phase == committed && settleErr != nil:
		return fmt.Errorf("%w: %w; %s", ErrUnfinished, settleErr, retry)
	case j.phase == committed:
		return nil
	case settleErr != nil:
		return fmt.Errorf("%w\nrolling back failed too: %w; %s", cause, settleErr, retry)
	case len(j.left) > 0:
		return fmt.Errorf("%w\n%s", cause, j.outcome())
	}
	return fmt.Errorf("%w\nnothing was changed; apply again once the cause is gone", cause)
}

func (p *Plan) transact(ctx context.Context, j *journal) error {
	p.tree.forget()
	if err := j.write(); err != nil {
		return fmt.Errorf("writing the journal: %w", err)
	}
	if p.options.OnJournal != nil {
		p.options.OnJournal()
	}
	if err := p.stageAll(ctx, j); err != nil {
		return err
	}
	if err := p.verify(ctx); err != nil {
		return err
	}
	if err := j.enter(replacing); err != nil {
		return err
	}
	for i, s := range j.steps {
		if err := j.take(i); err != nil {
			return failedAt(s.Path, err)
		}
	}
	if err := j.syncDirs(); err != nil {
		return err
	}
	return j.enter(committed)
}

// fileError shows the names that an agent chose as plain text.
type fileError struct {
	name string
	err  error
}

func (e *fileError) Error() string { return console.Line(e.name + ": " + e.err.Error()) }

func (e *fileError) Unwrap() error { return e.err }

func failedAt(name string, err error) error {
	if err == nil {
		return nil
	}
	return &fileError{name, err}
}

// stageAll writes every new content to the workspace's disk.
func (p *Plan) stageAll(ctx context.Context, j *journal) error {
	err := j.eachDir(j.stagingDir, func(dir string) error {
		err := j.tree.mkdir(dir, 0o700)
		if isAbsent(err) {
			err = ErrChanged
		}
		return failedAt(path.Dir(dir), err)
	})
	if err != nil {
		return err
	}
	// A filesystem serves many syncs at once almost as fast as one.
	syncs, ctx := errgroup.WithContext(ctx)
	syncs.SetLimit(64)
	for i, s := range j.steps {
		files, err := p.stage(ctx, j, i)
		for _, file := range files {
			syncs.Go(func() error { return failedAt(s.Path, errors.Join(file.Sync(), file.Close())) })
		}
		if err != nil {
			if syncErr := syncs.Wait(); syncErr != nil {
				return syncErr
			}
			return failedAt(s.Path, err)
		}
	}
	return errors.Join(syncs.Wait(), j.syncDirs())
}

// stage returns the files that it has opened, also with an error.
func (p *Plan) stage(ctx context.Context, j *journal, i int) (files []*os.File, err error) {
	s := j.steps[i]
	if !slices.Contains([]action{create, replace, overwrite}, s.Action) {
		return nil, nil
	}
	oldFile, newFile := j.staged(i)
	if isLink(s.New) {
		return nil, p.stageLink(s, newFile)
	}
	write := func(name string, v *changes.Version) error {
		content, err := p.open(s, v)
		if err != nil {
			return err
		}
		defer content.Close()
		if err := beforeWrite(); err != nil {
			return err
		}
		file, err := p.tree.open(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
		if err != nil {
			return err
		}
		files = append(files, file)
		_, err = changes.CopySparse(file, changes.UntilDone(ctx, content))
		return err
	}
	switch err = write(newFile, s.New); {
	case err != nil:
	case s.Action == overwrite:
		err = write(oldFile, s.Old)
	default:
		err = p.setAttributes(s, files[0])
	}
	return files, err
}

func (p *Plan) stageLink(s *step, name string) error {
	content, err := p.open(s, s.New)
	if err != nil {
		return err
	}
	defer content.Close()
	target, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	return p.tree.write("symlink", name, func(dir int, base string) error { return unix.Symlinkat(string(target), dir, base) })
}

// setAttributes gives a staged file its mode, and the owner, group and extended attributes of the file that it replaces.
func (p *Plan) setAttributes(s *step, file *os.File) error {
	var from, to entry
	if s.Old != nil && !isLink(s.Old) {
		old, err := p.tree.open(s.Path, os.O_RDONLY)
		if isAbsent(err) {
			return ErrChanged
		}
		if err != nil {
			return err
		}
		defer old.Close()
		if err := errors.Join(unix.Fstat(int(old.Fd()), &from.Stat_t), unix.Fstat(int(file.Fd()), &to.Stat_t)); err != nil {
			return err
		}
		if from.Uid != to.Uid || from.Gid != to.Gid {
			// A file that is detached from a shared store may have an owner that we cannot give.
			if err := file.Chown(int(from.Uid), int(from.Gid)); err != nil && !s.linked {
				return err
			}
		}
		if err := changes.CopyAttributes(file, old); err != nil {
			return err
		}
	}
	if err := unix.Fstat(int(file.Fd()), &to.Stat_t); err != nil || to.mode() == s.New.Mode {
		return err // on NFS 4, even a chmod that changes nothing may rewrite the ACL
	}
	return unix.Fchmod(int(file.Fd()), uint32(s.New.Mode))
}

// verify checks that every file that the plan depends on is as Prepare saw it.
func (p *Plan) verify(ctx context.Context) error {
	p.tree.forget()
	for _, s := range p.steps {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if s.Action == makeDir || s.Action == removeDir {
			continue
		}
		e, current, err := p.tree.read(s.Path)
		if err == nil && (!changes.Same(current, s.Old) || e.stamp() != s.stamp || current != nil && s.linked != (e.Nlink > 1)) {
			err = ErrChanged
		}
		if err != nil {
			return failedAt(s.Path, err)
		}
	}
	return nil
}

// take takes one step, and keeps what is needed to undo it.
func (j *journal) take(i int) error {
	s, t := j.steps[i], j.tree
	oldFile, newFile := j.staged(i)
	e, err := t.lstat(s.Path)
	switch {
	case err != nil:
		return err
	case e != nil && (s.Action == create || s.Action == makeDir):
		return fmt.Errorf("%w, or this disk takes another of the new names for the same", ErrChanged)
	case e.stamp() != s.stamp:
		return ErrChanged
	}
	switch s.Action {
	case removeFile:
		return t.rename(s.Path, oldFile)
	case removeDir:
		return j.moveDirAside(s.Path, oldFile)
	case makeDir:
		if j.dirMode != nil {
			return t.mkdir(s.Path, uint32(j.dirMode(s.Path).Perm()|0o700))
		}
		return t.mkdir(s.Path, 0o777)
	case replace:
		// With a link the name is never missing, but not every filesystem has them.
		if t.link(s.Path, oldFile) != nil {
			if err := t.rename(s.Path, oldFile); err != nil {
				return err
			}
		}
		return t.rename(newFile, s.Path)
	case overwrite:
		// A file that shrinks is cut only after the commit, so that rolling back needs no space.
		return t.writeInPlace(s.Path, newFile, max(s.Old.Size, s.New.Size), s.New.Mode)
	case changeMode:
		return t.chmod(s.Path, s.New.Mode)
	default:
		return t.rename(newFile, s.Path)
	}
}

func (j *journal) moveDirAside(dir, aside string) error {
	defer j.tree.forget()
	err := j.tree.walk(dir, func(_ string, isDir bool) error {
		if !isDir {
			return ErrChanged
		}
		return nil
	})
	if err != nil {
		return err
	}
	return j.tree.rename(dir, aside)
}
