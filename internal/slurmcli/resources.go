package slurmcli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/jobs"
)

// The options that sbatch and srun share. Those in the last line of the first list change nothing for a job on one node.
const (
	jobOptions = `A|account= b|begin= D|chdir= comment= C|constraint= c|cpus-per-task= cpus-per-gpu= deadline= d|dependency= e|error= x|exclude=
		exclusive? export= G|gpus= gpus-per-node= gpus-per-task= gres= gres-flags= hint= H|hold i|input= J|job-name= mem= mem-per-cpu= mem-per-gpu=
		mincpus= nice? w|nodelist= N|nodes= n|ntasks= ntasks-per-core= ntasks-per-node= tasks-per-node= open-mode= o|output= s|oversubscribe
		p|partition= prefer= q|qos= Q|quiet reservation= signal= test-only threads-per-core= t|time= time-min= tmp=
		contiguous m|distribution= gpu-bind= mem-bind= k|no-kill? use-min-nodes v|verbose wckey=`
	refusedJobOptions = `acctg-freq= bb= bbf= cluster-constraint= M|clusters= container= container-id= S|core-spec= cores-per-socket= cpu-freq= delay-boot=
		B|extra-node-info= gid= gpu-freq= gpus-per-socket= L|licenses= mail-type= mail-user= mcs-label= network= F|nodefile= ntasks-per-gpu=
		ntasks-per-socket= O|overcommit power= priority= profile= propagate? reboot sockets-per-node= spread-job switches= thread-spec= tres-per-task= uid= x11?`
)

// invalidError is a value that cannot be read.
type invalidError string

func (name invalidError) Error() string { return "Invalid --" + string(name) + " specification" }

// resourcesOf turns options into all that Slurm will hear of them.
func resourcesOf(given options) (jobs.Resources, error) {
	r := jobs.Resources{Numbers: map[string]int{}, Choices: map[string]string{}, Switches: map[string]bool{}, GPUs: map[string]int{}}
	for i, o := range given {
		if slices.ContainsFunc(given[i+1:], func(later option) bool { return later.name == o.name }) {
			continue
		}
		if err := addResource(&r, o); err != nil {
			return r, err
		}
	}
	return r, r.Check()
}

func addResource(r *jobs.Resources, o option) (err error) {
	ok := true
	switch o.name {
	case "partition":
		r.Partitions = list(o.value)
	case "account", "qos", "reservation", "constraint", "prefer", "nodelist", "exclude", "begin", "deadline", "hint", "kill-on-invalid-dep", "gres-flags":
		if o.value != "" {
			r.Choices[o.name] = o.value
		}
	case "exclusive", "hold", "oversubscribe":
		r.Switches[o.name] = true
	case "requeue", "no-requeue":
		r.Switches["requeue"], r.Switches["no-requeue"] = o.name == "requeue", o.name == "no-requeue"
	case "ntasks", "ntasks-per-node", "tasks-per-node", "cpus-per-task", "cpus-per-gpu", "mincpus", "threads-per-core", "ntasks-per-core":
		n, isNumber := count(o.value)
		if !isNumber || n == 0 {
			return slurmError("Invalid numeric value %q for --%s.", o.value, o.name)
		}
		if o.name == "tasks-per-node" {
			o.name = "ntasks-per-node"
		}
		r.Numbers[o.name] = n
	case "nice":
		if r.Numbers[o.name] = 100; o.value != "" {
			r.Numbers[o.name], ok = count(o.value)
		}
	case "time", "time-min":
		r.Numbers[o.name], ok = jobs.ParseMinutes(o.value)
	case "mem", "mem-per-cpu", "mem-per-gpu":
		delete(r.Numbers, "mem")
		delete(r.Numbers, "mem-per-cpu")
		delete(r.Numbers, "mem-per-gpu")
		fallthrough
	case "tmp":
		r.Numbers[o.name], ok = megabytes(o.value)
	case "nodes":
		if least, _, _ := strings.Cut(o.value, "-"); least != "1" {
			return fmt.Errorf("--nodes=%s is not available in the sandbox, where a job has one node; use --nodes=1, or an array", o.value)
		}
	case "gres", "gpus", "gpus-per-node", "gpus-per-task":
		return addGPUs(r, o)
	case "array":
		if r.Array, r.AtOnce, ok = jobs.ParseIndexes(o.value); !ok {
			return slurmError("Batch job submission failed: Invalid job array specification")
		}
	case "dependency":
		if r.After, r.AfterAny, ok = parseDependencies(o.value); !ok {
			return slurmError("Batch job submission failed: Job dependency problem")
		}
	case "signal":
		r.Warning, r.WarningSeconds, err = parseWarning(o.value)
	case "open-mode":
		ok = strings.IndexAny(o.value, "aAtT") == 0
	}
	if !ok {
		return invalidError(o.name)
	}
	return err
}

func count(digits string) (int, bool) {
	n, err := strconv.ParseUint(digits, 10, 30)
	return int(n), err == nil
}

// megabytes reads a size such as 500 or 4G.
func megabytes(size string) (int, bool) {
	digits := strings.TrimRight(size, "KMGTBkmgtb")
	n, isNumber := count(digits)
	scale, isUnit := map[string]float64{"": 1, "K": 1.0 / 1024, "M": 1, "G": 1 << 10, "T": 1 << 20}[strings.TrimSuffix(strings.ToUpper(size[len(digits):]), "B")]
	return int(math.Ceil(float64(n) * scale)), isNumber && isUnit
}

// addGPUs reads [TYPE:]COUNT or, for --gres, gpu[:TYPE][:COUNT].
func addGPUs(r *jobs.Resources, o option) error {
	parts := strings.Split(strings.TrimPrefix(strings.TrimPrefix(o.value, "gres/"), "gres:"), ":")
	if o.name == "gres" {
		if o.value == "" || strings.EqualFold(o.value, "none") {
			return nil
		}
		if parts[0] != "gpu" || strings.Contains(o.value, ",") {
			return fmt.Errorf("--gres=%s is not available in the sandbox; it serves only gpu[:TYPE][:COUNT]", o.value)
		}
		parts = parts[1:]
	}
	n := 1
	if len(parts) > 0 {
		if given, isNumber := count(parts[len(parts)-1]); isNumber {
			n, parts = given, parts[:len(parts)-1]
		}
	}
	switch {
	case len(parts) > 1 || o.value == "":
		return invalidError(o.name)
	case len(parts) == 1 && r.GPUType != "" && r.GPUType != parts[0]:
		return errors.New("GPUs of several types are not available in the sandbox; ask for one")
	case len(parts) == 1:
		r.GPUType = parts[0]
	}
	r.GPUs[o.name] = n
	return nil
}

func parseDependencies(text string) (after []jobs.Dependency, isAny, ok bool) {
	isAny = strings.Contains(text, "?")
	for _, part := range list(strings.ReplaceAll(text, "?", ",")) {
		ids := strings.Split(part, ":")
		kind := "afterany"
		if _, isBareID := jobs.ParseRef(part); !isBareID {
			kind, ids = strings.ToLower(ids[0]), ids[1:]
		}
		if (kind == "singleton") != (len(ids) == 0) {
			return nil, false, false
		}
		if kind == "singleton" {
			after = append(after, jobs.Dependency{Kind: kind})
		}
		for _, id := range ids {
			id, delay, isDelayed := strings.Cut(id, "+")
			ref, isRef := jobs.ParseRef(id)
			minutes, isNumber := count(delay)
			if !isRef || isDelayed && !isNumber {
				return nil, false, false
			}
			after = append(after, jobs.Dependency{Kind: kind, Job: ref, Minutes: minutes})
		}
	}
	return after, isAny, !isAny || !strings.Contains(text, ",")
}

// parseWarning reads [B:]SIGNAL[@SECONDS].
func parseWarning(text string) (warning jobs.Signal, seconds int, err error) {
	if flags, rest, hasFlags := strings.Cut(text, ":"); hasFlags {
		if text = rest; strings.Contains(strings.ToUpper(flags), "B") {
			warning.Target = jobs.Shell
		}
	}
	name, when, hasTime := strings.Cut(text, "@")
	seconds, isNumber := count(when)
	if !hasTime {
		seconds = 60
	} else if !isNumber {
		return warning, 0, invalidError("signal")
	}
	warning.Name, err = servedSignal(name)
	return warning, seconds, err
}

// signalName spells a signal without SIG, however it was given.
func signalName(text string) string {
	if n, isNumber := count(text); isNumber {
		text = unix.SignalName(unix.Signal(n))
	}
	return strings.TrimPrefix(strings.ToUpper(text), "SIG")
}

func servedSignal(text string) (string, error) {
	if name := signalName(text); slices.Contains(jobs.Signals, name) {
		return name, nil
	}
	return "", fmt.Errorf("--signal=%s is not available in the sandbox; use one of %s", text, strings.Join(jobs.Signals, ", "))
}
