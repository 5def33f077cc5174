package slurmcli

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/agent-container/agent-container/internal/jobs"
)

// await returns once a job has left the queue, with its highest exit code as an error. Meanwhile it calls each with the job's state.
func (c command) await(id int, each func(state string)) error {
	refs := []jobs.Ref{{ID: id}}
	for ; ; time.Sleep(200 * time.Millisecond) {
		listed, err := c.ask(jobs.Request{Verb: jobs.Queue})
		if _, isSlurms := errors.AsType[exitError](err); isSlurms { // the controller is often busy for a while
			continue
		} else if err != nil {
			return err
		}
		if live := slices.DeleteFunc(pick(listed.Rows, refs), func(row jobs.Row) bool { return jobs.HasEnded(row["T"]) }); len(live) > 0 {
			each(live[0]["T"])
			continue
		}
		endings := c.endings(refs)
		if len(endings) == 0 {
			return fmt.Errorf("job %d has left the queue, and Slurm no longer knows how it ended", id)
		}
		if slices.ContainsFunc(endings, func(row jobs.Row) bool { return !jobs.HasEnded(row["State"]) }) { // that answer is older than the queue's
			continue
		}
		var exit exitError
		for _, row := range endings {
			digits, _, _ := strings.Cut(row["ExitCode"], ":")
			code, _ := count(digits)
			if exit.code = max(exit.code, code); row["State"] != "COMPLETED" {
				exit.code = max(exit.code, 1)
			}
		}
		return exit
	}
}

// endings has the State and ExitCode of each element. The controller knows them first, and the accounting for longer.
func (c command) endings(refs []jobs.Ref) (rows []jobs.Row) {
	shown, err := c.ask(jobs.Request{Verb: jobs.Show, Refs: refs})
	if err != nil {
		counted, _ := c.ask(jobs.Request{Verb: jobs.Accounting, Refs: refs})
		return counted.Rows
	}
	for _, match := range regexp.MustCompile(`(?s)\n +JobState=(\w+).*? ExitCode=(\S+)`).FindAllStringSubmatch(shown.Out, -1) {
		rows = append(rows, jobs.Row{"State": match[1], "ExitCode": match[2]})
	}
	return rows
}
