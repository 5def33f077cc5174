// Package work is what happens before and after a run on a copy: pinning the workspace, and showing and applying the run's changes.
package work

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/hostgit"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/privategit"
	"github.com/agent-container/agent-container/internal/textfile"
	"github.com/agent-container/agent-container/internal/workcopy"
)

// originName is the file of an Origin, in a base and in the record of each run on it.
const originName = "origin.json"

// Origin is where a copy came from, and so where its changes go.
type Origin struct {
	Workspace jsonfile.Path `json:"workspace"`
	// GitDir and GitTop are empty without a repository, and Commit also if it has none yet.
	GitDir jsonfile.Path `json:"git_dir,omitempty"`
	GitTop jsonfile.Path `json:"git_top,omitempty"`
	Commit string        `json:"commit,omitempty"`
	// AutoRun lists the paths in the workspace that the host runs unasked.
	AutoRun []string `json:"auto_run"`
	// Excluded lists those that were read-only or hidden.
	Excluded []string `json:"excluded,omitempty"`
}

// ReadOrigin reads the origin of a base or a run.
func ReadOrigin(dir string) (origin Origin, err error) {
	err = jsonfile.Read(filepath.Join(dir, originName), &origin)
	return origin, err
}

// Write stores the origin in a base or a run.
func (o Origin) Write(dir string) error { return jsonfile.Write(filepath.Join(dir, originName), o) }

// IsPinned reports whether dir holds a whole base.
func IsPinned(dir string) bool { return paths.Exists(filepath.Join(dir, originName)) }

// Pin stores the workspace as it is now in dir. p is a plan for plan.UnmadeCopy.
func Pin(ctx context.Context, dir string, p *plan.Plan, con console.Console) error {
	if err := pin(ctx, dir, p, con); err != nil {
		_ = paths.RemoveTree(dir)
		return cache.ExplainFull(err, dir, "--data-dir")
	}
	return nil
}

// OriginOf describes the workspace of a plan for plan.UnmadeCopy as it is now.
func OriginOf(p *plan.Plan) (origin Origin, err error) {
	origin = Origin{Workspace: jsonfile.Path(p.Workspace), GitDir: jsonfile.Path(p.GitDir), GitTop: jsonfile.Path(p.GitTop), AutoRun: p.CopySource.AutoRun}
	origin.Excluded = p.CopySource.Excluded
	if p.GitDir != "" {
		origin.Commit, err = p.Git.Head(p.GitDir)
	}
	return origin, err
}

func pin(ctx context.Context, dir string, p *plan.Plan, con console.Console) error {
	origin, err := OriginOf(p)
	if err = cmp.Or(err, paths.RemoveTree(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	if p.GitDir != "" {
		if err := pinGit(dir, p.Git, p.GitDir); err != nil {
			return fmt.Errorf("cannot store the repository's state: %w", err)
		}
	}
	base, err := workcopy.Snapshot(ctx, filepath.Join(dir, filesName), workcopy.Project{
		Root: p.Workspace, Exclude: p.CopySource.Excluded, Git: p.Git, GitDir: p.GitDir, GitTop: p.GitTop,
	})
	if err != nil {
		return err
	}
	for _, note := range base.Notes {
		con.Say("%s", note)
	}
	return origin.Write(dir)
}

// filesName holds the files of a base. Beside it are its origin, and git's index and HEAD.
const filesName = "files"

// pinGit asks git for the branch, since with reftable the file HEAD names none.
func pinGit(dir string, git hostgit.Git, gitDir string) error {
	if branch := git.Branch(gitDir); branch != "" {
		if err := os.WriteFile(filepath.Join(dir, "HEAD"), []byte("ref: "+branch+"\n"), 0o600); err != nil {
			return err
		}
	}
	index, err := textfile.OpenIn(gitDir, "index")
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer index.Close()
	info, err := index.Stat()
	if err != nil {
		return err
	}
	pinned, err := os.OpenFile(filepath.Join(dir, "index"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(pinned, index)
	// Git reads again each file that is as recent as the index, since it may have changed within that tick.
	return errors.Join(err, pinned.Close(), os.Chtimes(pinned.Name(), time.Time{}, info.ModTime()))
}

// OpenBase opens the files that Pin stored in dir.
func OpenBase(dir string) (*workcopy.Base, error) {
	return workcopy.OpenBase(filepath.Join(dir, filesName))
}

// Pinned describes the repository of a base, or is nil. dir is a copy of it, in which the changed paths differ from it.
func (o Origin) Pinned(base, dir string, changed map[string]bool) *privategit.Pinned {
	if o.GitDir == "" {
		return nil
	}
	head, _ := os.ReadFile(filepath.Join(base, "HEAD"))
	pinned := &privategit.Pinned{
		GitDir: string(o.GitDir), Head: strings.TrimSpace(string(head)), Commit: o.Commit, Workspace: string(o.Workspace), Dir: dir, Changed: changed,
	}
	if index := filepath.Join(base, "index"); paths.Exists(index) {
		pinned.Index = index
	}
	return pinned
}
