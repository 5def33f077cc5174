// Package spec is a run as data: enough to start it later, on another node, with nothing asked or fetched.
package spec

import (
	"fmt"
	"time"

	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/plan"
)

// Format is the version of a stored Spec. Format 1 was the file of a waiting --slurm job, and has no number.
const Format = 2

// Spec is an approved and prepared run. It holds no key, and no value of a variable.
type Spec struct {
	Format   int             `json:"format"`
	Settings approval.Stored `json:"settings"`
	// Agent is empty for a sandbox with none.
	Agent string    `json:"agent"`
	Task  plan.Task `json:"task"`
	// Output is pretty or json if Task.Stream is set.
	Output string `json:"output"`
	Assets Assets `json:"assets"`
	// Copy is nil for a run that works in place.
	Copy *Copy `json:"copy,omitempty"`
	// Check is a shell command that runs once the task has succeeded. Timeout is for each of the two.
	Check   string        `json:"check,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
}

// Copy says what a run's copy of the workspace is made from.
type Copy struct {
	// Base is the directory of the pinned workspace. If it is empty, that is in the run's own record.
	Base string `json:"base,omitempty"`
	// From, if set, is the record of an earlier run on that base, whose work this one goes on with.
	From string `json:"from,omitempty"`
}

// Assets are the prepared image and agent.
type Assets struct {
	Image string `json:"image"`
	Agent string `json:"agent"`
}

// Load reads a Spec of this format or an earlier one.
func Load(path string) (Spec, error) {
	var file struct {
		Spec
		Format1Settings approval.Stored `json:"frozen"`
	}
	if err := jsonfile.Read(path, &file); err != nil {
		return Spec{}, err
	}
	if file.Format == 0 {
		file.Format, file.Settings = Format, file.Format1Settings
	}
	if file.Format > Format {
		return Spec{}, fmt.Errorf("%s was written by a later agent-container; upgrade to open it", path)
	}
	if file.Settings.Config == nil {
		return Spec{}, fmt.Errorf("%s is damaged; start the run again", path)
	}
	return file.Spec, nil
}
