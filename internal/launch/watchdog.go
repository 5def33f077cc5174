package launch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/gob"
	"io"
	"os"
	"runtime"
	"syscall"

	"github.com/agent-container/agent-container/internal/audit"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/runs"
)

// FinishCommand is the hidden command that calls Finish.
const FinishCommand = "finish-run"

// watchdog sees to it that a run's exit checks are made even if this process is killed.
type watchdog struct {
	ready  prepare.Ready
	record *runs.Run
	stop   func()
}

// arm stores what the checks need, and leaves a process to make them at once. If that process is killed too, the project's next command makes them.
func (w *watchdog) arm(scratch string, checks *audit.Audit) {
	p, _ := w.ready.Approved.Plan()
	options := w.ready.Runtime.Engine.Options
	needed := recovery{Format: recoveryFormat, Engine: w.ready.Runtime.Engine.Name, CacheDir: options.Cache.Dir, Scratch: scratch}
	for _, mount := range p.Mounts {
		if !mount.ReadOnly {
			needed.AgentWritten = append(needed.AgentWritten, mount.Source)
		}
	}
	var saved, encoded bytes.Buffer
	err := checks.Save(&saved)
	needed.Checks = saved.Bytes()
	err = cmp.Or(err, gob.NewEncoder(&encoded).Encode(needed), os.WriteFile(w.record.RecoveryPath(), encoded.Bytes(), 0o600))
	if err == nil && w.stop == nil {
		self := w.ready.Runtime.Guest
		if runtime.GOOS != "linux" {
			self = options.Host.Executable
		}
		w.stop, err = Watch(options.Programs, self, FinishCommand, w.record.Dir)
	}
	if err != nil {
		options.Console.Say("if this run is killed, its exit checks may be lost: %v", w.ready.Runtime.ExplainData(err))
	}
}

func (w *watchdog) dismiss() {
	if w.stop != nil {
		w.stop()
	}
}

// Watch runs argv if this process ends before it has called dismiss. A shell does the waiting, since it starts
// in a fraction of our own time. It has a session of its own, so neither a hang-up nor a signal to our group ends it.
func Watch(programs host.Programs, argv ...string) (dismiss func(), err error) {
	cmd := programs.Command(context.Background(), "/bin/sh", append([]string{"-c", `read -r dismissed || exec "$@"`, "watchdog"}, argv...)...)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true}
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() {
		_, _ = io.WriteString(lifeline, "\n")
		_ = cmd.Wait()
	}, nil
}
