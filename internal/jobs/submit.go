package jobs

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/slurm"
)

// NodeCommand is the hidden command that a job runs. Its arguments are a Ledger and an Entry's Record.
const NodeCommand = "submitted-job"

const (
	// envVariable carries the submitter's environment, which may hold secrets, the way that Slurm carries any job's.
	envVariable = "AGENT_CONTAINER_JOB_ENV"
	// maxEnvBytes fits the kernel's limit on one variable, once it is encoded.
	maxEnvBytes   = 95 << 10
	maxLabelBytes = 16 << 10
)

func (s *Server) submit(ctx context.Context, job Job) Reply {
	s.submitting.Lock()
	defer s.submitting.Unlock()
	r, note, err := s.complete(ctx, job)
	if err != nil {
		return refusal(err)
	}
	// Jobs of one name get one real name, which --dependency=singleton needs.
	name := "agent-container-" + paths.Digest(filepath.Dir(string(s.Ledger)), job.Labels.Name)
	entry := Entry{
		Submitted: time.Now(), Labels: job.Labels, Name: name, Cluster: s.Slurm.Cluster(),
		IsArray: len(r.Array) > 0, Held: r.Switches["hold"], Each: costOfOne(r, s.partitions),
	}
	cost := Cost{}.plus(entry.Each, max(1, r.Array.Count()))
	var reply Reply
	err = s.Ledger.locked(ctx, func(b book) (err error) {
		if err = s.Caps.allows(b.Spent, cost); err != nil {
			return fmt.Errorf("%w\neach element counts as a job, with its CPUs and GPUs for the whole of its --time, here %d minute(s)", err, r.Numbers["time"])
		}
		if job.TestOnly {
			reply = s.sbatch(ctx, job, entry, append(r.options(), "--test-only"))
			return nil
		}
		b.Spent = b.Spent.plus(cost, 1)
		reply, err = s.enter(ctx, b, job, entry, r)
		return err
	})
	if err != nil {
		return refusal(err)
	}
	if reply.Code == 0 {
		reply.Err += note
	}
	return reply
}

// complete checks a job, and returns its resources with the partitions and the time limit filled in.
func (s *Server) complete(ctx context.Context, job Job) (r Resources, note string, err error) {
	r = job.Resources
	switch {
	case len(job.Env) > maxEnvBytes:
		return r, "", errors.New("the environment is too large to carry; unset some of it, or use --export")
	case len(fmt.Sprint(job.Labels)) > maxLabelBytes:
		return r, "", errors.New("the job's name, comment and paths are too long")
	}
	if err = cmp.Or(r.Check(), s.readPartitions(ctx)); err != nil {
		return r, "", err
	}
	usual := strings.FieldsFunc(s.Slurm.Programs.Getenv("SBATCH_PARTITION"), func(c rune) bool { return c == ',' })
	if r.Partitions, err = choosePartitions(r.Partitions, s.Partitions, usual, s.partitions); err != nil {
		return r, "", err
	}
	minutes, isFallback := timeLimit(r, s.partitions)
	if minutes == 0 {
		return r, "", errors.New("a job with no time limit would pass any --max-cpu-hours; give it a --time")
	}
	if isFallback {
		note = fmt.Sprintf("agent-container: the partition has no time limit, so this job gets %d minutes; --time sets another\n", minutes)
	}
	r.Numbers = map[string]int{}
	maps.Copy(r.Numbers, job.Resources.Numbers)
	r.Numbers["time"] = minutes

	var others []Ref
	for _, d := range r.After {
		if d.Kind != "singleton" {
			others = append(others, d.Job)
		}
	}
	if _, foreign := s.entriesOf(ctx, others); foreign != 0 {
		return r, "", fmt.Errorf("job %d is not of this project\nBatch job submission failed: Job dependency problem", foreign)
	}
	return r, note, nil
}

// readPartitions asks once for a run.
func (s *Server) readPartitions(ctx context.Context) error {
	if s.partitions != nil {
		return nil
	}
	var nodes Reply
	var beside sync.WaitGroup
	beside.Go(func() { nodes = s.call(ctx, "sinfo", "--noheader", "--all", "--exact", "--format="+nodeFormat) })
	shown := s.call(ctx, "scontrol", "--oneliner", "--all", "show", "partition")
	if beside.Wait(); shown.Code != 0 || nodes.Code != 0 {
		return fmt.Errorf("the partitions cannot be read, so the job cannot be counted: %s", strings.Trim(cmp.Or(shown.Err, nodes.Err), RefusalMark+"\n"))
	}
	s.partitions = parsePartitions(shown.Out, nodes.Out)
	return nil
}

// enter stores a job and submits it, with the ledger locked. The job runs only once it is in the ledger, so
// whatever fails or is killed on the way, nothing runs that was not counted.
func (s *Server) enter(ctx context.Context, b book, job Job, entry Entry, r Resources) (reply Reply, err error) {
	if len(b.Entries) == 0 {
		pruneLedgers(s.Ledger.Store())
		b.State, b.Uses = s.State, []string{s.Guest, s.Spec.Assets.Image, s.Spec.Assets.Agent}
		if err := jsonfile.WriteUnsynced(s.Ledger.SpecPath(), s.Spec); err != nil {
			return reply, err
		}
	}
	record, err := s.Ledger.newRecord(s.Spec, s.State)
	if err != nil {
		return reply, err
	}
	entry.Record = record.ID
	if reply = s.sbatch(ctx, job, entry, r.options()); reply.Code != 0 {
		return reply, record.Remove()
	}
	defer s.polls.forget()
	lines := strings.Split(strings.TrimSpace(reply.Out), "\n")
	id, _, _ := strings.Cut(lines[len(lines)-1], ";")
	if entry.ID, err = strconv.Atoi(id); err != nil {
		return reply, errors.Join(fmt.Errorf("sbatch gave no job id, but %q", reply.Out), record.Remove())
	}
	b.Entries = append(b.Entries, entry)
	if err = cmp.Or(entry.describe(record, id, Ref{ID: entry.ID, Elements: r.Array}.String()), record.LeaveToSlurm()); err == nil {
		err = s.Ledger.write(b)
	}
	if err != nil {
		s.call(ctx, "scancel", id)
		return reply, errors.Join(fmt.Errorf("the job could not be stored, so it is cancelled: %w", err), record.Remove())
	}
	return Reply{ID: entry.ID, Err: reply.Err}, nil
}

// sbatch runs the real one. Slurm follows links when it opens a log, so the log is out of the agent's reach.
func (s *Server) sbatch(ctx context.Context, job Job, entry Entry, options []string) Reply {
	encode := base64.StdEncoding.EncodeToString
	script := "#!/bin/sh\nexec " + console.QuoteSh(s.Guest, NodeCommand, string(s.Ledger), entry.Record) + " <<'.'\n" + encode(job.Script) + "\n.\n"
	client := slurm.Client{Programs: s.Slurm.Programs.With(map[string]string{envVariable: encode(job.Env)})}
	return replyOf(client.Call(ctx, script, slices.Concat([]string{"sbatch"}, options, []string{
		"--parsable", "--export=ALL", "--job-name=" + entry.Name, "--chdir=" + string(s.Ledger), "--output=slurm-%j.out", "--open-mode=truncate",
	})...))
}
