package jobs

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/slurm"
)

// fakeCluster is a directory of commands that log their arguments. sbatch ends with the given script.
func fakeCluster(t *testing.T, sbatch string) (options Options, log func() string) {
	dir := t.TempDir()
	for name, script := range map[string]string{
		"scontrol": "echo '" + shownPartitions + "'", "sinfo": "echo '" + shownNodes + "'", "scancel": "", "sbatch": sbatch,
		"squeue": `cat "$HOME/queue"`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho "+name+` "$*" >> "$HOME/log"`+"\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	options = Options{
		Slurm:  slurm.Client{Programs: host.Facts{Env: map[string]string{"PATH": dir + ":/usr/bin:/bin", "HOME": dir}}.Programs(nil)},
		Ledger: LedgerOf(runs.In(dir), "/project", "0123456789"), Caps: Cost{Jobs: 5, CPUHours: 100},
	}
	options.Spec.Settings.Config = &config.Config{}
	return options, func() string {
		text, _ := os.ReadFile(filepath.Join(dir, "log"))
		return string(text)
	}
}

func TestLaunchersShareTheCaps(t *testing.T) {
	options, log := fakeCluster(t, "echo $$")
	var accepted atomic.Int32
	var launchers sync.WaitGroup
	for range 4 {
		server := NewServer(options)
		for range 3 {
			launchers.Go(func() {
				if server.submit(t.Context(), Job{Labels: Labels{Name: "own-words", Dir: "/own-words"}}).ID != 0 {
					accepted.Add(1)
				}
			})
		}
	}
	launchers.Wait()
	if accepted.Load() != 5 || strings.Count(log(), "sbatch") != 5 || strings.Contains(log(), "own-words") {
		t.Errorf("%d were accepted:\n%s", accepted.Load(), log())
	}
}

func TestFailedSubmissionLeavesNothing(t *testing.T) {
	for name, sbatch := range map[string]string{
		"refused": "echo no >&2; exit 1", "killed": "kill -9 $$", "no id": "echo hello",
		"not stored": `cd "$HOME"/runs/jobs/*/*/ && mkdir ledger.json; echo 7`,
	} {
		options, log := fakeCluster(t, sbatch)
		reply := NewServer(options).submit(t.Context(), Job{})
		_ = os.Remove(options.Ledger.path())
		records, _ := options.Ledger.Store().List()
		if reply.Code == 0 || reply.Err == "" || len(records) > 0 || strings.Contains(log(), "scancel 7") != (name == "not stored") {
			t.Errorf("%s: %+v, %d record(s)\n%s", name, reply, len(records), log())
		}
		if _, _, err := Arrive(t.Context(), options.Ledger, "any", strings.NewReader(""), host.Facts{}); err == nil {
			t.Errorf("%s: a job that was not counted may run", name)
		}
	}
}

func TestAnIDThatSlurmUsesAgainIsNotOurs(t *testing.T) {
	options, log := fakeCluster(t, "echo 7")
	server := NewServer(options)
	server.submit(t.Context(), Job{})
	for _, name := range []string{"the user's", options.Ledger.projectEntries()[7].Name} {
		row := "7" + Separator + "7" + Separator + "N/A" + Separator + name + strings.Repeat(Separator, len(QueueFields)-4)
		if err := os.WriteFile(options.Slurm.Programs.Getenv("HOME")+"/queue", []byte(row+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		server.control(t.Context(), Request{Verb: Cancel, Refs: []Ref{{ID: 7}}})
		if strings.Contains(log(), "scancel 7") != (name != "the user's") {
			t.Errorf("with the name %q:\n%s", name, log())
		}
	}
}
