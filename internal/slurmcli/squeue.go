package slurmcli

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/jobs"
)

var squeueSyntax = syntax{
	served: `A|account= a|all r|array M|clusters= o|format= O|Format= hide i|iterate= j|jobs? local l|long me n|name= noconvert h|noheader w|nodelist=
		p|partition= q|qos= R|reservation= S|sort= start t|states= u|user= v|verbose`,
	refused: `array-unique federation json L|licenses= P|priority sibling s|steps? yaml`,
}

const (
	usualFormat = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
	longFormat  = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
	startFormat = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
)

// queueFields has each field's letter, its heading, and its names for --Format.
const queueFields = `a ACCOUNT account; A JOBID jobid; b TRES_PER_NODE tres-per-node gres; B EXEC_HOST batchhost; c MIN_CPUS mincpus; C CPUS numcpus;
	d MIN_TMP_DISK mintmpdisk; D NODES numnodes; e END_TIME endtime; E DEPENDENCY dependency; f FEATURES feature; F ARRAY_JOB_ID arrayjobid;
	g GROUP groupname; G GROUP groupid; h OVER_SUBSCRIBE oversubscribe; H SOCKETS_PER_NODE sockets; i JOBID jobarrayid; I CORES_PER_SOCKET cores;
	j NAME name; J THREADS_PER_CORE threads; k COMMENT comment; K ARRAY_TASK_ID arraytaskid; l TIME_LIMIT timelimit; L TIME_LEFT timeleft;
	m MIN_MEMORY minmemory; M TIME timeused; n REQ_NODES reqnodes; N NODELIST nodelist; o COMMAND command; O CONTIGUOUS contiguous; p PRIORITY priority;
	P PARTITION partition; q QOS qos; Q PRIORITY prioritylong; r REASON reason; R NODELIST(REASON) reasonlist; S START_TIME starttime; t ST statecompact;
	T STATE state; u USER username; U UID userid; v RESERVATION reservation; V SUBMIT_TIME submittime; w WCKEY wckey; W LICENSES licenses;
	x EXC_NODES excnodes; X CORE_SPEC corespec; y NICE nice; Y SCHEDNODES schednodes; z S:C:T sct; Z WORK_DIR workdir`

// queueField finds one by its letter or its name.
func queueField(word string) (letter, heading string) {
	for field := range strings.SplitSeq(queueFields, ";") {
		if words := strings.Fields(field); words[0] == word || slices.Contains(words[2:], strings.ToLower(word)) {
			return words[0], words[1]
		}
	}
	return "", ""
}

// stateCodes are the short forms of the states.
var stateCodes = map[string]string{
	"BF": "BOOT_FAIL", "CA": "CANCELLED", "CD": "COMPLETED", "CF": "CONFIGURING", "CG": "COMPLETING", "DL": "DEADLINE", "F": "FAILED", "NF": "NODE_FAIL",
	"OOM": "OUT_OF_MEMORY", "PD": "PENDING", "PR": "PREEMPTED", "R": "RUNNING", "RD": "RESV_DEL_HOLD", "RF": "REQUEUE_FED", "RH": "REQUEUE_HOLD",
	"RQ": "REQUEUED", "RS": "RESIZING", "RV": "REVOKED", "S": "SUSPENDED", "SE": "SPECIAL_EXIT", "SI": "SIGNALING", "SO": "STAGE_OUT", "ST": "STOPPED", "TO": "TIMEOUT",
}

func parseStates(text string) (states []string, err error) {
	all := slices.Collect(maps.Values(stateCodes))
	for _, word := range list(text) {
		state := cmp.Or(stateCodes[strings.ToUpper(word)], strings.ToUpper(word))
		if state == "ALL" {
			return all, nil
		} else if !slices.Contains(all, state) {
			return nil, slurmError("Invalid job state specified: %s", word)
		}
		states = append(states, state)
	}
	return states, nil
}

// pendingElements are those that a row stands for, if it is the part of an array that has not started. One that has is a list of one.
func pendingElements(row jobs.Row) jobs.Indexes {
	if elements, _, ok := jobs.ParseIndexes(row["K"]); ok {
		return elements
	}
	return nil
}

func with(row jobs.Row, field, value string) jobs.Row {
	row = maps.Clone(row)
	row[field] = value
	return row
}

// pick returns the rows that refs name. Of a pending array, it makes a row for each element that is named.
func pick(rows []jobs.Row, refs []jobs.Ref) (picked []jobs.Row) {
	for _, row := range rows {
		var named jobs.Indexes
		whole := false
		for _, ref := range refs {
			id := strconv.Itoa(ref.ID)
			if whole = whole || ref.Elements == nil && (id == row["F"] || id == row["A"]); id == row["F"] {
				named = append(named, ref.Elements...)
			}
		}
		if whole {
			picked = append(picked, row)
		} else if named != nil {
			picked = append(picked, expand(row, named.Has)...)
		}
	}
	return picked
}

func expand(row jobs.Row, wanted func(index int) bool) (rows []jobs.Row) {
	for index := range pendingElements(row).All {
		if wanted(index) {
			rows = append(rows, with(row, "K", strconv.Itoa(index)))
		}
	}
	return rows
}

// jobID is the row's id as %i shows it.
func jobID(row jobs.Row) string {
	if _, isOne := count(row["K"]); isOne {
		return row["F"] + "_" + row["K"]
	} else if pendingElements(row) != nil {
		return row["F"] + "_[" + row["K"] + "]"
	}
	return row["A"]
}

// filter keeps the rows that the options which squeue and scancel share ask for.
func filter(rows []jobs.Row, given options) []jobs.Row {
	return slices.DeleteFunc(rows, func(row jobs.Row) bool {
		for name, letters := range map[string]string{"account": "a", "name": "j", "nodelist": "N", "partition": "P", "qos": "q", "reservation": "v", "user": "uU"} {
			wanted, matches := list(given.get(name)), false
			for letter := range strings.SplitSeq(letters, "") {
				matches = matches || slices.Contains(wanted, row[letter]) || name == "partition" && slices.ContainsFunc(list(row[letter]), func(p string) bool { return slices.Contains(wanted, p) })
			}
			if len(wanted) > 0 && !matches && (name != "user" || !slices.Contains(wanted, os.Getenv("USER"))) {
				return true
			}
		}
		return false
	})
}

func (c command) squeue(args []string) error {
	exported, _ := fromVariables(squeueSyntax, "SQUEUE_", map[string]string{"FORMAT": "format", "SORT": "sort", "STATES": "states", "PARTITION": "partition"})
	given, words, err := c.parse(squeueSyntax, args)
	if err != nil {
		return err
	}
	given = append(exported, given...)
	if len(words) > 0 && !given.has("jobs") {
		return slurmError("Unrecognized option: %s", words[0])
	}
	refs, invalid := parseRefs(append(words, given.get("jobs"))...)
	if invalid != "" {
		return slurmError("Invalid job id: %s", invalid)
	}
	if given.has("start") && !given.has("states") {
		given = append(given, option{"states", "PD"})
	}
	states, err := parseStates(given.get("states"))
	if err != nil {
		return err
	}
	columns, err := queueColumns(given)
	if err != nil {
		return err
	}
	for {
		if err := c.listQueue(given, refs, states, columns); err != nil {
			return err
		}
		seconds, _ := count(given.get("iterate"))
		if seconds == 0 {
			return nil
		}
		fmt.Fprintln(c.out)
		time.Sleep(time.Duration(seconds) * time.Second)
	}
}

func queueColumns(given options) (columns []column, err error) {
	format := usualFormat
	if given.has("start") {
		format = startFormat
	} else if given.has("long") {
		format = longFormat
	}
	if format = cmp.Or(given.get("format"), format); format == "%all" {
		format = "%i|%" + strings.Join(strings.Split(jobs.QueueFields, ""), "|%")
	}
	columns, ok := parseFormat(format)
	if given.has("Format") {
		columns, ok = parseNamedFormat(given.get("Format")), true
	}
	if !ok {
		return nil, slurmError("Invalid job format specification: %s", format)
	}
	for i, c := range columns {
		if columns[i].field, _ = queueField(c.field); columns[i].field == "" {
			return nil, notServed("the field " + c.field)
		}
	}
	return columns, nil
}

func (c command) listQueue(given options, refs []jobs.Ref, states []string, columns []column) error {
	reply, err := c.ask(jobs.Request{Verb: jobs.Queue})
	if err != nil {
		return err
	}
	rows := reply.Rows
	if len(refs) == 1 && len(pick(rows, []jobs.Ref{{ID: refs[0].ID}})) == 0 {
		return exitError{code: 1, text: "slurm_load_jobs error: Invalid job id specified\n"}
	} else if len(refs) > 0 {
		rows = pick(rows, refs)
	}
	var shown []jobs.Row
	for _, row := range filter(rows, given) {
		switch {
		case len(states) == 0 && jobs.HasEnded(row["T"]), len(states) > 0 && !slices.Contains(states, row["T"]):
		case given.has("array") && pendingElements(row) != nil:
			shown = append(shown, expand(row, func(int) bool { return true })...)
		default:
			shown = append(shown, row)
		}
	}
	for _, row := range shown {
		row["i"] = jobID(row)
	}
	sortRows(shown, given.get("sort"))
	var text strings.Builder
	if !given.has("noheader") {
		if now, _ := time.Parse(jobs.TimeLayout, reply.Now); given.has("long") || given.has("iterate") {
			text.WriteString(now.Format("Mon Jan 02 15:04:05 2006\n"))
		}
		text.WriteString(layOut(columns, func(i int) string { _, heading := queueField(columns[i].field); return heading }))
	}
	for _, row := range shown {
		text.WriteString(layOut(columns, func(i int) string { return row[columns[i].field] }))
	}
	_, err = fmt.Fprint(c.out, text.String())
	return err
}

// sortRows orders by a list of letters. A minus before one reverses it.
func sortRows(rows []jobs.Row, order string) {
	keys := list(strings.ReplaceAll(order, "i", "F"))
	slices.SortStableFunc(rows, func(a, b jobs.Row) int {
		for _, key := range keys {
			letter := strings.TrimLeft(key, "+-")
			x, y := a[letter], b[letter]
			result := cmp.Compare(x, y)
			if strings.Trim(x+y, "0123456789:-") == "" { // numbers and times
				result = cmp.Or(cmp.Compare(len(x), len(y)), result)
			}
			if result != 0 && key[0] == '-' {
				return -result
			} else if result != 0 {
				return result
			}
		}
		return 0
	})
}
