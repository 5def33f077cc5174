package undo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
)

// A change set has no directories, so those that are empty, and every directory's mode, are seen to here.

const ownerAccess = 0o700

// modeOfNew keeps a private directory from being open for a moment. The umask applies.
func (r *reversal) modeOfNew(dir string) fs.FileMode {
	if mode, known := r.dirModes[dir]; known {
		return mode
	}
	return fs.ModePerm
}

// unlockDirs makes writable the directories in which something is to change, as the run must have done too.
func (r *reversal) unlockDirs() {
	seen := changes.PathSet{}
	for _, step := range r.steps {
		dir := step.Path
		if !step.Before.isDir() {
			dir, _ = changes.Split(dir)
		}
		for ; !seen[dir]; dir, _ = changes.Split(dir) {
			seen[dir] = true
			info, err := r.cursor.Stat(dir)
			if err == nil && info.Mode.IsDir() && info.Mode&ownerAccess != ownerAccess && (r.undoing.DryRun || r.cursor.Chmod(dir, info.Mode|ownerAccess) == nil) {
				r.unlocked = append(r.unlocked, change{Path: dir, Before: &state{Stamp: info.Stamp}})
			}
		}
	}
}

// unlockFile makes readable a file whose mode the run took away. It reports false in a dry run, which leaves it locked.
func (r *reversal) unlockFile(path string, now *state) bool {
	r.unlocked = append(r.unlocked, change{Path: path, Before: &state{Stamp: now.Stamp}})
	if r.undoing.DryRun {
		return false
	}
	if r.cursor.Chmod(path, now.Mode|0o400) == nil {
		info, _ := r.cursor.Stat(path) // reading fails next
		now.Stamp = info.Stamp
	}
	return true
}

// relock undoes the unlocking, unless applyDirs has set the modes.
func (r *reversal) relock() {
	for _, dir := range r.unlocked {
		if !r.undoing.DryRun {
			_ = r.cursor.Chmod(dir.Path, dir.Before.Mode) // it just worked
		}
	}
}

// planDirs drops the steps that would remove a directory in which something stays, or make one below a file that stays.
func (r *reversal) planDirs(ctx context.Context) {
	removed, made := changes.PathSet{}, changes.PathSet{}
	for _, step := range slices.Backward(r.steps) {
		if step.After == nil && step.Before.isDir() {
			entries, err := r.cursor.List(ctx, step.Path, 0, func(path string) bool { return removed[path] })
			removed[step.Path] = err == nil && len(entries) == 0
		} else {
			removed[step.Path] = step.After == nil
		}
	}
	r.steps = slices.DeleteFunc(r.steps, func(step change) bool {
		if !step.After.isDir() {
			return step.After == nil && !removed[step.Path]
		}
		parent, _ := changes.Split(step.Path)
		if _, err := r.cursor.Dir(parent); errors.Is(err, unix.ENOTDIR) && !made.Covers(parent) {
			return true
		}
		made[step.Path], r.dirModes[step.Path] = !step.Before.isDir(), step.After.Mode
		return false
	})
}

// applyDirs follows the files' steps.
func (r *reversal) applyDirs() (failed error) {
	r.cursor.Close() // its directory may have been replaced
	note := func(dir string, err error) {
		if err != nil && !changes.Gone(err) {
			failed = errors.Join(failed, fmt.Errorf("%s: %w", console.Line(r.Root.nameFrom(r.undoing.Cwd, dir+"/")), err))
		}
	}
	for _, step := range r.steps {
		if step.After.isDir() {
			note(step.Path, r.makeDir(step.Path))
		}
	}
	for _, step := range slices.Backward(r.steps) {
		if step.After == nil && step.Before.isDir() {
			parent, name, err := r.cursor.Parent(step.Path)
			if err == nil {
				err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
			}
			note(step.Path, err)
		}
	}
	for _, dir := range r.unlocked {
		if _, changed := r.dirModes[dir.Path]; !changed && dir.Before.isDir() {
			r.dirModes[dir.Path] = dir.Before.Mode
		}
	}
	r.unlocked = nil
	for _, dir := range slices.Backward(slices.Sorted(maps.Keys(r.dirModes))) {
		if info, err := r.cursor.Stat(dir); err == nil && info.Mode.IsDir() && info.Mode != r.dirModes[dir] {
			note(dir, r.cursor.Chmod(dir, r.dirModes[dir]))
		}
	}
	return failed
}

func (r *reversal) makeDir(dir string) error {
	parent, name, err := r.cursor.Parent(dir)
	if above, _ := changes.Split(dir); errors.Is(err, fs.ErrNotExist) && above != "." {
		if err = r.makeDir(above); err == nil {
			parent, name, err = r.cursor.Parent(dir)
		}
	}
	if err == nil {
		err = unix.Mkdirat(parent, name, uint32(r.modeOfNew(dir).Perm()|ownerAccess))
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}
