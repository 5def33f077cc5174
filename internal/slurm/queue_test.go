package slurm

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func prints(text string) string { return "cat <<'END'\n" + text + "\nEND" }

func TestTimeIsWhatIsNeededWithinThePartitionsLimit(t *testing.T) {
	sinfo := map[string]string{"sinfo": prints("main* 2-00:00:00 1:00:00\nshort 45:00 10:00\nopen infinite n/a")}
	for _, c := range []struct {
		needed    time.Duration
		orDefault bool
		options   string
		env       map[string]string
		want      time.Duration
	}{
		{needed: 0, want: 0},
		{needed: 30 * time.Minute, want: 30 * time.Minute},
		{needed: 30 * time.Minute, orDefault: true, want: time.Hour},
		{needed: 100 * time.Hour, want: 48 * time.Hour},
		{needed: time.Hour, options: "-p short", want: 45 * time.Minute},
		{needed: time.Hour, options: "--partition=open,short", want: 45 * time.Minute},
		{needed: time.Hour, env: map[string]string{"SBATCH_PARTITION": "short"}, want: 45 * time.Minute},
		{needed: 100 * time.Hour, options: "-popen", want: 100 * time.Hour},
		{needed: time.Hour, options: "-popen", orDefault: true, want: 0},
		{needed: time.Hour, options: "--time-min=5", want: time.Hour},
		{needed: time.Hour, options: "--time=5", want: 0},
		{needed: time.Hour, options: "-t 5", want: 0},
		{needed: time.Hour, env: map[string]string{"SBATCH_TIMELIMIT": "5"}, want: 0},
	} {
		if got := standIn(t, c.env, sinfo).TimeFor(t.Context(), c.needed, c.orDefault, strings.Fields(c.options)); got != c.want {
			t.Errorf("%+v gives %v", c, got)
		}
	}
	if got := standIn(t, nil, map[string]string{"sinfo": "exit 1"}).TimeFor(t.Context(), time.Hour, false, nil); got != time.Hour {
		t.Errorf("without sinfo, it is %v", got)
	}
}

func TestElementTakesOnlyWorkThatFits(t *testing.T) {
	for answer, want := range map[string][2]bool{ // for 20 minutes of work, and for an unknown amount
		"58:00 1:00:00": {true, true}, "30:00 1:00:00": {true, false}, "10:00 1:00:00": {false, false},
		"INVALID 1:00:00": {false, false}, "UNLIMITED UNLIMITED": {true, true}, "": {true, true},
	} {
		client := standIn(t, nil, map[string]string{"squeue": prints(answer)})
		if got := [2]bool{client.HasTimeFor(t.Context(), "1_0", 20*time.Minute), client.HasTimeFor(t.Context(), "1_0", 0)}; got != want {
			t.Errorf("%q gives %v", answer, got)
		}
	}
}

func TestQueueNamesEachElement(t *testing.T) {
	listing := prints("CLUSTER: far\n7_0|RUNNING|None\n7_1|PENDING|Priority\n7_2|COMPLETING|None\n7_3|REQUEUE_HOLD|a|b")
	client := standIn(t, map[string]string{"SQUEUE_STATES": "R"}, map[string]string{
		"squeue": `test -z "$SQUEUE_STATES" && case "$*" in *--name=n\ *--clusters=far) ;; *) exit 1 ;; esac && ` + listing,
	})
	got, err := client.Queue(t.Context(), "n", []Job{{ID: "7", Cluster: "far"}})
	if want := (map[string]Queued{"7_0": {false, "None"}, "7_1": {true, "Priority"}, "7_2": {false, "None"}, "7_3": {true, "a|b"}}); err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := client.Queue(t.Context(), "n", nil); err == nil {
		t.Error("a failure looks like an empty queue")
	}
}

func TestEveryLimitOnQueuedJobsIsKnown(t *testing.T) {
	for limit, want := range map[string]bool{
		"AssocMaxSubmitJobLimit": true, "AssocGrpSubmitJobsLimit": true, "QOSMaxSubmitJobPerUserLimit": true, "QOSMaxWallDurationPerJobLimit": false,
	} {
		_, err := standIn(t, nil, map[string]string{"sbatch": "echo sbatch: error: " + limit + " >&2; exit 1"}).Submit(t.Context(), Array{Size: 9})
		if errors.Is(err, ErrTooManyJobs) != want {
			t.Errorf("%s gives %v", limit, err)
		}
	}
}

func TestEndingsComeFromLogsAndAccounting(t *testing.T) {
	dir := t.TempDir()
	const log = `slurmstepd-n1: error: *** JOB 1 ON n1 CANCELLED AT 2025-01-01T00:00:00 DUE TO TIME LIMIT ***
slurmstepd-n1: error: *** JOB 2 ON n1 CANCELLED AT 2025-01-01T00:00:00 ***
slurmstepd-n1: error: StepId=3.batch exceeded memory limit (419430400 > 314572800), being killed
slurmstepd-n1: error: *** JOB 3 ON n1 CANCELLED AT 2025-01-01T00:00:00 ***
slurmstepd: error: Detected 1 oom_kill event in StepId=4.batch. Some of the step tasks have been OOM Killed.
slurmstepd-n1: error: *** JOB 5 ON n1 CANCELLED AT 2025-01-01T00:00:00 DUE TO JOB REQUEUE ***
slurmstepd-n2: error: *** JOB 5 ON n2 CANCELLED AT 2025-01-01T00:01:00 DUE TO PREEMPTION ***
`
	if err := os.WriteFile(filepath.Join(dir, "slurm-1.out"), []byte(log), 0o600); err != nil {
		t.Fatal(err)
	}
	want := map[string]Ending{"1": TimeLimit, "2": Cancelled, "3": OutOfMemory, "4": OutOfMemory, "5": Preempted}
	if got := (Client{}).Endings(t.Context(), []string{"1"}, nil, dir); !maps.Equal(got, want) {
		t.Errorf("without sacct: %v", got)
	}
	sacct := prints("1|TIMEOUT\n1.batch|CANCELLED\n3|CANCELLED by 0\n6|NODE_FAIL\n7|FAILED\n7.batch|OUT_OF_MEMORY\n8|CANCELLED by 1000\n9|COMPLETED\n9.0|CANCELLED")
	maps.Copy(want, map[string]Ending{"6": NodeFailed, "7": OutOfMemory, "8": Cancelled})
	if got := standIn(t, nil, map[string]string{"sacct": sacct}).Endings(t.Context(), []string{"1"}, nil, dir); !maps.Equal(got, want) {
		t.Errorf("with sacct: %v", got)
	}
}
