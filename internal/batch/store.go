package batch

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/spec"
)

// format is the version of a batch's files. A batch of format 1 has no base, and its tasks' work is only in their patches.
const format = 2

// Batch is a directory under data_dir, where no agent can write:
//
//	batch.json        the tasks, and the settings and versions that they are pinned to
//	base/             the workspace as it was at submission
//	attempt.json      the latest run, resume or retry; attempt-N/ is what its tasks share
//	results/0001.*    each task's result, log and patch
//
// Each time that a task runs is a stored run, which holds its changes.
type Batch struct {
	Format    int                    `json:"format"`
	ID        string                 `json:"id"`
	Workspace string                 `json:"workspace"`
	Settings  approval.Stored        `json:"settings"`
	Assets    map[string]spec.Assets `json:"assets"` // by agent
	// Program and AutoRun are from format 1: the launcher that Slurm runs, and the paths in the workspace that the host runs unasked.
	Program string   `json:"program,omitempty"`
	AutoRun []string `json:"auto_run,omitempty"`
	Tasks   []Task   `json:"tasks"`

	dir    string
	caller Caller
}

// Caller is the process that acts on a batch.
type Caller struct {
	Host     host.Facts
	Programs host.Programs
}

// Root is where batches are kept.
func Root(dataDir string) string { return filepath.Join(dataDir, "batches") }

// Open reads the batch in dir.
func Open(dir string, caller Caller) (*Batch, error) {
	b := &Batch{dir: dir}
	if err := jsonfile.Read(filepath.Join(dir, "batch.json"), b); err != nil {
		return nil, err
	}
	if b.Format < 1 || b.Format > format || b.Settings.Config == nil {
		return nil, fmt.Errorf("%s was written by a later agent-container; upgrade to open it", dir)
	}
	b.caller = Caller{Host: caller.Host, Programs: caller.Programs.Without([]string{b.Workspace})}
	return b, nil
}

// Dirs lists the batches, newest first.
func Dirs(dataDir string) (dirs []string) {
	entries, _ := os.ReadDir(Root(dataDir))
	for _, entry := range slices.Backward(entries) {
		if config.IsName(entry.Name()) {
			dirs = append(dirs, filepath.Join(Root(dataDir), entry.Name()))
		}
	}
	return dirs
}

// Find opens the batch that the first word names, or else the latest one of the current directory. It returns the other words.
func Find(cfg *config.Config, caller Caller, words []string) (*Batch, []string, error) {
	if len(words) > 0 && config.IsName(words[0]) && paths.IsDir(filepath.Join(Root(cfg.DataDir), words[0])) {
		b, err := Open(filepath.Join(Root(cfg.DataDir), words[0]), caller)
		return b, words[1:], err
	}
	var others []string
	for _, dir := range Dirs(cfg.DataDir) {
		b, err := Open(dir, caller)
		if err == nil && b.IsOf(paths.Real(cfg.Dirs.Cwd)) {
			return b, words, nil
		}
		others = append(others, filepath.Base(dir))
	}
	if others == nil {
		return nil, nil, fmt.Errorf("there is no batch in %s; start one with `agent-container batch run TASKS.toml`", Root(cfg.DataDir))
	}
	return nil, nil, fmt.Errorf("no batch was run from this directory; name one of:%s", console.Listing(others))
}

// IsOf reports whether a real directory is in the batch's workspace, or is where it was submitted.
func (b *Batch) IsOf(dir string) bool {
	return paths.Within(dir, b.Workspace) || dir == paths.Real(b.Settings.Config.Dirs.Cwd)
}

// Select returns the indexes of the named tasks, or of all.
func (b *Batch) Select(names []string) (indexes []int, err error) {
	matched := map[string]bool{}
	for _, name := range names {
		matched[name] = false
	}
	for i, task := range b.Tasks {
		_, byName := matched[task.Name]
		_, byGroup := matched[task.Group]
		if len(names) == 0 || byName || byGroup {
			indexes = append(indexes, i)
		}
		for _, name := range []string{task.Name, task.Group} {
			if _, wanted := matched[name]; wanted {
				matched[name] = true
			}
		}
	}
	for _, name := range names {
		if !matched[name] {
			err = errors.Join(err, fmt.Errorf("%q is neither a batch nor a task of %s; `agent-container batch status` lists the tasks", name, b.ID))
		}
	}
	return indexes, err
}

// File is a task's json, log or patch.
func (b *Batch) File(index int, kind string) string {
	return filepath.Join(b.dir, "results", fmt.Sprintf("%04d.%s", index+1, kind))
}

func (b *Batch) baseDir() string { return filepath.Join(b.dir, "base") }

// runDir is found from the batch's own place, since a data directory can be moved.
func (b *Batch) runDir(id string) string {
	return filepath.Join(runs.In(filepath.Dir(filepath.Dir(b.dir))).Dir, id)
}

// Needs lists what in the cache the batch needs in order to run on or be resumed.
func (b *Batch) Needs() []string {
	a, _ := b.attempt()
	needed := []string{cmp.Or(a.Program, b.Program)}
	for _, assets := range b.Assets {
		needed = append(needed, assets.Image, assets.Agent)
	}
	return needed
}

// Remove deletes the batch, and its tasks' runs.
func (b *Batch) Remove() (err error) {
	for i := range b.Tasks {
		for _, id := range b.result(i).Runs {
			err = errors.Join(err, (&runs.Run{Dir: b.runDir(id)}).Remove())
		}
	}
	return errors.Join(err, paths.RemoveTree(b.dir))
}
