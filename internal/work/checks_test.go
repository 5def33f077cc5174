package work

import (
	"encoding/gob"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/changes"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/runs"
)

func TestChecksOfKilledApplyAreMadeLater(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	workspace, store := paths.Real(t.TempDir()), runs.In(t.TempDir())
	touched := []string{"a/b/HEAD", "a/b/config", "a/b/objects/x", "a/b/refs/x"}
	_, err := Applier{Store: store}.beginChecks(t.Context(), workspace, touched)
	must(err)
	for _, name := range touched {
		must(os.MkdirAll(filepath.Dir(filepath.Join(workspace, name)), 0o755))
		must(os.WriteFile(filepath.Join(workspace, name), []byte("[core]\npager = x\n"), 0o644))
	}
	var said strings.Builder
	if Recover(t.Context(), store, host.Programs{}, console.Console{Err: &said}); said.Len() > 0 {
		t.Errorf("while the apply lives: %s", &said)
	}

	files, _ := filepath.Glob(pendingDir(store) + "/*/checks")
	var pending pendingChecks
	must(changes.ReadChecked(files[0], checksFormat, func(d *gob.Decoder) error { return d.Decode(&pending) }))
	pending.Owner += "1" // an earlier process with this PID
	file, err := os.Create(files[0])
	must(err)
	defer file.Close()
	must(changes.WriteChecked(file, checksFormat, func(e *gob.Encoder) error { return e.Encode(pending) }))

	Recover(t.Context(), store, host.Programs{}, console.Console{Err: &said})
	if config, _ := os.ReadFile(workspace + "/a/b/config"); string(config) != "[core]\n" || !strings.Contains(said.String(), "a/b/config.set-aside-") || paths.Exists(files[0]) {
		t.Errorf("the config is %q after: %s", config, &said)
	}
}
