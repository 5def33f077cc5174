package work

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/scan"
)

// An apply writes what an agent chose, so it gets the checks of a run, in the directories that it touches.

const checksFormat = "agent-container apply checks 1"

// pendingChecks is what another process needs if the apply is killed.
type pendingChecks struct {
	Owner host.Process
	Scan  scan.Saved
	Audit []byte
}

func pendingDir(store runs.Store) string { return filepath.Join(store.Dir, "checking") }

// beginChecks comes before the files are written, and finish after, whatever the outcome.
func (a Applier) beginChecks(ctx context.Context, workspace string, touched []string) (finish func(), err error) {
	root := scan.Root{Path: workspace, Only: changes.PathSet{".": true}}
	for _, file := range touched {
		for dir, _ := changes.Split(file); !root.Only[dir]; dir, _ = changes.Split(dir) {
			root.Only[dir] = true
		}
	}
	walk, err := scan.Begin(ctx, []scan.Root{root})
	if err != nil {
		return nil, err
	}
	// Auto-run files are left out, since the user has been asked about them.
	checks, err := audit.Begin(audit.Rules{Unchecked: []string{filepath.Dir(a.Store.Dir)}}, walk, a.Programs)
	if err != nil {
		walk.Close()
		return nil, err
	}
	pending := savePending(a.Store, walk, checks)
	return func() {
		finishChecks(context.WithoutCancel(ctx), walk, checks, pending, a.Console)
	}, nil
}

// savePending returns the directory that it made. With no room for it, there is none for the journal either, which stops the apply.
func savePending(store runs.Store, walk *scan.Scan, checks *audit.Audit) (dir string) {
	_ = os.MkdirAll(pendingDir(store), 0o700)
	dir, err := os.MkdirTemp(pendingDir(store), "")
	if err != nil {
		return ""
	}
	var saved, encoded bytes.Buffer
	pending := pendingChecks{Owner: host.Self()}
	pending.Scan, _ = walk.Save(filepath.Join(dir, "scan"))
	err = checks.Save(&saved)
	pending.Audit = saved.Bytes()
	if cmp.Or(err, changes.WriteChecked(&encoded, checksFormat, func(e *gob.Encoder) error { return e.Encode(pending) })) == nil {
		_ = os.WriteFile(filepath.Join(dir, "checks"), encoded.Bytes(), 0o600)
	}
	return dir
}

func finishChecks(ctx context.Context, walk *scan.Scan, checks *audit.Audit, pending string, con console.Console) {
	defer walk.Close()
	defer checks.Close()
	if walk.Finish(ctx); ctx.Err() != nil {
		return
	}
	for _, message := range checks.End().Messages() {
		con.Say("%s", message)
	}
	if pending != "" {
		_ = os.RemoveAll(pending)
	}
}

// recoverChecks makes the checks of each apply whose process was killed.
func recoverChecks(ctx context.Context, store runs.Store, programs host.Programs, con console.Console) {
	entries, _ := os.ReadDir(pendingDir(store))
	for _, entry := range entries {
		dir := filepath.Join(pendingDir(store), entry.Name())
		var pending pendingChecks
		err := changes.ReadChecked(filepath.Join(dir, "checks"), checksFormat, func(d *gob.Decoder) error { return d.Decode(&pending) })
		if err != nil || pending.Owner.Liveness() == host.Alive { // nothing is applied before the file is whole
			continue
		}
		walk := scan.Load(pending.Scan)
		checks, err := audit.Load(bytes.NewReader(pending.Audit), walk, programs.Without([]string{pending.Scan.Roots[0].Path}))
		if err != nil {
			walk.Close()
			con.Say("the checks of an apply that was killed could not be made: %v", errors.Join(err, os.RemoveAll(dir)))
			continue
		}
		finishChecks(ctx, walk, checks, dir, con)
	}
}

// gitMetadata picks from a branch's files those that make a directory a repository. No check follows a switch to the branch.
func gitMetadata(workspace string, touched []string) []string {
	all := slices.Clone(touched)
	listed := changes.PathSet{}
	for _, file := range touched {
		for dir := file; dir != "."; {
			if dir, _ = changes.Split(dir); listed[dir] {
				break
			}
			listed[dir] = true
			for _, marker := range []string{"HEAD", "commondir", "objects", "refs"} {
				if _, err := os.Lstat(filepath.Join(workspace, dir, marker)); err == nil {
					all = append(all, changes.Join(dir, marker))
				}
			}
		}
	}
	gitDirs := changes.PathSet{}
	for _, dir := range scan.GitDirs(all) {
		gitDirs[dir] = true
	}
	return slices.DeleteFunc(slices.Clone(touched), func(file string) bool { return !gitDirs.Covers(file) })
}
