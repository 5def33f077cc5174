package launch

import (
	"context"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/config"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jobs"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/relay"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/sandbox"
	"github.com/agent-container/agent-container/internal/slurm"
	"github.com/agent-container/agent-container/internal/spec"
	"github.com/agent-container/agent-container/internal/wire"
)

// elementKey finds the *jobs.Element in the context of a run that is one.
type elementKey struct{}

// serveJobs answers the Slurm commands inside. What it returns sums up the jobs at exit.
func (e *execution) serveJobs(ctx context.Context, p *plan.Plan, attached *sandbox.Attachment) (report func() []string) {
	if !slices.Contains(p.Listeners, plan.Listener{Service: wire.SlurmService}) {
		return func() []string { return nil }
	}
	approved := e.ready.Approved
	// A relay ends with the job that it was made for.
	programs := approved.Programs().With(approved.Carried()).With(map[string]string{relay.Variable: ""})
	options := jobs.Options{
		Slurm:  slurm.Client{Programs: programs},
		Ledger: jobs.LedgerOf(runs.In(approved.Config().DataDir), string(e.record.Workspace), e.record.ID),
		Caps:   capsOf(approved.Config()), Partitions: approved.Config().Partitions,
		Spec:  jobSpec(e.ready.Spec),
		State: runs.State{Agent: e.record.Agent, Workspace: e.record.Workspace, Cwd: e.record.Cwd},
		Guest: e.ready.Runtime.Guest, User: approved.Host().User.Name,
	}
	if options.Element, _ = ctx.Value(elementKey{}).(*jobs.Element); options.Element != nil {
		options.Ledger = options.Element.Ledger
	}
	server := jobs.NewServer(options)
	if attached.Services == nil {
		attached.Services = map[string]func(net.Conn){}
	}
	attached.Services[wire.SlurmService] = func(conn net.Conn) { server.Serve(ctx, conn) }
	return func() []string {
		if server.Wait(); options.Element != nil {
			return nil
		}
		return server.Report(ctx)
	}
}

func capsOf(cfg *config.Config) jobs.Cost {
	return jobs.Cost{Jobs: int(cfg.MaxJobs.Value()), CPUHours: cfg.MaxCPUHours.Value(), GPUHours: cfg.MaxGPUHours.Value()}
}

// jobSpec is the run that each job is. It leaves out what belongs to the submitting host: its ports and its ssh agent.
func jobSpec(submitter spec.Spec) spec.Spec {
	cfg := *submitter.Settings.Config
	cfg.Publish, cfg.HostPorts, cfg.SSHAgent = nil, nil, nil
	if config.On(cfg.GPU) { // it gets those that Slurm gives it
		cfg.GPU = nil
	}
	job := spec.Spec{Format: submitter.Format, Settings: submitter.Settings, Agent: submitter.Agent, Assets: submitter.Assets}
	job.Settings.Config = &cfg
	job.Task = plan.Task{Exec: true, Args: []string{backend.GuestPath, wire.SlurmFlag, jobs.Runner}}
	return job
}

// SubmittedJob runs a job that an agent submitted, on its node. It returns the exit code of its script.
func SubmittedJob(ctx context.Context, ledger jobs.Ledger, entry string, facts host.Facts, con console.Console) (int, error) {
	element, facts, err := jobs.Arrive(ctx, ledger, entry, con.In, facts)
	if err != nil {
		return 0, err
	}
	record, err := element.Record()
	if err != nil {
		return 0, err
	}
	ctx, cancel := element.Linger(context.WithValue(ctx, elementKey{}, element))
	defer cancel()
	ready, err := prepare.Load(ctx, element.Spec, facts, con)
	if err == nil {
		err = element.CountRestart(ctx, capsOf(ready.Approved.Config()))
	}
	if err == nil {
		err = Run(ctx, ready, record, nil)
	} else {
		fail(record, err)
	}
	if err != nil && ctx.Err() == nil { // the job has no output file to say so
		_ = record.End(runs.Failed, []string{"the sandbox of a submitted job failed: " + err.Error()})
	}

	report, _ := record.Report()
	keepLog(record, element.Leave(), report)
	if element.IsNews(record.ID, report) && !record.IsOpen() { // a hundred elements must not each say the same
		record.LeaveUnseen()
	}
	if err != nil {
		return 0, err
	}
	return *record.ExitCode, nil
}

// keepLog adds what Slurm and the launcher said to a job's output, apart from the report, which the record has already.
func keepLog(record *runs.Run, said string, report []string) {
	for _, message := range report {
		var told strings.Builder
		console.Console{Err: &told}.Say("%s", message)
		said = strings.Replace(said, told.String(), "", 1)
	}
	output := record.OpenOutput(nil)
	_, _ = io.WriteString(output, said)
	_ = output.Close()
}

// SettleJobs ends the records of the jobs that left the queue without running.
func SettleJobs(ctx context.Context, store runs.Store, programs host.Programs) {
	jobs.Settle(ctx, store, programs)
}

// StopJobs cancels a run if it is a job that an agent submitted, and all the jobs that draw on its caps. It returns how many those were.
func StopJobs(ctx context.Context, programs host.Programs, record *runs.Run) (int, error) {
	store := runs.Store{Dir: filepath.Dir(record.Dir)}
	jobs.Settle(ctx, store, programs)
	defer jobs.Settle(ctx, store, programs)
	return jobs.Stop(ctx, record, programs)
}
