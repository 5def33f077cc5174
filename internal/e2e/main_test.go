// Package e2e is the behaviour suite. It runs the built binary on real engines, and judges it by its effects.
package e2e

import (
	"os"
	"testing"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m)) }

const projectFile = ".agent-container.toml"

// dryRun is the output of --dry-run --json.
type dryRun struct {
	Engine        string
	EngineReason  string `json:"engine_reason"`
	Mounts        []backend.Mount
	Variables     []string
	Approvals     []string `json:"approvals_needed"`
	Command       []string
	EngineCommand []string `json:"engine_command"`
}

func planOf(w *lab.World, args ...string) (plan dryRun) {
	w.TB.Helper()
	w.Run(append([]string{"--dry-run", "--json"}, args...)...).OK().JSON(&plan)
	return plan
}

// sifOf prepares the world's image for Apptainer, and returns its file.
func sifOf(w *lab.World, flags ...string) string {
	w.TB.Helper()
	w.Run(append(append([]string{"exec"}, flags...), "--", "/.agent-container/guest", "--version")...).OK()
	command := planOf(w, append([]string{"exec"}, flags...)...).EngineCommand
	return command[len(command)-4]
}

// on returns a world for a test that concerns one engine.
func on(t *testing.T, engine string) *lab.World {
	t.Parallel()
	return lab.New(t, engine)
}
