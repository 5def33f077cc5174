package slurmcli

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/agent-container/agent-container/internal/jobs"
)

var scancelSyntax = syntax{
	served: `A|account= b|batch M|clusters= ctld f|full H|hurry me n|name= jobname= w|nodelist= p|partition= q|qos= Q|quiet R|reservation= s|signal= t|state=
		u|user= v|verbose`,
	refused: `i|interactive sibling= wckey=`,
}

func (c command) scancel(args []string) error {
	given, words, err := c.parse(scancelSyntax, args)
	if err != nil {
		return err
	}
	if name, isGiven := given.lookup("jobname"); isGiven {
		given = append(given, option{"name", name})
	}
	refs, invalid := parseRefs(words...)
	request := jobs.Request{Verb: jobs.Cancel, Refs: refs}
	if strings.Contains(invalid, ".") {
		return notServed("cancelling the single step " + invalid)
	} else if invalid != "" {
		return slurmError("Invalid job id %s", invalid)
	}
	if name := given.get("signal"); name != "" && signalName(name) != "KILL" {
		if request.Signal.Name, err = servedSignal(name); err != nil {
			return err
		}
		if given.has("full") {
			request.Signal.Target = jobs.Everything
		} else if given.has("batch") {
			request.Signal.Target = jobs.Shell
		}
	}
	if slices.ContainsFunc([]string{"account", "me", "name", "nodelist", "partition", "qos", "reservation", "state", "user"}, given.has) {
		if request.Refs, err = c.chooseJobs(given, request.Refs); err != nil || len(request.Refs) == 0 {
			return err
		}
	} else if len(request.Refs) == 0 {
		return slurmError("No job identification provided")
	}
	return c.relay(request)
}

// chooseJobs names the jobs that pass scancel's filters, out of refs if there are any.
func (c command) chooseJobs(given options, refs []jobs.Ref) (chosen []jobs.Ref, err error) {
	states, statesErr := parseStates(given.get("state"))
	listed, err := c.ask(jobs.Request{Verb: jobs.Queue})
	if len(refs) > 0 {
		listed.Rows = pick(listed.Rows, refs)
	}
	for _, row := range filter(listed.Rows, given) {
		ref, _ := jobs.ParseRef(jobID(row))
		if !jobs.HasEnded(row["T"]) && (len(states) == 0 || slices.Contains(states, row["T"])) {
			chosen = append(chosen, ref)
		}
	}
	return chosen, cmp.Or(statesErr, err)
}

func (c command) scontrol(args []string) error {
	given, words, err := c.parse(syntax{served: `a|all M|clusters= d|details o|oneliner Q|quiet v|verbose h|help`, refused: `json yaml`}, args)
	if err != nil {
		return err
	}
	// Of these, only an id can hold an equals sign, as in `show jobid=12`.
	words = append(strings.Fields(strings.ReplaceAll(strings.Join(words, " "), "=", " ")), "", "")
	verb, entity, ids := strings.ToLower(words[0]), strings.ToLower(words[1]), words[1:]
	request := jobs.Request{Verb: map[string]jobs.Verb{"requeue": jobs.Requeue, "release": jobs.Release}[verb]}
	switch {
	case verb == "show" && strings.HasPrefix(entity, "hostname"): // a job has one node
		_, err = fmt.Fprintln(c.out, cmp.Or(words[2], currentVariables()["SLURM_JOB_NODELIST"]))
		return err
	case verb == "show" && strings.HasPrefix(entity, "job"):
		request.Verb, ids = jobs.Show, words[2:]
	case request.Verb == 0:
		return errors.New("the sandbox serves only `scontrol show job`, `show hostnames`, `requeue` and `release`; sinfo shows partitions and nodes")
	}
	var invalid string
	if request.Refs, invalid = parseRefs(ids...); invalid != "" || len(request.Refs) == 0 && request.Verb != jobs.Show {
		return slurmError("Invalid job id specified %s", invalid)
	}
	reply, err := c.ask(request)
	if err != nil {
		return err
	}
	if request.Verb == jobs.Show && reply.Out == "" {
		reply.Out = "No jobs in the system\n"
	} else if given.has("oneliner") {
		reply.Out = strings.ReplaceAll(regexp.MustCompile(`\n {3}`).ReplaceAllString(reply.Out, " "), "\n\n", "\n")
	}
	fmt.Fprint(c.err, reply.Err)
	_, err = fmt.Fprint(c.out, reply.Out)
	return err
}

var sinfoSyntax = syntax{
	served: `a|all M|clusters= d|dead e|exact o|format= O|Format= hide R|list-reasons local l|long noconvert N|Node n|nodes= h|noheader p|partition=
		r|responding S|sort= t|states= s|summarize v|verbose`,
	refused: `federation i|iterate= json T|reservation yaml`,
}

func (c command) sinfo(args []string) error {
	exported, _ := fromVariables(sinfoSyntax, "SINFO_", map[string]string{"FORMAT": "format", "PARTITION": "partition", "SORT": "sort"})
	given, _, err := c.parse(sinfoSyntax, args)
	if err != nil {
		return err
	}
	given = append(exported, given...)
	query := jobs.NodeQuery{Switches: slices.DeleteFunc(slices.Clone(jobs.NodeSwitches), func(name string) bool { return !given.has(name) }), Choices: map[string]string{}}
	for _, name := range []string{"partition", "nodes", "states", "sort"} {
		if value := given.get(name); value != "" {
			query.Choices[name] = value
		}
	}
	columns, ok := parseFormat(given.get("format"))
	if query.ByName = given.has("Format"); query.ByName {
		columns = parseNamedFormat(given.get("Format"))
	} else if given.has("format") && !ok || given.get("format") == "%all" {
		return slurmError("Invalid node format specification: %s", given.get("format"))
	}
	for _, c := range columns {
		query.Fields = append(query.Fields, c.field)
	}
	if len(columns) == 0 {
		return c.relay(jobs.Request{Verb: jobs.Nodes, Nodes: query})
	}
	reply, err := c.ask(jobs.Request{Verb: jobs.Nodes, Nodes: query})
	if err != nil {
		return err
	}
	fmt.Fprint(c.err, reply.Err)
	for line := range strings.Lines(reply.Out) {
		if values := strings.Split(strings.TrimSuffix(line, "\n"), jobs.Separator); len(values) == len(columns) {
			line = layOut(columns, func(i int) string { return values[i] })
		}
		fmt.Fprint(c.out, line)
	}
	return nil
}
