package doctor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/jsonfile"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/prepare"
	"github.com/agent-container/agent-container/internal/relay"
	"github.com/agent-container/agent-container/internal/slurm"
	"github.com/agent-container/agent-container/vendors"
)

// nodeCommand is the hidden command that calls AnswerFromNode.
const nodeCommand = "doctor-node"

// question is what a compute node needs in order to make the same checks.
type question struct {
	Settings approval.Stored `json:"settings"`
	Agent    string          `json:"agent"`
	Endpoint string          `json:"endpoint"`
}

// ExamineNode makes the checks in a job, as --slurm would submit it.
func ExamineNode(ctx context.Context, subject Subject, catalog vendors.Catalog, con console.Console) Report {
	report, err := askNode(ctx, subject, catalog, con)
	if err != nil {
		d := &doctor{}
		d.addError("node", Fail, err)
		return d.report
	}
	return report
}

func askNode(ctx context.Context, subject Subject, catalog vendors.Catalog, con console.Console) (Report, error) {
	approved := subject.Approved
	cfg, programs := approved.Config(), approved.Programs().With(approved.Carried())
	fetcher, err := prepare.NewFetcher(ctx, approved, con)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(cfg.DataDir, "doctor-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	file := filepath.Join(dir, "question.json")
	if err := jsonfile.Write(file, question{Settings: approved.Store(fetcher.Runtime().Engine.Name), Agent: subject.Agent.String(), Endpoint: subject.endpoint()}); err != nil {
		return nil, err
	}
	if relay.Wanted(cfg) && subject.Plan != nil {
		variables, stop, err := relay.Attend(approved.Host().With(approved.Carried()), catalog, subject.Plan)
		if err != nil {
			return nil, err
		}
		defer stop()
		programs = programs.With(variables)
	}
	con.Say("asking Slurm for a node; Ctrl-C gives up")
	var answer, said bytes.Buffer
	argv := slurm.Srun(append([]string{"--time=5"}, cfg.SlurmArgs...), false, fetcher.Runtime().Guest, nodeCommand, file)
	nothing, err := os.Open(os.DevNull)
	if err != nil {
		return nil, err
	}
	defer nothing.Close()
	if _, err := (slurm.Client{Programs: programs}).Attend(ctx, argv, console.Console{In: nothing, Out: &answer, Err: &said}); err != nil {
		return nil, err
	}
	for line := range bytes.Lines(answer.Bytes()) { // a site's prolog may print too
		var report Report
		if json.Unmarshal(line, &report) == nil && len(report) > 0 {
			return report, nil
		}
	}
	return nil, fmt.Errorf("the job gave no report: %s\ncheck slurm_args, and that --data-dir and --cache-dir are on shared filesystems", strings.TrimSpace(said.String()+answer.String()))
}

// AnswerFromNode is the compute node's half of ExamineNode.
func AnswerFromNode(ctx context.Context, file string, facts host.Facts, con console.Console) error {
	var asked question
	if err := jsonfile.Read(file, &asked); err != nil {
		return err
	}
	approved, err := asked.Settings.Restore(facts, "", plan.Task{})
	if err != nil {
		return err
	}
	catalog, err := vendors.Load(approved.Config().Dirs.Config)
	if err != nil {
		return err
	}
	agent, err := catalog.Get(asked.Agent)
	if err != nil {
		return err
	}
	d := newDoctor(Subject{Approved: approved, Agent: agent}, con)
	d.endpoint = asked.Endpoint
	d.add("name", OK, cmp.Or(facts.Env["SLURMD_NODENAME"], host.Node()), "")
	d.machine(ctx)
	for i := range d.report {
		d.report[i].Name = "node " + d.report[i].Name
	}
	return json.NewEncoder(con.Out).Encode(d.report)
}
