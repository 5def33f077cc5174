package jobs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// QueueFields are the letters of squeue's --format that a Row of the queue has.
const QueueFields = "AFKjabcdefghlmnpqrtuvwxyzBCDEGHIJLMNOPQRSTUVWXYZko"

// Separator is between the fields of what Slurm prints for us.
const Separator = "\x1f"

// ended are the states of a job that has left the queue.
var ended = []string{"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}

// HasEnded reports whether a job in that state has left the queue.
func HasEnded(state string) bool {
	state, _, _ = strings.Cut(state, " ") // as in "CANCELLED by 1000"
	return slices.Contains(ended, state)
}

// parseRows skips what is no row, such as the name of a cluster.
func parseRows(listing, separator string, fields []string) (rows []Row) {
	for line := range strings.Lines(listing) {
		if values := strings.Split(strings.TrimSuffix(line, "\n"), separator); len(values) == len(fields) {
			row := Row{}
			for i, field := range fields {
				row[field] = values[i]
			}
			rows = append(rows, row)
		}
	}
	return rows
}

func ownJobs() string { return "--user=" + strconv.Itoa(os.Getuid()) }

func number(digits string) int {
	n, _ := strconv.Atoi(digits)
	return n
}

// queue lists the project's jobs. One call serves every form of squeue, since the command inside picks and formats.
func (s *Server) queue(ctx context.Context) Reply {
	return s.polls.ask(question{verb: Queue}, func() Reply {
		entries := s.Ledger.projectEntries()
		if len(entries) == 0 {
			return Reply{}
		}
		fields := strings.Split(QueueFields, "")
		listed := s.call(ctx, "squeue", "--noheader", "--all", "--states=all", ownJobs(), "--format=%"+strings.Join(fields, Separator+"%"))
		reply := Reply{Err: listed.Err, Code: listed.Code}
		for _, row := range parseRows(listed.Out, Separator, fields) {
			// Slurm's ids start again some day, so the name has to agree too.
			if entry, known := entries[number(row["F"])]; known && entry.Name == row["j"] {
				labels := entry.Labels
				row["j"], row["Z"], row["k"], row["o"] = labels.Name, labels.Dir, cmp.Or(labels.Comment, "(null)"), cmp.Or(labels.Command, "(null)")
				reply.Rows = append(reply.Rows, row)
			}
		}
		return reply
	})
}

// entriesOf finds the submission of each job. foreign is an id that is not the project's, if there is one.
func (s *Server) entriesOf(ctx context.Context, refs []Ref) (found []Entry, foreign int) {
	if len(refs) == 0 {
		return nil, 0
	}
	entries := s.Ledger.projectEntries()
	if slices.ContainsFunc(refs, func(ref Ref) bool { return entries[ref.ID].ID == 0 }) { // an element has an id of its own too
		for _, row := range s.queue(ctx).Rows {
			entries[number(row["A"])] = entries[number(row["F"])]
		}
	}
	for _, ref := range refs {
		if entries[ref.ID].ID == 0 {
			return nil, ref.ID
		}
		found = append(found, entries[ref.ID])
	}
	return found, 0
}

// control cancels, signals, requeues or releases jobs.
func (s *Server) control(ctx context.Context, request Request) Reply {
	s.polls.forget()
	defer s.polls.forget()
	listed := s.queue(ctx)
	if listed.Code != 0 {
		return listed
	}
	entries, foreign := s.entriesOf(ctx, request.Refs)
	if foreign != 0 {
		return refusal(fmt.Errorf("Invalid job id specified: %d is no job of this project", foreign)) //nolint:staticcheck // Slurm's own words
	}
	var ids []string
	for i, ref := range request.Refs {
		entry := entries[i]
		isKnown := slices.ContainsFunc(listed.Rows, func(row Row) bool { return number(row["F"]) == entry.ID })
		switch {
		case !isKnown && request.Verb == Cancel:
			continue
		case !isKnown:
			return refusal(fmt.Errorf("Invalid job id specified for job %d", ref.ID)) //nolint:staticcheck // Slurm's own words
		case request.Verb == Release && !entry.Held:
			return refusal(fmt.Errorf("job %d was not submitted with --hold, so only the user can release it", ref.ID))
		case request.Verb == Requeue && entry.ledger != s.Ledger:
			return refusal(fmt.Errorf("job %d draws on the caps of another run; submit it again instead", ref.ID))
		case request.Verb == Requeue: // it is counted when it starts, and this only refuses early
			b, err := s.Ledger.read()
			if err = cmp.Or(err, s.Caps.allows(b.Spent, entry.Each)); err != nil {
				return refusal(err)
			}
		}
		ids = append(ids, ref.String())
	}
	carrier := carriers()[request.Signal]
	switch {
	case len(ids) == 0:
		return Reply{}
	case request.Verb == Requeue:
		reply := s.call(ctx, "scontrol", "requeue", strings.Join(ids, ","))
		for _, entry := range entries {
			if reply.Code == 0 {
				entry.listAgain(s.Spec, s.State)
			}
		}
		return reply
	case request.Verb == Release:
		return s.call(ctx, "scontrol", "release", strings.Join(ids, ","))
	case request.Signal == Signal{}:
		return s.call(ctx, append([]string{"scancel"}, ids...)...)
	case carrier == 0:
		return refusal(errors.New("Invalid signal")) //nolint:staticcheck // Slurm's own words
	}
	return s.call(ctx, append([]string{"scancel", "--batch", fmt.Sprintf("--signal=%d", carrier)}, ids...)...)
}

// show is `scontrol show job`, for one job or for all of the project's.
func (s *Server) show(ctx context.Context, refs []Ref) Reply {
	unknown := Reply{Err: "slurm_load_jobs error: Invalid job id specified\n", Code: 1}
	argv := []string{"scontrol", "show", "job"}
	if _, foreign := s.entriesOf(ctx, refs); foreign != 0 || len(refs) > 1 {
		return unknown
	}
	for _, ref := range refs {
		argv = append(argv, ref.String())
	}
	return s.polls.ask(question{Show, fmt.Sprint(refs)}, func() Reply {
		shown, entries := s.call(ctx, argv...), s.Ledger.projectEntries()
		reply := Reply{Err: shown.Err, Code: shown.Code}
		heading := regexp.MustCompile(`^JobId=(\d+) (?:ArrayJobId=(\d+) ArrayTaskId=(\S+) )?.*JobName=(.*)\n`)
		for text := range strings.SplitAfterSeq(shown.Out, "\n\n") {
			if match := heading.FindStringSubmatch(text); match != nil {
				if entry := entries[number(cmp.Or(match[2], match[1]))]; entry.ID != 0 && entry.Name == match[4] {
					reply.Out += relabel(text, entry, FileNames{Job: match[1], Array: match[2], Index: match[3], Name: entry.Labels.Name, User: s.User})
				}
			}
		}
		if reply.Out == "" && reply.Code == 0 && len(refs) > 0 {
			return unknown
		}
		return reply
	})
}

// relabel puts the agent's own name and paths in what scontrol shows of a job.
func relabel(text string, entry Entry, names FileNames) string {
	labels := entry.Labels
	path := func(pattern string) string { return names.Path(labels.Dir, pattern) }
	output := cmp.Or(labels.Output, names.Default())
	values := map[string]string{
		"Command": cmp.Or(labels.Command, "(null)"), "WorkDir": labels.Dir, "SubmitLine": "sbatch",
		"StdIn": path(cmp.Or(labels.Input, os.DevNull)), "StdOut": path(output), "StdErr": path(cmp.Or(labels.Error, output)),
	}
	if labels.Comment != "" {
		values["WorkDir"] += "\n   Comment=" + labels.Comment + " "
	}
	lines := strings.Split(strings.Replace(text, entry.Name, labels.Name, 1), "\n")
	for i, line := range lines {
		key, _, _ := strings.Cut(line, "=")
		if value, isOurs := values[strings.TrimSpace(key)]; isOurs {
			lines[i] = key + "=" + value
		}
	}
	return strings.Join(lines, "\n")
}
