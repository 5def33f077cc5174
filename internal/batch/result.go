package batch

import (
	"errors"
	"io/fs"
	"time"

	"github.com/agent-container/agent-container/internal/cache"
	"github.com/agent-container/agent-container/internal/jsonfile"
)

// resultFormat is the version of a Result, which has only ever gained fields.
const resultFormat = 1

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
	Format       int    `json:"format"`
	Name         string `json:"name"`
	Agent        string `json:"agent"`
	AgentVersion string `json:"agent_version,omitempty"`
	Model        string `json:"model,omitempty"`

	// These are about the latest run.
	State     State     `json:"state"`
	ExitCode  *int      `json:"exit_code"`
	CheckCode *int      `json:"check_exit_code"`
	Error     string    `json:"error,omitempty"`
	Node      string    `json:"node,omitempty"`
	Started   time.Time `json:"started,omitzero"`
	Seconds   float64   `json:"seconds"`
	Attempt   int       `json:"attempt,omitempty"`
	Job       string    `json:"slurm_job,omitempty"`
	// SlurmAsked is set once Error has what Slurm knows of the job's end.
	SlurmAsked bool `json:"slurm_asked,omitempty"`

	// These add up over all its runs.
	InputTokens  int64    `json:"input_tokens"`
	OutputTokens int64    `json:"output_tokens"`
	CostUSD      float64  `json:"cost_usd"`
	Runs         []string `json:"runs,omitempty"`

	// These are about the task's work, which Run holds. A task of format 1 has only its patch.
	Run          string   `json:"run,omitempty"`
	FilesChanged int      `json:"files_changed"`
	IgnoredFiles int      `json:"ignored_files,omitempty"`
	Ignored      []string `json:"ignored,omitempty"`
	LeftOut      []string `json:"left_out,omitempty"`
	Applied      bool     `json:"applied"`

	// Retry is set once the user has sent the task back.
	Retry *Retry `json:"retry,omitempty"`
}

// Retry is how a task goes on from earlier work.
type Retry struct {
	// From is the run whose work it starts with, if there was any.
	From string `json:"from,omitempty"`
	// Prompt is added to the task's own.
	Prompt string `json:"prompt"`
}

// result reads a task's result. One that has none yet is Pending.
func (b *Batch) result(index int) Result {
	task := b.Tasks[index]
	result := Result{Format: resultFormat, Name: task.Name, Agent: task.Agent, Model: task.Model, State: Pending}
	if err := jsonfile.Read(b.File(index, "json"), &result); err != nil && !errors.Is(err, fs.ErrNotExist) {
		result.State, result.Error = Failed, err.Error()
	}
	return result
}

func (b *Batch) storeResult(index int, result Result) error {
	return cache.ExplainFull(jsonfile.Write(b.File(index, "json"), result), b.Settings.Config.DataDir, "--data-dir")
}
