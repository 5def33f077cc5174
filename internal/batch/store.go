package batch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/slurm"
	"github.com/agent-container/agent-container/internal/spec"
)

// format is the version of a batch's files.
const format = 1

// Batch is a directory under data_dir, where no agent can write:
//
//	batch.json        the tasks, and the settings and versions that they are pinned to
//	attempt.json      the latest run or resume
//	results/0001.*    each task's result, log and patch
type Batch struct {
	Format    int                    `json:"format"`
	ID        string                 `json:"id"`
	Workspace string                 `json:"workspace"`
	Settings  approval.Stored        `json:"settings"`
	Assets    map[string]spec.Assets `json:"assets"` // by agent
	// Program is the launcher that Slurm runs.
	Program string `json:"program"`
	// AutoRun lists the paths in the workspace that the host runs unasked.
	AutoRun []string `json:"auto_run"`
	Tasks   []Task   `json:"tasks"`

	dir string
	// programs is how this command runs Slurm and git.
	programs host.Programs
}

// attempt is one run of some of the tasks.
type attempt struct {
	Tasks []int `json:"tasks"`
	Jobs  int   `json:"jobs"`
	Slurm bool  `json:"slurm"`
	// Owner is the process that runs the tasks or submits them, until it is done.
	Owner     host.Process `json:"owner,omitempty"`
	Arrays    []array      `json:"arrays,omitempty"`
	Cancelled bool         `json:"cancelled,omitempty"`
}

// array is a Slurm job that runs the attempt's tasks from Offset on.
type array struct {
	slurm.Job
	Offset int `json:"offset"`
	Size   int `json:"size"`
}

func (a attempt) jobs() (jobs []slurm.Job) {
	for _, submitted := range a.Arrays {
		jobs = append(jobs, submitted.Job)
	}
	return jobs
}

// State is how far a task got.
type State string

// The states of a task. Only Done and CheckFailed are finished.
const (
	Pending     State = "pending"
	Running     State = "running"
	Done        State = "done"
	CheckFailed State = "check-failed"
	Failed      State = "failed"
	TimedOut    State = "timed-out"
	Killed      State = "killed"
	NotRun      State = "not-run"
)

// Finished reports whether resume leaves the task alone.
func (s State) Finished() bool { return s == Done || s == CheckFailed }

// Result is what became of a task. docs/batch.md documents its JSON.
type Result struct {
	Format       int       `json:"format"`
	Name         string    `json:"name"`
	Agent        string    `json:"agent"`
	AgentVersion string    `json:"agent_version,omitempty"`
	State        State     `json:"state"`
	ExitCode     *int      `json:"exit_code"`
	CheckCode    *int      `json:"check_exit_code"`
	Node         string    `json:"node,omitempty"`
	Started      time.Time `json:"started,omitzero"`
	Seconds      float64   `json:"seconds"`
	InputTokens  int64     `json:"input_tokens"`
	OutputTokens int64     `json:"output_tokens"`
	CostUSD      float64   `json:"cost_usd"`
	FilesChanged int       `json:"files_changed"`
	Applied      bool      `json:"applied"`
	Error        string    `json:"error,omitempty"`
	// Run is the id of the task's latest run.
	Run string `json:"run,omitempty"`
}

// Root is where batches are kept.
func Root(dataDir string) string { return filepath.Join(dataDir, "batches") }

// Open reads the batch in dir.
func Open(dir string, programs host.Programs) (*Batch, error) {
	b := &Batch{dir: dir}
	if err := jsonfile.Read(filepath.Join(dir, "batch.json"), b); err != nil {
		return nil, err
	}
	if b.Format != format || b.Settings.Config == nil {
		return nil, fmt.Errorf("%s was written by a later agent-container; upgrade to open it", dir)
	}
	b.programs = programs.Without([]string{b.Workspace})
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
func Find(cfg *config.Config, programs host.Programs, words []string) (*Batch, []string, error) {
	if len(words) > 0 && config.IsName(words[0]) && paths.IsDir(filepath.Join(Root(cfg.DataDir), words[0])) {
		b, err := Open(filepath.Join(Root(cfg.DataDir), words[0]), programs)
		return b, words[1:], err
	}
	cwd := paths.Real(cfg.Dirs.Cwd)
	var others []string
	for _, dir := range Dirs(cfg.DataDir) {
		b, err := Open(dir, programs)
		if err == nil && (paths.Within(cwd, b.Workspace) || cwd == paths.Real(b.Settings.Config.Dirs.Cwd)) {
			return b, words, nil
		}
		others = append(others, filepath.Base(dir))
	}
	if others == nil {
		return nil, nil, fmt.Errorf("there is no batch in %s; start one with `agent-container batch run TASKS.toml`", Root(cfg.DataDir))
	}
	return nil, nil, fmt.Errorf("no batch was run from this directory; name one of:%s", console.Listing(others))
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

func (b *Batch) attemptPath() string { return filepath.Join(b.dir, "attempt.json") }

func (b *Batch) attempt() (a attempt, err error) {
	err = jsonfile.Read(b.attemptPath(), &a)
	return a, err
}
