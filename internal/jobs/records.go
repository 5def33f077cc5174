package jobs

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/slurm"
	"github.com/agent-container/agent-container/internal/spec"
)

// Files in a job's record.
const (
	// begunName is in an array's once an element has a record of its own.
	begunName = "begun"
	// targetName is a link to "ID on CLUSTER". The state's id is not enough: the last element of an array has
	// that of the whole, and clusters may share a home.
	targetName = "slurm-target"
)

func (l Ledger) newRecord(described spec.Spec, state runs.State) (*runs.Run, error) {
	state.Status, state.SubmittedBy = runs.Queued, l.Run()
	return l.Store().Create(described, state)
}

// describe says in a record which job it is. id is for Slurm, and shown for people.
func (e Entry) describe(record *runs.Run, id, shown string) error {
	record.Job, record.Summary = id, fmt.Sprintf("job %.60s: %.100s", shown, console.Line(e.Labels.Name))
	return cmp.Or(os.Symlink(id+" on "+e.Cluster, filepath.Join(record.Dir, targetName)), record.Save())
}

func targetOf(record *runs.Run) (id, cluster string) {
	target, _ := os.Readlink(filepath.Join(record.Dir, targetName))
	id, cluster, _ = strings.Cut(target, " on ")
	return id, cluster
}

// waiting returns the record that stands for the submission while it is queued, or nil.
func (e Entry) waiting() *runs.Run {
	store := e.ledger.Store()
	if first, err := runs.Open(filepath.Join(store.Dir, e.Record)); err == nil && first.IsLeftToSlurm() {
		return first
	}
	for _, record := range store.Opened() {
		if record.SubmittedBy == e.ledger.Run() && record.Job == strconv.Itoa(e.ID) && record.IsLeftToSlurm() {
			return record
		}
	}
	return nil
}

// listAgain gives a requeued job a record, so that ps shows it and stop ends it. It runs without one too.
func (e Entry) listAgain(described spec.Spec, state runs.State) {
	if e.waiting() != nil {
		return
	}
	id := strconv.Itoa(e.ID)
	if record, err := e.ledger.newRecord(described, state); err == nil && cmp.Or(e.describe(record, id, id), record.LeaveToSlurm()) != nil {
		_ = record.Remove()
	}
}

// Settle ends the records of the jobs that have left the queue with no launcher to say so. It asks Slurm only if there may be one.
func Settle(ctx context.Context, store runs.Store, programs host.Programs) {
	waiting := slices.DeleteFunc(store.Opened(), func(record *runs.Run) bool { return !record.IsLeftToSlurm() })
	if len(waiting) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	client := slurm.Client{Programs: programs}
	listed, err := client.Call(ctx, "", "squeue", "--noheader", "--all", ownJobs(), "--format=%F")
	if err != nil || listed.Code != 0 {
		return
	}
	cluster, queued := client.Cluster(), strings.Fields(listed.Out)
	for _, record := range waiting {
		_, its := targetOf(record)
		switch {
		case slices.Contains(queued, record.Job) || its != cluster || !record.Reload().IsLeftToSlurm():
		case paths.Exists(filepath.Join(record.Dir, begunName)):
			_ = record.Remove()
		default:
			record.Error = "the job left the queue before it began"
			log := filepath.Join(string(LedgerOf(store, string(record.Workspace), record.SubmittedBy)), "slurm-"+record.Job+".out")
			if said, _ := os.ReadFile(log); len(said) > 0 {
				record.Error += fmt.Sprintf(": %.2000s", strings.TrimSpace(string(said)))
			}
			if record.End(runs.Failed, nil) == nil {
				record.Close()
			}
		}
	}
}

// Stop cancels a run if it is a job, and the jobs that draw on its caps. It returns how many submissions and elements that were.
func Stop(ctx context.Context, run *runs.Run, programs host.Programs) (int, error) {
	client := slurm.Client{Programs: programs}
	var ids []string
	for _, record := range (runs.Store{Dir: filepath.Dir(run.Dir)}).Opened() {
		id, cluster := targetOf(record)
		if id == "" || record.ID != run.ID && record.SubmittedBy != run.ID || !record.IsLive() {
			continue
		}
		if cluster != client.Cluster() {
			return 0, fmt.Errorf("job %s is on the cluster %q; stop it from there", id, cluster)
		}
		ids = append(ids, id)
	}
	if len(ids) == 0 {
		return 0, nil
	}
	result, err := client.Call(ctx, "", append([]string{"scancel", "--quiet"}, ids...)...)
	if err == nil && result.Code != 0 {
		err = fmt.Errorf("the jobs could not be cancelled: %s", strings.TrimSpace(result.Err))
	}
	return len(ids), err
}

// Report sums up the jobs of a run at its end, if it has any.
func (s *Server) Report(ctx context.Context) []string {
	b, _ := s.Ledger.read()
	if len(b.Entries) == 0 {
		return nil
	}
	line := fmt.Sprintf("the run submitted %d Slurm job(s), which asked for %s CPU hour(s) and %s GPU hour(s)", b.Spent.Jobs, hours(b.Spent.CPUHours), hours(b.Spent.GPUHours))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	s.polls.forget()
	listed, states := s.queue(ctx), map[string]int{}
	goOn := listed.Code != 0
	for _, row := range listed.Rows {
		if slices.ContainsFunc(b.Entries, func(entry Entry) bool { return entry.ID == number(row["F"]) }) {
			elements, _, ok := ParseIndexes(row["K"])
			if !ok {
				elements = nil
			}
			states[row["T"]] += max(1, elements.Count())
			goOn = goOn || !HasEnded(row["T"])
		}
	}
	var counts []string
	forgotten := b.Spent.Jobs
	for state, count := range states {
		forgotten -= count
		counts = append(counts, fmt.Sprint(count, " ", strings.ToLower(strings.ReplaceAll(state, "_", " "))))
	}
	if slices.Sort(counts); forgotten > 0 && listed.Code == 0 {
		counts = append(counts, fmt.Sprint(forgotten, " ended earlier"))
	}
	if len(counts) > 0 {
		line += ": " + strings.Join(counts, ", ")
	}
	if goOn {
		line += fmt.Sprintf("\nthey go on without it; `agent-container ps` shows them, and `agent-container stop %s` ends them", s.Ledger.Run())
	}
	return []string{line}
}
