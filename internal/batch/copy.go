package batch

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
)

// workCopy is a task's own copy of the workspace. Git runs on it only in a sandbox,
// with a repository, baseline, that the agent never sees.
type workCopy struct {
	dir, baseline string
	ready         prepare.Ready
}

// exactBytes switches off every conversion that a project's .gitattributes could ask for.
const exactBytes = "* -text -eol -filter -ident -working-tree-encoding !diff\n"

const (
	gitSetup = `cd /work
export GIT_DIR=/baseline/git GIT_WORK_TREE=/work GIT_CONFIG_NOSYSTEM=1
`
	// The threshold makes git write one pack instead of a file for each object.
	recordBaseline = gitSetup + `git init -q --template=
mkdir "$GIT_DIR/info"
cp /baseline/attributes "$GIT_DIR/info/attributes"
git -c core.bigFileThreshold=1 -c core.compression=0 add -A
git update-index --add -z --stdin </baseline/tracked
git write-tree >/baseline/tree
`
	writePatch = gitSetup + `git add -A
git diff --cached --binary --no-renames "$(cat /baseline/tree)" >/baseline/patch
git diff --cached --name-only --no-renames "$(cat /baseline/tree)" | wc -l
`
)

func gitHelper(ready prepare.Ready, script string) plan.HelperRun {
	onHost := ready.Runtime.Engine.Image(ready.Approved.Config().Settings).Ref == backend.HostImage
	return plan.HelperRun{HostImage: onHost, Offline: true, Script: script}
}

func (w workCopy) git(ctx context.Context, script string) (string, error) {
	helper := gitHelper(w.ready, script)
	helper.Mounts = []backend.Mount{{Source: w.dir, Target: "/work", ReadOnly: true}, {Source: w.baseline, Target: "/baseline"}}
	return w.ready.Runtime.RunHelper(ctx, w.ready.Spec.Assets.Image, helper)
}

// create copies what the plan shows as writable, and records it as the baseline.
func (w workCopy) create(ctx context.Context, p *plan.Plan) error {
	mountedOver := map[string]bool{}
	for _, stub := range p.MountPoints {
		if paths.Within(stub.Root, w.dir) {
			mountedOver[filepath.Join(paths.Rel(stub.Root, w.dir), stub.Name)] = true
		}
	}
	if err := errors.Join(os.Mkdir(w.dir, 0o755), os.Mkdir(w.baseline, 0o700)); err != nil {
		return err
	}
	copied := map[string]bool{}
	if p.Writable {
		err := copyTree(ctx, p.Workspace, w.dir, func(name string) bool {
			copied[name] = !mountedOver[name] && filepath.Base(name) != ".git"
			return copied[name]
		})
		if err != nil {
			return err
		}
	}
	// A file can be tracked although .gitignore matches it.
	var tracked strings.Builder
	if p.GitDir != "" {
		names, err := p.Git.Tracked(p.GitDir)
		if err != nil {
			return err
		}
		for _, name := range names {
			path := filepath.Join(p.GitTop, name)
			if name = paths.Rel(path, p.Workspace); paths.Within(path, p.Workspace) && copied[name] && !paths.IsDir(filepath.Join(w.dir, name)) {
				tracked.WriteString(name + "\x00")
			}
		}
	}
	err := errors.Join(os.WriteFile(filepath.Join(w.baseline, "tracked"), []byte(tracked.String()), 0o600),
		os.WriteFile(filepath.Join(w.baseline, "attributes"), []byte(exactBytes), 0o600))
	if err == nil {
		_, err = w.git(ctx, recordBaseline)
	}
	return err
}

// writePatch stores the changes since the baseline, and counts the files.
func (w workCopy) writePatch(ctx context.Context, path string) (files int, err error) {
	// Git would record a repository that the agent made as a submodule, without its files.
	_ = filepath.WalkDir(w.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() != ".git" {
			return nil //nolint:nilerr // git reports what cannot be read
		}
		if _ = paths.RemoveTree(path); entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	output, err := w.git(ctx, writePatch)
	if err != nil {
		return 0, err
	}
	files, _ = strconv.Atoi(strings.TrimSpace(output[strings.LastIndex(output, "\n")+1:]))
	patch, err := os.OpenInRoot(w.baseline, "patch")
	if err != nil {
		return 0, err
	}
	defer patch.Close()
	stored, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return 0, err
	}
	defer func() { _ = stored.Cleanup() }()
	if _, err := io.Copy(stored, patch); err != nil {
		return 0, err
	}
	return files, stored.CloseAtomicallyReplace()
}
