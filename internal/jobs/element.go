package jobs

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/slurm"
	"github.com/agent-container/agent-container/internal/spec"
)

// endingTime is how long a job has to save its work once Slurm ends it. Slurm's usual KillWait, 30 seconds, must leave time for the exit checks.
const endingTime = 20 * time.Second

// Element is a job, or one element of an array, on its node.
type Element struct {
	Ledger Ledger
	Spec   spec.Spec

	state runs.State
	entry Entry
	env   map[string]string
	start Start

	notices  chan Notice
	attended atomic.Bool
}

// Arrive finds the job that Slurm has started, given the standard input of NodeCommand. It returns facts without what the job carried.
func Arrive(ctx context.Context, ledger Ledger, record string, input io.Reader, facts host.Facts) (*Element, host.Facts, error) {
	e := &Element{Ledger: ledger, env: facts.Env, notices: make(chan Notice, 16)}
	e.catchSignals()
	find := func(b book) error {
		i := slices.IndexFunc(b.Entries, func(entry Entry) bool { return entry.Record == record })
		if i < 0 {
			return fmt.Errorf("this job is not in %s; its submission failed, or this node does not see --data-dir", ledger.path())
		}
		e.entry, e.state = b.Entries[i], b.State
		return nil
	}
	if b, _ := ledger.read(); find(b) != nil { // its submitter may still be writing
		if err := ledger.locked(ctx, find); err != nil {
			return nil, facts, err
		}
	}
	var specErr error
	e.Spec, specErr = spec.Load(ledger.SpecPath())
	script, scriptErr := io.ReadAll(base64.NewDecoder(base64.StdEncoding, input))
	env, envErr := base64.StdEncoding.DecodeString(facts.Env[envVariable])
	e.start = Start{Script: script, Env: env, Variables: slurm.JobVariables(facts.Env)}
	return e, facts.With(map[string]string{envVariable: ""}), cmp.Or(specErr, scriptErr, envErr)
}

// Record returns the stored run for this start. An array's own record stands for the whole, so each element gets another.
func (e *Element) Record() (*runs.Run, error) {
	id, queued := strconv.Itoa(e.entry.ID), e.entry.waiting()
	switch {
	case e.entry.IsArray && queued != nil:
		_ = os.WriteFile(filepath.Join(queued.Dir, begunName), nil, 0o600)
	case queued != nil:
		queued.Started = time.Now().UTC()
		return queued, nil
	}
	if e.entry.IsArray {
		id += "_" + e.env["SLURM_ARRAY_TASK_ID"]
	}
	record, err := e.Ledger.newRecord(e.Spec, e.state)
	if err != nil {
		return nil, err
	}
	return record, e.entry.describe(record, id, id)
}

// CountRestart charges a requeued job again, whoever requeued it, and fails if the caps have no room.
func (e *Element) CountRestart(ctx context.Context, caps Cost) error {
	if number(e.env["SLURM_RESTART_COUNT"]) == 0 {
		return nil
	}
	return e.Ledger.locked(ctx, func(b book) error {
		if err := caps.allows(b.Spent, e.entry.Each); err != nil {
			return fmt.Errorf("the job was requeued, and each start counts: %w", err)
		}
		b.Spent = b.Spent.plus(e.entry.Each, 1)
		return e.Ledger.write(b)
	})
}

func (e *Element) catchSignals() {
	meanings := map[os.Signal]Signal{}
	received := make(chan os.Signal, cap(e.notices))
	for meaning, carrier := range carriers() {
		meanings[carrier] = meaning
		signal.Notify(received, carrier)
	}
	go func() {
		for carrier := range received {
			e.notices <- Notice{Signal: meanings[carrier]}
		}
	}()
}

// Linger returns a context that ends some time after ctx, once the job has been told and has had time to save its work.
func (e *Element) Linger(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() {
		if e.attended.Load() {
			said, _ := os.ReadFile(e.logPath())
			slurms := regexp.MustCompile(`(?m)^(?:slurmstepd|\[20).*error: .*\n`).FindAllString(string(said), -1) // the rest is for the user
			e.notices <- Notice{Ending: true, Text: strings.Join(slurms, "")}
			time.Sleep(endingTime)
		}
		cancel(context.Cause(ctx))
	})
	return later, func() { cancel(nil) }
}

// notify passes notices to the Runner, which is the first to ask, until it has gone.
func (e *Element) notify(conn net.Conn, encoder *gob.Encoder) {
	if e.attended.Swap(true) {
		return
	}
	gone := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		close(gone)
	}()
	for {
		select {
		case <-gone:
			return
		case notice := <-e.notices:
			_ = encoder.Encode(notice)
		}
	}
}

func (e *Element) logPath() string {
	return filepath.Join(string(e.Ledger), "slurm-"+e.env["SLURM_JOB_ID"]+".out")
}

// Leave returns what Slurm has said to the job. If that is to run again, it stays listed.
func (e *Element) Leave() string {
	said, _ := os.ReadFile(e.logPath())
	_ = os.Remove(e.logPath())
	if strings.Contains(string(said), "DUE TO JOB REQUEUE") || strings.Contains(string(said), "DUE TO PREEMPTION") {
		e.entry.listAgain(e.Spec, e.state)
	}
	return string(said)
}

// IsNews reports whether no other job of the ledger has reported one of the messages, each with its own record's id.
func (e *Element) IsNews(record string, report []string) (isNews bool) {
	for _, message := range report {
		err := os.Symlink(record, filepath.Join(string(e.Ledger), "told-"+paths.Digest(strings.ReplaceAll(message, record, ""))))
		isNews = isNews || !errors.Is(err, os.ErrExist)
	}
	return isNews
}
