package runs

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/jsonfile"
)

// Control says how a live run is reached, on its node.
type Control struct {
	Socket jsonfile.Path `json:"socket"`
	// Program is the launcher's own build, where every node sees it.
	Program jsonfile.Path `json:"program"`
}

// Activity is what a run that is under way has done so far.
type Activity struct {
	Listening    []uint16        `json:"listening,omitempty"`
	Published    config.PortList `json:"published,omitempty"`
	BlockedHosts []string        `json:"blocked_hosts,omitempty"`
	Usage        Usage           `json:"usage,omitzero"`
}

// Usage is what an agent has said that it spent.
type Usage struct {
	InputTokens  int64   `json:"input_tokens,omitempty"`
	OutputTokens int64   `json:"output_tokens,omitempty"`
	CostUSD      float64 `json:"cost_usd,omitempty"`
}

func (r *Run) activityPath() string { return filepath.Join(r.Dir, "activity.json") }

// SaveActivity is for readers that cannot ask the launcher.
func (r *Run) SaveActivity(activity Activity) error {
	return jsonfile.WriteUnsynced(r.activityPath(), activity)
}

// SavedActivity is found once the command has started, if the run is detached or in a Slurm job.
func (r *Run) SavedActivity() (activity Activity, found bool) {
	return activity, jsonfile.Read(r.activityPath(), &activity) == nil
}

// MessagesPath holds what a detached run's launcher has said.
func (r *Run) MessagesPath() string { return filepath.Join(r.Dir, "messages") }

// IsOwned reports whether the process that answers for the run is still at work on it.
func (r *Run) IsOwned() bool { return ownerLives(r.Dir) }

// Await reads the state again and again, until done is true of it.
func (r *Run) Await(ctx context.Context, done func() bool) error {
	for pause := 5 * time.Millisecond; ; pause = min(pause*3/2, 500*time.Millisecond) {
		if r.Reload(); done() {
			r.Reload() // it may have ended between the two
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

// IsName reports whether a word needs no quotes in a shell, and cannot be taken for a flag.
func IsName(word string) bool {
	isOdd := func(r rune) bool {
		return !unicode.In(r, unicode.L, unicode.M, unicode.N) && !strings.ContainsRune("._-", r)
	}
	return word != "" && utf8.RuneCountInString(word) <= 64 && !strings.ContainsFunc(word, isOdd) && !strings.ContainsAny(word[:1], "._-")
}

// CheckName refuses a name that is hard to type, or that a live run of the project has.
func (s Store) CheckName(name string, project Project) error {
	if !IsName(name) {
		return fmt.Errorf("--name: %.80q is no name; use up to 64 letters, digits, dots, hyphens and underscores, and start with a letter or digit", name)
	}
	for _, r := range s.Opened() {
		if r.Name == name && project.Has(r.State) && r.IsLive() {
			return fmt.Errorf("--name: run %s of this project is live, and is named %s; choose another name, or end it with `agent-container stop %[2]s`", r.ID, name)
		}
	}
	return nil
}

// FindLive is Find among the live runs, which spares reading every record. It is nil unless Find would surely agree.
func (s Store) FindLive(project Project, word string) (found *Run) {
	for _, r := range s.Opened() {
		if r.IsLive() && (r.ID == word || project.Has(r.State) && (word == "" || r.Name == word)) {
			if found != nil {
				return nil
			}
			found = r
		}
	}
	return found
}
