package jobs

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// fallbackMinutes is the time limit of a job for which neither the agent nor the partition has one.
const fallbackMinutes = 60

// Cost is what jobs have asked for, or may ask for.
type Cost struct {
	Jobs     int     `json:"jobs"`
	CPUHours float64 `json:"cpu_hours"`
	GPUHours float64 `json:"gpu_hours"`
}

func (c Cost) plus(other Cost, times int) Cost {
	return Cost{c.Jobs + other.Jobs*times, c.CPUHours + other.CPUHours*float64(times), c.GPUHours + other.GPUHours*float64(times)}
}

func hours(h float64) string { return strconv.FormatFloat(math.Round(h*100)/100, 'f', -1, 64) }

// allows says which cap, if any, has no room for more beside what is spent.
func (c Cost) allows(spent, more Cost) error {
	const rounding = 1e-9
	for _, limit := range []struct {
		unit, flag        string
		most, spent, more float64
	}{
		{"job(s)", "--max-jobs", float64(c.Jobs), float64(spent.Jobs), float64(more.Jobs)},
		{"GPU hour(s)", "--max-gpu-hours", c.GPUHours, spent.GPUHours, more.GPUHours},
		{"CPU hour(s)", "--max-cpu-hours", c.CPUHours, spent.CPUHours, more.CPUHours},
	} {
		if limit.more > 0 && limit.spent+limit.more > limit.most+rounding {
			return fmt.Errorf("this asks for %s %s, and the run has %s left of its cap of %s; ask for less, or have the user raise %s",
				hours(limit.more), limit.unit, hours(max(0, limit.most-limit.spent)), hours(limit.most), limit.flag)
		}
	}
	return nil
}

// partition is what decides the cost of a job there. Zero means that there is no such limit or default.
type partition struct {
	isDefault, wholeNodes       bool
	defaultMinutes, maxMinutes  int
	cpusPerGPU, maxMemoryPerCPU int
	// nodeCPUs and nodeGPUs are those of its largest node.
	nodeCPUs, nodeGPUs int
}

// nodeFormat is the output of sinfo that parsePartitions reads.
const nodeFormat = "%R %c %G"

// parsePartitions reads the output of `scontrol --oneliner show partition`, and that of sinfo.
func parsePartitions(shown, nodes string) map[string]partition {
	all := map[string]partition{}
	for line := range strings.Lines(shown) {
		values := map[string]string{}
		for field := range strings.FieldsSeq(strings.ReplaceAll(strings.ReplaceAll(line, "JobDefaults=", ""), ",", " ")) {
			key, value, _ := strings.Cut(field, "=")
			values[key] = value
		}
		p := partition{isDefault: values["Default"] == "YES", wholeNodes: values["OverSubscribe"] == "EXCLUSIVE" || values["Exclusive"] == "NODE"}
		p.defaultMinutes, _ = ParseMinutes(values["DefaultTime"])
		p.maxMinutes, _ = ParseMinutes(values["MaxTime"])
		p.cpusPerGPU, _ = strconv.Atoi(values["DefCpuPerGPU"])
		p.maxMemoryPerCPU, _ = strconv.Atoi(values["MaxMemPerCPU"])
		if name := values["PartitionName"]; name != "" {
			all[name] = p
		}
	}
	gpu := regexp.MustCompile(`(?:^|,)gpu:(?:[^:,(]+:)*(\d+)`)
	for line := range strings.Lines(nodes) {
		var name, cpus, gres string
		_, _ = fmt.Sscan(line, &name, &cpus, &gres)
		count, _ := strconv.Atoi(strings.TrimSuffix(cpus, "+"))
		gpus := 0
		for _, match := range gpu.FindAllStringSubmatch(gres, -1) {
			n, _ := strconv.Atoi(match[1])
			gpus += n
		}
		if p, known := all[name]; known {
			p.nodeCPUs, p.nodeGPUs = max(p.nodeCPUs, count), max(p.nodeGPUs, gpus)
			all[name] = p
		}
	}
	return all
}

// choosePartitions returns those that a job goes to. With none allowed, only the usual ones are.
func choosePartitions(asked, allowed, usual []string, known map[string]partition) ([]string, error) {
	for name, p := range known {
		if p.isDefault && len(usual) == 0 {
			usual = []string{name}
		}
	}
	if len(allowed) == 0 {
		allowed = usual
	}
	if len(asked) == 0 {
		asked = slices.DeleteFunc(slices.Clone(usual), func(name string) bool { return !slices.Contains(allowed, name) })
	}
	if len(asked) == 0 && len(allowed) > 0 {
		asked = allowed[:1]
	}
	if len(asked) == 0 {
		return nil, fmt.Errorf("this cluster has no default partition; have the user allow one with --partitions")
	}
	for _, name := range asked {
		if _, exists := known[name]; !exists {
			return nil, fmt.Errorf("invalid partition specified: %s\nBatch job submission failed: Invalid partition name specified", name)
		}
		if !slices.Contains(allowed, name) {
			return nil, fmt.Errorf("this run may not use the partition %s; use %s, or have the user add --partitions %[1]s", name, strings.Join(allowed, " or "))
		}
	}
	return asked, nil
}

// timeLimit is the limit that a job is submitted with, so that it is never longer than was counted.
// It is 0 if the job asks for no limit, and the partition has none.
func timeLimit(r Resources, known map[string]partition) (minutes int, isFallback bool) {
	minutes, given := r.Numbers["time"]
	for _, name := range r.Partitions {
		if p := known[name]; !given {
			minutes = cmp.Or(minutes, p.defaultMinutes, p.maxMinutes)
		} else {
			minutes = cmp.Or(minutes, p.maxMinutes)
		}
	}
	if minutes == 0 && !given {
		return fallbackMinutes, true
	}
	return minutes, false
}

// costOfOne is the cost of one element, in the dearest of its partitions.
func costOfOne(r Resources, known map[string]partition) Cost {
	n := func(name string) float64 { return float64(r.Numbers[name]) }
	takesNode := r.Switches["exclusive"]
	for name, size := range r.Numbers {
		takesNode = takesNode || strings.HasPrefix(name, "mem") && size == 0 // which means all of it
	}
	cost := Cost{Jobs: 1}
	for _, name := range r.Partitions {
		p, gpus := known[name], float64(r.gpus())
		cpus := max(float64(r.tasks())*max(1, n("cpus-per-task")), n("mincpus"), gpus*n("cpus-per-gpu"))
		if n("cpus-per-task")+n("cpus-per-gpu") == 0 {
			cpus = max(cpus, gpus*float64(p.cpusPerGPU))
		}
		if p.maxMemoryPerCPU > 0 { // Slurm adds CPUs until the memory fits
			cpus = max(cpus, math.Ceil(max(n("mem"), cpus*n("mem-per-cpu"), gpus*n("mem-per-gpu"))/float64(p.maxMemoryPerCPU)))
		}
		if takesNode || p.wholeNodes {
			cpus, gpus = max(cpus, float64(p.nodeCPUs)), max(gpus, float64(p.nodeGPUs))
		}
		cost.CPUHours, cost.GPUHours = max(cost.CPUHours, cpus*n("time")/60), max(cost.GPUHours, gpus*n("time")/60)
	}
	return cost
}
