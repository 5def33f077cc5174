package undo

import (
	"fmt"
	"testing"
)

func TestManyJobsDoNotPushOutTheirRun(t *testing.T) {
	withLimits(t, func() { limits.runs = 8 })
	w := newWorld(t, "echo mine >notes")
	submitter := w.run("rm notes")
	for i := range 20 {
		job := w.run(fmt.Sprint("echo >out", i))
		if job.SubmittedBy = submitter.ID; job.Save() != nil {
			t.Fatal("the job cannot be stored")
		}
	}
	w.undo(submitter)
	says(t, w.sh("cat notes"), "mine")
}
