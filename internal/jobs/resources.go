package jobs

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Resources is all of a job that reaches Slurm. Zero means that nothing was asked for.
type Resources struct {
	Partitions []string
	// Numbers, Choices and Switches are by the names of sbatch's options. Times are in minutes, and sizes in MB.
	Numbers  map[string]int
	Choices  map[string]string
	Switches map[string]bool
	// GPUs are counts by the names in GPUOptions. GPUType holds for them all.
	GPUs    map[string]int
	GPUType string

	Array  Indexes
	AtOnce int

	// After must all be met or, with AfterAny, one of them.
	After    []Dependency
	AfterAny bool

	// Warning is sent so many seconds before the time limit.
	Warning        Signal
	WarningSeconds int
}

// Dependency is a condition on another job. A singleton has no Job.
type Dependency struct {
	Kind    string
	Job     Ref
	Minutes int
}

// What a request may have. No value in it can be a path, or be taken for another option.
var (
	numbers = []string{
		"time", "time-min", "ntasks", "ntasks-per-node", "cpus-per-task", "cpus-per-gpu", "mincpus", "threads-per-core", "ntasks-per-core",
		"mem", "mem-per-cpu", "mem-per-gpu", "tmp", "nice",
	}
	switches = []string{"exclusive", "hold", "requeue", "no-requeue", "oversubscribe"}
	choices  = map[string]string{
		"account": namePattern, "qos": namePattern, "reservation": namePattern,
		"constraint": `[\w(\[][\w.:,&|()\[\]-]*`, "prefer": `[\w(\[][\w.:,&|()\[\]-]*`,
		"nodelist": nodesPattern, "exclude": nodesPattern,
		"begin": momentPattern, "deadline": momentPattern,
		"hint": `compute_bound|memory_bound|multithread|nomultithread`, "kill-on-invalid-dep": `yes|no`,
		"gres-flags": `enforce-binding|disable-binding`,
	}
	dependencyKinds = []string{"after", "afterany", "afterok", "afternotok", "aftercorr", "singleton"}

	// GPUOptions are the ways to ask for GPUs.
	GPUOptions = []string{"gres", "gpus", "gpus-per-node", "gpus-per-task"}
)

const (
	namePattern   = `\w[\w.@+-]*`
	nodesPattern  = `\w[\w.,\[\]-]*`
	momentPattern = `\w[\w:/.+-]*`
	// maxNumber keeps every product of two numbers in range.
	maxNumber = 1 << 30
)

func matches(pattern, text string) bool {
	const longest = 2000
	return len(text) <= longest && regexp.MustCompile(`^(?:`+pattern+`)$`).MatchString(text)
}

func inRange(n int) bool { return n >= 0 && n <= maxNumber }

// Check refuses whatever is not known to be harmless.
func (r Resources) Check() error {
	var invalid []string
	expect := func(ok bool, option string) {
		if !ok {
			invalid = append(invalid, option)
		}
	}
	const most = 2000
	if len(r.Partitions)+len(r.After) > most {
		return errors.New("too many partitions or dependencies")
	}
	for _, name := range r.Partitions {
		expect(matches(namePattern, name), "partition")
	}
	for name, n := range r.Numbers {
		expect(slices.Contains(numbers, name) && inRange(n), name)
	}
	for name, value := range r.Choices {
		expect(choices[name] != "" && matches(choices[name], value), name)
	}
	for name := range r.Switches {
		expect(slices.Contains(switches, name), name)
	}
	for name, n := range r.GPUs {
		expect(slices.Contains(GPUOptions, name) && inRange(n), name)
	}
	expect(r.GPUType == "" || matches(namePattern, r.GPUType), "gres")
	expect(r.Array.valid() && inRange(r.AtOnce), "array")
	for _, d := range r.After {
		expect(slices.Contains(dependencyKinds, d.Kind) && inRange(d.Minutes) && (d.Kind == "singleton" || d.Job.valid()), "dependency")
	}
	expect(r.Warning == Signal{} || carriers()[r.Warning] != 0 && inRange(r.WarningSeconds), "signal")
	if len(invalid) > 0 {
		return fmt.Errorf("Invalid --%.40s specification", slices.Min(invalid)) //nolint:staticcheck // Slurm's own words
	}
	return nil
}

// tasks is how many the job has. It has one node.
func (r Resources) tasks() int { return max(1, r.Numbers["ntasks"], r.Numbers["ntasks-per-node"]) }

func (r Resources) gpus() int {
	return max(r.GPUs["gres"], r.GPUs["gpus"], r.GPUs["gpus-per-node"], r.GPUs["gpus-per-task"]*r.tasks())
}

// options spells checked resources for sbatch.
func (r Resources) options() []string {
	options := []string{"--nodes=1", "--partition=" + strings.Join(r.Partitions, ",")}
	add := func(format string, args ...any) { options = append(options, "--"+fmt.Sprintf(format, args...)) }
	for _, name := range slices.Sorted(maps.Keys(r.Numbers)) {
		add("%s=%d", name, r.Numbers[name])
	}
	if r.GPUs["gpus-per-task"] > 0 && r.Numbers["ntasks"] == 0 { // or Slurm would derive a number that was not counted
		add("ntasks=%d", r.tasks())
	}
	for _, name := range slices.Sorted(maps.Keys(r.Choices)) {
		add("%s=%s", name, r.Choices[name])
	}
	for _, name := range switches {
		if r.Switches[name] {
			add("%s", name)
		}
	}
	for _, name := range GPUOptions {
		count := strings.TrimPrefix(r.GPUType+":"+strconv.Itoa(r.GPUs[name]), ":")
		if name == "gres" {
			count = "gpu:" + count
		}
		if r.GPUs[name] > 0 {
			add("%s=%s", name, count)
		}
	}
	if len(r.Array) > 0 {
		add("array=%s", strings.TrimSuffix(fmt.Sprintf("%s%%%d", r.Array, r.AtOnce), "%0"))
	}
	if len(r.After) > 0 {
		add("dependency=%s", r.dependencies())
	}
	if r.Warning != (Signal{}) {
		add("signal=B:%d@%d", carriers()[r.Warning], r.WarningSeconds)
	}
	return options
}

func (r Resources) dependencies() string {
	parts := make([]string, len(r.After))
	for i, d := range r.After {
		if parts[i] = d.Kind; d.Kind != "singleton" {
			parts[i] += ":" + d.Job.String()
		}
		if d.Kind == "after" && d.Minutes > 0 {
			parts[i] += "+" + strconv.Itoa(d.Minutes)
		}
	}
	if r.AfterAny {
		return strings.Join(parts, "?")
	}
	return strings.Join(parts, ",")
}

// ParseMinutes reads a time limit in any of Slurm's forms, and rounds it up. No limit is 0.
func ParseMinutes(text string) (minutes int, ok bool) {
	if slices.Contains([]string{"infinite", "unlimited", "-1"}, strings.ToLower(text)) {
		return 0, true
	}
	const minute, hour, day = 60, 3600, 86400
	days, clock, hasDays := strings.Cut(text, "-")
	parts, units := strings.Split(text, ":"), []int{minute, 1}
	if hasDays {
		parts, units = append([]string{days}, strings.Split(clock, ":")...), []int{day, hour, minute, 1}
	} else if len(parts) > 2 {
		units = []int{hour, minute, 1}
	}
	seconds := 0
	for i, part := range parts {
		n, err := strconv.ParseUint(part, 10, 31)
		if err != nil || i >= len(units) {
			return 0, false
		}
		seconds += int(n) * units[i]
	}
	return (seconds + minute - 1) / minute, true
}
