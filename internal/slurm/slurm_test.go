package slurm

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
)

// standIn returns a client whose Slurm commands are the given scripts. The behaviour suite uses a real cluster.
func standIn(t *testing.T, env map[string]string, scripts map[string]string) Client {
	dir := t.TempDir()
	for name, script := range scripts {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return Client{Programs: host.Facts{Env: map[string]string{"PATH": dir + ":/usr/bin:/bin"}}.With(env).Programs(nil)}
}

func TestOnlyOptionsForANewJobLeaveTheAllocation(t *testing.T) {
	client := standIn(t, map[string]string{"SLURM_JOB_ID": "7", "SLURM_MEM_PER_CPU": "1", "SLURM_CONF": "conf"},
		map[string]string{"srun": `echo "$SLURM_JOB_ID,$SLURM_MEM_PER_CPU,$SLURM_CONF"; exit 3`})
	const step, job = "7,1,conf\n", ",,conf\n"
	for options, want := range map[string]string{
		"": step, "--time=5 --cpus-per-task=2": step, "--jobid=7 --partition=gpu": step,
		"--partition=gpu": job, "-p gpu": job, "-pgpu": job, "--part gpu": job, "--time=5 -A lab": job,
	} {
		var out strings.Builder
		code, err := client.Attend(t.Context(), Srun(strings.Fields(options), false, "program"), console.Console{Out: &out})
		if code != 3 || err != nil || out.String() != want {
			t.Errorf("%q gives exit %d, %v, %q", options, code, err, out.String())
		}
	}
}

func TestArraySizeIsTheSmallerLimit(t *testing.T) {
	for config, want := range map[string]int{
		"MaxArraySize            = 1001": 1001,
		"MaxArraySize            = 1001\nSchedulerParameters     = bf_continue,max_array_tasks=50": 50,
		"MaxArraySize            = 0": 0,
	} {
		got, err := standIn(t, nil, map[string]string{"scontrol": "echo '" + config + "'"}).MaxArraySize(t.Context())
		if got != want || (err != nil) != (want == 0) {
			t.Errorf("%q gives %d, %v", config, got, err)
		}
	}
}

func TestSubmittedScriptKeepsPathsAsText(t *testing.T) {
	dir := t.TempDir()
	client := standIn(t, map[string]string{"SLURM_ARRAY_TASK_ID": "4"}, map[string]string{"sbatch": "sh >" + dir + "/ran; echo 'a site warning'; echo '12;far'"})
	job, err := client.Submit(t.Context(), Array{Size: 1, Program: []string{"printf", "[%s]", "it's $(id)\n#SBATCH -x"}})
	if ran, _ := os.ReadFile(dir + "/ran"); err != nil || job != (Job{ID: "12", Cluster: "far"}) || string(ran) != "[it's $(id)\n#SBATCH -x][4]" {
		t.Errorf("job %v ran %q: %v", job, ran, err)
	}
}

func TestLogsCannotBeMovedByOptions(t *testing.T) {
	command := Array{Size: 3, Parallel: 2, LogDir: "/logs", UserArgs: []string{"--output=/project/log"}}.Command()
	if slices.Index(command, "--output=/project/log") > slices.Index(command, "--output=slurm-%A.out") || !slices.Contains(command, "--array=0-2%2") {
		t.Errorf("got %v", command)
	}
}

func TestFailuresNameTheCause(t *testing.T) {
	if _, err := (Client{}).Ping(t.Context()); err == nil || !strings.Contains(err.Error(), "module load slurm") {
		t.Errorf("with no Slurm: %v", err)
	}
	client := standIn(t, nil, map[string]string{"sbatch": "echo invalid partition >&2; exit 1"})
	if _, err := client.Submit(t.Context(), Array{Size: 1}); err == nil || !strings.Contains(err.Error(), "sbatch: invalid partition") {
		t.Errorf("with a refusal: %v", err)
	}
}
