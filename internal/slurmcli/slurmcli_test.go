package slurmcli

import (
	"encoding/gob"
	"io"
	"maps"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/agent-container/agent-container/internal/jobs"
)

// withLauncher is a command whose every request gets one reply.
func withLauncher(name, input string, reply jobs.Reply, got func(jobs.Request)) command {
	return command{name: name, in: strings.NewReader(input), out: io.Discard, err: io.Discard, dial: func() (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			var request jobs.Request
			if gob.NewDecoder(theirs).Decode(&request) == nil {
				got(request)
				_ = gob.NewEncoder(theirs).Encode(reply)
			}
		}()
		return ours, nil
	}}
}

func TestOptionsBecomeResources(t *testing.T) {
	t.Setenv("SBATCH_QOS", "exported")
	t.Setenv("SBATCH_ACCOUNT", "exported")
	const script = `#!/bin/sh
#SBATCH --qos=written -A written --mem=2gb --gres gpu:a100:2 -t1-0 # -N2
#SBATCH -C 'a|b' --dep=afterok:1:2_3,singleton --signal=B:SIGUSR1@90
`
	job, _, err := withLauncher("sbatch", script, jobs.Reply{}, nil).readBatch(strings.Fields("-A typed --mem-per-cpu 1500k --array=0-9:3%2 --nodes=1-4"))
	want := jobs.Resources{
		Numbers: map[string]int{"time": 1440, "mem-per-cpu": 2}, Choices: map[string]string{"qos": "exported", "account": "typed", "constraint": "a|b"},
		Switches: map[string]bool{}, GPUs: map[string]int{"gres": 2}, GPUType: "a100", Array: jobs.Indexes{{Last: 9, Step: 3}}, AtOnce: 2,
		After: []jobs.Dependency{
			{Kind: "afterok", Job: jobs.Ref{ID: 1}}, {Kind: "afterok", Job: jobs.Ref{ID: 2, Elements: jobs.Indexes{{First: 3, Last: 3, Step: 1}}}}, {Kind: "singleton"},
		},
		Warning: jobs.Signal{Name: "USR1", Target: jobs.Shell}, WarningSeconds: 90,
	}
	if err != nil || !reflect.DeepEqual(job.Resources, want) {
		t.Errorf("got %+v, %v", job.Resources, err)
	}
}

func TestJobGetsItsOwnSandboxAndGPUs(t *testing.T) {
	submitted := environment{Whole: true, Variables: map[string]string{
		"HTTP_PROXY": "http://127.0.0.1:4000", "API": "http://127.0.0.1:40001/v1", "KEY": "agent-container-OLD", "MINE": "--proxy=http://127.0.0.1:4000 agent-container-OLD",
		"CUDA_VISIBLE_DEVICES": "0", "SLURM_ARRAY_TASK_ID": "3", "SSH_AUTH_SOCK": "/gone", "LD_LIBRARY_PATH": "/mine", "PATH": "/venv/bin",
	}}
	sandbox := map[string]string{
		"HTTP_PROXY": "http://127.0.0.1:5", "API": "http://127.0.0.1:6/v1", "KEY": "agent-container-NEW",
		"CUDA_VISIBLE_DEVICES": "2,3", "LD_LIBRARY_PATH": "/drivers", "PATH": "/bin", "UNSET_BY_THE_SUBMITTER": "1",
	}
	want := map[string]string{
		"HTTP_PROXY": "http://127.0.0.1:5", "API": "http://127.0.0.1:6/v1", "KEY": "agent-container-NEW", "MINE": "--proxy=http://127.0.0.1:5 agent-container-NEW",
		"CUDA_VISIBLE_DEVICES": "2,3", "LD_LIBRARY_PATH": "/mine:/drivers", "PATH": "/venv/bin",
	}
	if got := submitted.in(sandbox); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestStepsShareTheJobsGPUs(t *testing.T) {
	jobDir = t.TempDir()
	for name, value := range map[string]string{"SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "2", "CUDA_VISIBLE_DEVICES": "4,5,6", "OUT": jobDir} {
		t.Setenv(name, value)
	}
	_, release := takeShares("gpu", 1, 3) // another step's
	defer release()
	var out strings.Builder
	c := withLauncher("srun", "", jobs.Reply{}, nil)
	c.run([]string{"-n2", "--gpus-per-task=1", "-o", jobDir + "/gpus-%t", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES"})
	c.out = &out
	if c.run([]string{"sh", "-c", `cat "$OUT"/gpus-*`}); out.String() != "5\n6\n" {
		t.Errorf("the tasks had %q", out.String())
	}
}

// FuzzSbatch checks that whatever is typed or written either fails, or makes a request that the launcher would take.
func FuzzSbatch(f *testing.F) {
	for _, line := range []string{
		"-Hc2 --mem=1G -J 'a b' # -N2", "--array=1-9:2%2 -d afterok:1_2?after:3+4", `--gres=gpu:a:2 --signal=B:10@5 -t 1-2:3:4`, `--export=A="x,y",ALL -o a\ b`, "--nice --exclusive=user --tmp 1T",
	} {
		f.Add(line, line)
	}
	f.Fuzz(func(t *testing.T, typed, written string) {
		args := slices.DeleteFunc(strings.Split(typed, " "), func(word string) bool { return strings.Contains(word, "/") }) // no file is to be read
		c := withLauncher("sbatch", "#!/bin/sh\n#SBATCH "+written, jobs.Reply{}, func(jobs.Request) {})
		if job, _, err := c.readBatch(args); err == nil && job.Resources.Check() != nil {
			t.Errorf("%+v", job.Resources)
		}
		if strings.ContainsAny(written, "\n\\'") {
			return
		}
		if words, err := directives("#SBATCH '" + written + "' x"); err != nil || !slices.Equal(words, []string{written, "x"}) {
			t.Errorf("in quotes, %q is %q, %v", written, words, err)
		}
	})
}

// FuzzQueries looks for a panic in the commands that pick and lay out rows.
func FuzzQueries(f *testing.F) {
	for i, line := range []string{"-j1_[2-3],4 -o %.5i|%j -S -i,j -r", "-j 1_2.batch -o jobid%-3,max --units=G -S now-1day", "-s 10 -f -n x 1", "-o show job=1", "-O cpus:.3x -N", "-P show user format=a%1"} {
		f.Add(uint8(i), line)
	}
	f.Fuzz(func(_ *testing.T, which uint8, line string) {
		name := []string{"squeue", "sacct", "scancel", "scontrol", "sinfo", "sacctmgr"}[which%6]
		if given, _, _ := squeueSyntax.parse(strings.Split(line, " ")); given.has("iterate") {
			return
		}
		reply := jobs.Reply{Out: "a" + jobs.Separator + "b\n", Rows: []jobs.Row{
			{"A": "1", "F": "1", "K": "1-5%2", "T": "PENDING", "j": "x", "JobID": "1_2", "End": "Unknown"}, {"A": "4", "F": "4", "K": "N/A", "JobID": "1_2.batch", "MaxRSS": "5K"},
		}}
		withLauncher(name, "", reply, func(jobs.Request) {}).run(strings.Split(line, " "))
	})
}
