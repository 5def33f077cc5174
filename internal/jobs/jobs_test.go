package jobs

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	shownPartitions = `PartitionName=cpu Default=YES DefaultTime=00:30:00 MaxTime=2-00:00:00 OverSubscribe=NO JobDefaults=(null) MaxMemPerCPU=4000
PartitionName=gpu Default=NO DefaultTime=NONE MaxTime=04:00:00 OverSubscribe=NO JobDefaults=DefCpuPerGPU=8,DefMemPerGPU=100
PartitionName=whole Default=NO DefaultTime=NONE MaxTime=UNLIMITED OverSubscribe=EXCLUSIVE JobDefaults=(null)
`
	shownNodes = "cpu 32 (null)\ncpu 64 (null)\ngpu 48 gpu:a100:2(S:0,1),gpu:1g.5gb:4(S:0),tmp:99\nwhole 128 (null)\n"
)

func TestCost(t *testing.T) {
	known := parsePartitions(shownPartitions, shownNodes)
	type n = map[string]int
	for _, c := range []struct {
		partitions string
		r          Resources
		cpus, gpus float64
	}{
		{"cpu", Resources{}, 0.5, 0},
		{"cpu", Resources{Numbers: n{"time": 0}}, 48, 0},
		{"cpu", Resources{Numbers: n{"time": 60, "ntasks-per-node": 3, "cpus-per-task": 2}}, 6, 0},
		{"cpu", Resources{Numbers: n{"time": 60, "mem": 40001}}, 11, 0},
		{"cpu", Resources{Numbers: n{"time": 60, "ntasks": 2, "mem-per-cpu": 8000}}, 4, 0},
		{"cpu", Resources{Numbers: n{"time": 60, "mem": 0}}, 64, 0},
		{"gpu", Resources{GPUs: n{"gres": 2}}, 64, 8},
		{"gpu", Resources{Numbers: n{"time": 60, "ntasks": 3, "cpus-per-gpu": 2}, GPUs: n{"gpus-per-task": 2}}, 12, 6},
		{"gpu", Resources{Numbers: n{"time": 60}, Switches: map[string]bool{"exclusive": true}}, 48, 6},
		{"whole", Resources{}, 128, 0},
		{"cpu,whole", Resources{}, 64, 0},
	} {
		c.r.Partitions = strings.Split(c.partitions, ",")
		minutes, _ := timeLimit(c.r, known)
		if c.r.Numbers == nil {
			c.r.Numbers = n{}
		}
		c.r.Numbers["time"] = minutes
		if got := costOfOne(c.r, known); got != (Cost{1, c.cpus, c.gpus}) {
			t.Errorf("%v costs %v, want %v and %v", c.r.options(), got, c.cpus, c.gpus)
		}
	}
}

func TestChoosePartitions(t *testing.T) {
	known := parsePartitions(shownPartitions, shownNodes)
	for _, c := range []struct{ asked, allowed, usual, want string }{
		{want: "[cpu]"},
		{usual: "gpu", want: "[gpu]"},
		{allowed: "gpu cpu", want: "[cpu]"},
		{allowed: "whole gpu", want: "[whole]"},
		{allowed: "gpu", usual: "whole", want: "[gpu]"},
		{asked: "gpu", want: "--partitions gpu"},
		{asked: "gpu cpu", allowed: "gpu", want: "--partitions cpu"},
	} {
		if got := fmt.Sprint(choosePartitions(strings.Fields(c.asked), strings.Fields(c.allowed), strings.Fields(c.usual), known)); !strings.Contains(got, c.want) {
			t.Errorf("%+v: %s", c, got)
		}
	}
}

func TestParseMinutes(t *testing.T) {
	for text, want := range map[string]int{"5": 5, "5:01": 6, "1:00:00": 60, "1-2": 1560, "1-0:30": 1470, "1-0:0:1": 1441, "UNLIMITED": 0, "": -1, "1:2:3:4": -1, "1h": -1, "-5": -1} {
		if got, ok := ParseMinutes(text); ok != (want >= 0) || ok && got != want {
			t.Errorf("%q is %d, %t", text, got, ok)
		}
	}
}

// FuzzRequest is a sandbox that sends whatever it likes. Nothing that passes may add an option or name a path.
func FuzzRequest(f *testing.F) {
	for i, name := range slices.Concat(numbers, switches, GPUOptions, dependencyKinds, []string{"account", "nodelist", "begin", "sort", "states", "output", "wrap"}) {
		for field := range 10 {
			f.Add(uint8(field), name, []string{"lab", "/etc/passwd", "a --uid=0", "-x", "a\nb", "12:00"}[i%6], i-3)
		}
	}
	allowed := regexp.MustCompile(`^--(?:(?:` + strings.Join(slices.Concat(numbers, switches, GPUOptions, NodeSwitches), "|") +
		`|nodes|partition|array|dependency|signal|account|qos|reservation|constraint|prefer|nodelist|exclude|hint|kill-on-invalid-dep|gres-flags|states|sort|[fF]ormat)` +
		`(?:=[\w%:,.@+?&|()\[\]#~*\x1f-]*)?|(?:begin|deadline)=\w[\w:/.+-]*)$`)
	f.Fuzz(func(t *testing.T, field uint8, name, text string, n int) {
		r := []Resources{
			{Partitions: []string{text}}, {Numbers: map[string]int{name: n}}, {Choices: map[string]string{name: text}}, {Switches: map[string]bool{name: true}},
			{GPUs: map[string]int{name: n}}, {GPUs: map[string]int{"gres": 1}, GPUType: text}, {Array: Indexes{{n, n * 2, n / 2}}, AtOnce: n},
			{After: []Dependency{{Kind: name, Job: Ref{ID: n}, Minutes: n}}}, {Warning: Signal{text, Target(n)}, WarningSeconds: n}, {},
		}[field%10]
		options, _ := NodeQuery{Switches: []string{name}, Choices: map[string]string{name: text}}.options()
		more, _ := NodeQuery{Fields: []string{text}, ByName: n > 0}.options()
		if options = append(options, more...); r.Check() == nil {
			options = append(options, r.options()...)
			if cost := costOfOne(r, nil); cost.CPUHours < 0 || cost.GPUHours < 0 || r.Array.Count() < 0 {
				t.Errorf("%+v costs %+v", r, cost)
			}
		}
		for _, option := range options {
			if !allowed.MatchString(option) {
				t.Errorf("Slurm would get %q", option)
			}
		}
	})
}

func TestPollingMakesOneCallASecond(t *testing.T) {
	now, calls := time.Unix(1e9, 0), map[Verb]int{}
	polls := throttle{answers: map[question]*answer{}, now: func() time.Time { return now }}
	questions := []question{{verb: Queue}, {verb: Accounting}, {Show, "1"}, {Show, "2"}, {Show, "3"}}
	const seconds = 900
	for i := range seconds * 20 {
		q := questions[i%len(questions)]
		polls.ask(q, func() Reply { calls[q.verb]++; return Reply{} })
		now = now.Add(50 * time.Millisecond)
	}
	if all := calls[Queue] + calls[Accounting] + calls[Show]; all > seconds+len(questions) || calls[Queue] < seconds/4 {
		t.Errorf("in %d seconds: %v", seconds, calls)
	}
}
