package jobs

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// AccountingFields are those of sacct that a Row of the accounting has. Every Slurm since 20.11 knows them.
var AccountingFields = strings.Fields(`Account AllocCPUS AllocNodes AllocTRES AveCPU AveDiskRead AveDiskWrite AveRSS AveVMSize Cluster Comment
	Constraints CPUTime CPUTimeRAW DerivedExitCode Elapsed ElapsedRaw Eligible End ExitCode GID Group JobID JobIDRaw JobName MaxDiskRead MaxDiskWrite
	MaxRSS MaxRSSNode MaxVMSize NCPUS NNodes NodeList NTasks Partition Priority QOS Reason ReqCPUS ReqMem ReqNodes ReqTRES Reservation Start State
	Submit Suspended SystemCPU Timelimit TimelimitRaw TotalCPU TRESUsageInMax TRESUsageInTot UID User UserCPU WorkDir`)

// AccountFields are those of sacctmgr that a Row of the user's accounts has.
var AccountFields = []string{"Cluster", "Account", "User", "Partition", "QOS", "DefaultQOS"}

// submissionOf is the id of the job or array that a row of the accounting belongs to.
func submissionOf(row Row) int {
	id := row["JobID"] + "."
	return number(id[:strings.IndexAny(id, "_.")])
}

// account lists the jobs that refs name, or else all of the project's, with their steps.
func (s *Server) account(ctx context.Context, refs []Ref) Reply {
	reply := s.polls.ask(question{verb: Accounting}, func() Reply { return s.readAccounting(ctx) })
	if len(refs) == 0 {
		return reply
	}
	wanted := map[int]bool{}
	for _, ref := range refs {
		wanted[ref.ID] = true
	}
	reply.Rows = slices.DeleteFunc(slices.Clone(reply.Rows), func(row Row) bool {
		raw, _, _ := strings.Cut(row["JobIDRaw"], ".")
		return !wanted[submissionOf(row)] && !wanted[number(raw)]
	})
	return reply
}

// readAccounting asks about all the jobs that may still change, so that a loop over many jobs makes one call.
func (s *Server) readAccounting(ctx context.Context) (reply Reply) {
	s.accounting.Lock()
	defer s.accounting.Unlock()
	entries := s.Ledger.projectEntries()
	ids, current := slices.Sorted(maps.Keys(entries)), map[int][]Row{}
	var unsettled []string
	for _, id := range ids {
		if s.settled[id] == nil {
			unsettled = append(unsettled, strconv.Itoa(id))
		}
	}
	const perCall = 5000 // within the kernel's limit on one argument
	for some := range slices.Chunk(unsettled, perCall) {
		listed := s.call(ctx, "sacct", "--noheader", "--parsable2", "--delimiter="+Separator, ownJobs(),
			"--format="+strings.Join(AccountingFields, ","), "--jobs="+strings.Join(some, ","))
		if listed.Code != 0 {
			return Reply{Err: listed.Err, Code: listed.Code}
		}
		isOurs := false
		for _, row := range parseRows(listed.Out, Separator, AccountingFields) {
			entry := entries[submissionOf(row)]
			if !strings.Contains(row["JobID"], ".") { // steps follow their job
				isOurs = entry.ID != 0 && row["JobName"] == entry.Name
				row["JobName"], row["WorkDir"], row["Comment"] = entry.Labels.Name, entry.Labels.Dir, entry.Labels.Comment
			}
			if isOurs {
				current[entry.ID] = append(current[entry.ID], row)
			}
		}
	}
	for _, id := range ids {
		if rows := current[id]; rows != nil && !slices.ContainsFunc(rows, mayChange) {
			s.settled[id] = rows
		}
		if s.settled[id] != nil {
			current[id] = s.settled[id]
		}
		reply.Rows = append(reply.Rows, current[id]...)
	}
	return reply
}

// mayChange allows for a requeue, for as long as Slurm usually remembers a job.
func mayChange(row Row) bool {
	end, err := time.ParseInLocation(TimeLayout, row["End"], time.Local)
	return err != nil || !HasEnded(row["State"]) || time.Since(end) < 10*time.Minute
}

// accounts lists the user's own associations.
func (s *Server) accounts(ctx context.Context) Reply {
	return s.polls.ask(question{verb: Accounts}, func() Reply {
		listed := s.call(ctx, "sacctmgr", "--noheader", "--parsable2", "show", "associations", "user="+s.User, "format="+strings.Join(AccountFields, ","))
		return Reply{Rows: parseRows(listed.Out, "|", AccountFields), Err: listed.Err, Code: listed.Code}
	})
}
