package launch

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"os"

	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/sandbox"
)

// FinishCommand is the hidden command that calls Finish.
const FinishCommand = "finish-run"

// watchdog sees to it that a run's exit checks are made even if this process is killed.
type watchdog struct {
	runtime *sandbox.Runtime
	record  *runs.Run
	stop    func()
}

// arm stores what the checks need, and leaves a process to make them at once. If that process is killed too, the project's next command makes them.
func (w *watchdog) arm(needed recovery, checks *audit.Audit) {
	options := w.runtime.Engine.Options
	staged := w.record.RecoveryPath() + ".new"
	var saved, encoded bytes.Buffer
	err := checks.Save(&saved)
	needed.Checks = saved.Bytes()
	err = cmp.Or(err, gob.NewEncoder(&encoded).Encode(needed), os.WriteFile(staged, encoded.Bytes(), 0o600))
	if err == nil {
		err = os.Rename(staged, w.record.RecoveryPath())
	}
	if err == nil && w.stop == nil {
		w.stop, err = options.Programs.Watch(ownProgram(w.runtime), FinishCommand, w.record.Dir)
	}
	if err != nil {
		options.Console.Say("if this run is killed, its exit checks may be lost: %v", w.runtime.ExplainData(err))
	}
}

func (w *watchdog) dismiss() {
	if w.stop != nil {
		w.stop()
	}
}
