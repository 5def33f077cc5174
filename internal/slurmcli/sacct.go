package slurmcli

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/jobs"
)

var sacctSyntax = syntax{
	served: `A|accounts= L|allclusters X|allocations a|allusers b|brief M|clusters= delimiter= E|endtime= o|format= fields= e|helpformat j|jobs= local l|long
		name= noconvert n|noheader p|parsable P|parsable2 r|partition= q|qos= S|starttime= s|state= units= u|user= uid= v|verbose h|help`,
	refused: `x|associations= B|batch-script c|completion C|constraints= D|duplicates env-vars federation f|file= F|flags= g|gid= group= json I|ncpus= i|nnodes=
		N|nodelist= R|reason= k|timelimit-min= K|timelimit-max= T|truncate W|wckeys= whole-hetjob? yaml`,
}

// accountingWidths are those of Slurm's columns that are not 10. A negative one is aligned left.
var accountingWidths = map[string]int{
	"AveDiskRead": 14, "AveDiskWrite": 14, "Comment": 14, "Constraints": 19, "DerivedExitCode": 15, "Eligible": 19, "End": 19, "ExitCode": 8, "GID": 6,
	"Group": 9, "JobID": -12, "JobIDRaw": -12, "MaxDiskRead": 12, "MaxDiskWrite": 12, "NNodes": 8, "NodeList": 15, "NTasks": 8, "Reason": 22, "ReqCPUS": 8,
	"ReqNodes": 8, "Reservation": 20, "Start": 19, "Submit": 19, "TRESUsageInMax": 14, "TRESUsageInTot": 14, "UID": 6, "User": 9, "WorkDir": 20,
}

func (c command) sacct(args []string) error {
	given, words, err := c.parse(sacctSyntax, args)
	switch {
	case err != nil:
		return err
	case len(words) > 0:
		return slurmError("Unknown arguments:\n %s", words[0])
	case given.has("helpformat"):
		_, err = fmt.Fprintln(c.out, strings.Join(jobs.AccountingFields, "\n"))
		return err
	}
	var formats, ids []string
	for _, o := range given { // these add up
		switch o.name {
		case "format", "fields":
			formats = append(formats, o.value)
		case "brief":
			formats = append(formats, "JobID,State,ExitCode")
		case "long":
			formats = append(formats, "JobID,JobIDRaw,JobName,Partition,MaxVMSize,AveVMSize,MaxRSS,MaxRSSNode,AveRSS,AveCPU,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,ReqTRES,AllocTRES")
		case "jobs":
			ids = append(ids, list(o.value)...)
		}
	}
	format := cmp.Or(strings.Join(formats, ","), os.Getenv("SACCT_FORMAT"), "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode")
	if strings.EqualFold(format, "ALL") {
		format = strings.Join(jobs.AccountingFields, ",")
	}
	layout, invalid := newTable(format, jobs.AccountingFields, accountingWidths, given)
	if invalid != "" {
		return slurmError("Invalid field requested: %q", invalid)
	}
	request, steps := jobs.Request{Verb: jobs.Accounting}, []string{}
	for _, id := range ids {
		job, step, _ := strings.Cut(id, ".")
		ref, ok := jobs.ParseRef(job)
		if !ok {
			return exitError{code: 1, text: "sacct: fatal: Bad job/step specified: " + id + "\n"}
		}
		request.Refs, steps = append(request.Refs, ref), append(steps, step)
	}
	reply, err := c.ask(request)
	if err != nil {
		return err
	}
	wanted, err := accountingFilter(given, reply.Now, len(ids) > 0)
	if err != nil {
		return err
	}
	var shown []jobs.Row
	jobIsWanted := false
	for _, row := range reply.Rows {
		isStep := strings.Contains(row["JobID"], ".")
		if !isStep {
			jobIsWanted = wanted(row)
		}
		if jobIsWanted && (!isStep || !given.has("allocations")) && (len(ids) == 0 || isNamed(row, request.Refs, steps)) {
			shown = append(shown, inUnits(row, strings.ToUpper(given.get("units"))))
		}
	}
	layout.write(c.out, shown, !given.has("noheader"))
	return nil
}

// isNamed reports whether a row is of one of the jobs, and of the step that was given with it, if any.
func isNamed(row jobs.Row, refs []jobs.Ref, steps []string) bool {
	id, step, _ := strings.Cut(row["JobID"], ".")
	raw, _, _ := strings.Cut(row["JobIDRaw"], ".")
	own, _ := jobs.ParseRef(id)
	for i, ref := range refs {
		isJob := ref.Elements == nil && (ref.ID == own.ID || strconv.Itoa(ref.ID) == raw)
		isElement := ref.ID == own.ID && own.Elements.Count() == 1 && ref.Elements.Has(own.Elements[0].First)
		if (isJob || isElement) && (steps[i] == "" || steps[i] == step) {
			return true
		}
	}
	return false
}

// accountingFilter returns the test for a job's own row. With no ids and no --starttime, the jobs are today's.
func accountingFilter(given options, hostTime string, hasIDs bool) (func(jobs.Row) bool, error) {
	now, _ := time.Parse(jobs.TimeLayout, hostTime)
	start := "midnight"
	if hasIDs {
		start = "1970-01-01"
	}
	from, fromErr := parseMoment(cmp.Or(given.get("starttime"), start), now)
	to, toErr := parseMoment(cmp.Or(given.get("endtime"), "9999-01-01"), now)
	states, err := parseStates(given.get("state"))
	return func(row jobs.Row) bool {
		for name, field := range map[string]string{"accounts": "Account", "name": "JobName", "partition": "Partition", "qos": "QOS"} {
			if given.has(name) && !slices.Contains(list(given.get(name)), row[field]) {
				return false
			}
		}
		state, _, _ := strings.Cut(row["State"], " ")
		return (len(states) == 0 || slices.Contains(states, state)) && row["End"] >= from && row["Submit"] <= to // "Unknown" sorts after any time
	}, cmp.Or(fromErr, toErr, err)
}

// parseMoment spells a time as Slurm prints one.
func parseMoment(text string, now time.Time) (string, error) {
	midnight := now.Truncate(24 * time.Hour)
	if match := regexp.MustCompile(`^now(?:([+-]\d{1,9})(s|mi|h|d|w|)[a-z]*)?$`).FindStringSubmatch(strings.ToLower(text)); match != nil {
		n, _ := strconv.Atoi(match[1])
		seconds := map[string]int{"": 1, "s": 1, "mi": 60, "h": 3600, "d": 86400, "w": 7 * 86400}[match[2]]
		return time.Unix(now.Unix()+int64(n*seconds), 0).UTC().Format(jobs.TimeLayout), nil
	}
	if offset, isWord := map[string]time.Duration{"today": 0, "midnight": 0, "noon": 12, "tomorrow": 24}[strings.ToLower(text)]; isWord {
		return midnight.Add(offset * time.Hour).Format(jobs.TimeLayout), nil
	}
	for _, layout := range []string{jobs.TimeLayout, "2006-01-02T15:04", "2006-01-02T15", time.DateOnly, "01/02/06", "010206"} {
		if moment, err := time.Parse(layout, text); err == nil {
			return moment.Format(jobs.TimeLayout), nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if clock, err := time.Parse(layout, text); err == nil {
			return midnight.Format("2006-01-02T") + clock.Format(time.TimeOnly), nil
		}
	}
	return "", slurmError("Invalid time specification: %s", text)
}

// inUnits converts a row's sizes, as --units does.
func inUnits(row jobs.Row, unit string) jobs.Row {
	const units = "KMGTP"
	if len(unit) != 1 || !strings.Contains(units, unit) {
		return row
	}
	for _, field := range []string{"AveDiskRead", "AveDiskWrite", "AveRSS", "AveVMSize", "MaxDiskRead", "MaxDiskWrite", "MaxRSS", "MaxVMSize", "ReqMem"} {
		digits := strings.TrimRight(row[field], units)
		if size, err := strconv.ParseFloat(digits, 64); err == nil && digits != row[field] {
			size *= math.Pow(1024, float64(strings.Index(units, row[field][len(digits):])-strings.Index(units, unit)))
			if row[field] = fmt.Sprintf("%.2f%s", size, unit); size == math.Trunc(size) {
				row[field] = fmt.Sprintf("%.0f%s", size, unit)
			}
		}
	}
	return row
}

// sacctmgr lists the user's own accounts, which workflow managers check before they submit.
func (c command) sacctmgr(args []string) error {
	given, words, err := c.parse(syntax{served: `s|associations i|immediate n|noheader p|parsable P|parsable2 Q|quiet r|readonly h|help`}, args)
	if err != nil {
		return err
	}
	if len(words) < 2 || !slices.Contains([]string{"list", "show"}, words[0]) || !strings.HasPrefix(words[1], "user") && !strings.HasPrefix(words[1], "assoc") {
		return fmt.Errorf("the sandbox serves only `sacctmgr show associations` and `sacctmgr show user`, for your own accounts")
	}
	format := strings.Join(jobs.AccountFields, ",")
	for _, word := range words {
		if key, value, _ := strings.Cut(word, "="); strings.EqualFold(key, "format") {
			format = value
		}
	}
	layout, invalid := newTable(format, jobs.AccountFields, map[string]int{"QOS": 20, "DefaultQOS": 9}, given)
	if invalid != "" {
		return notServed("the field " + invalid)
	}
	reply, err := c.ask(jobs.Request{Verb: jobs.Accounts})
	if err == nil {
		layout.write(c.out, reply.Rows, !given.has("noheader"))
	}
	return err
}
