// Package jobs is the launcher's side of Slurm's commands inside a sandbox. Those send a typed Request, which nothing
// here trusts. It is checked and counted against the run's caps, and the real commands are written from scratch.
package jobs

import (
	"syscall"
)

// Runner is the first process of a job. It opens the job's files, inside, and runs its script.
const Runner = "job-runner"

// Verb says what a Request asks for.
type Verb int

// The verbs, with the fields that each reads.
const (
	Submit     Verb = iota + 1 // Job
	Queue                      // none; the Reply has Rows, by QueueFields
	Accounting                 // Refs, if any; the Reply has Rows, by AccountingFields
	Show                       // Refs, at most one; the Reply has Out
	Cancel                     // Refs, and a Signal to send instead
	Requeue                    // Refs
	Release                    // Refs
	Nodes                      // Nodes; the Reply has Out
	Accounts                   // none; the Reply has Rows, by AccountFields
	Version                    // none; the Reply has Out
	Attend                     // none; the Reply has Start, and a Notice follows for each signal
)

// Request is what a command inside sends. Each connection carries one, and its Reply, as gob.
type Request struct {
	Verb   Verb
	Job    Job
	Refs   []Ref
	Signal Signal
	Nodes  NodeQuery
}

// Job is a job to submit.
type Job struct {
	Resources Resources
	Labels    Labels
	// Script and Env are handed to the Runner as they are. The launcher reads neither.
	Script, Env []byte
	// TestOnly submits nothing. With Tied, the job is cancelled when the connection ends.
	TestOnly, Tied bool
}

// Labels are the agent's own words for a job. They are shown inside, in place of the real ones, and Slurm never gets them.
type Labels struct {
	Name    string `json:"name"`
	Comment string `json:"comment,omitempty"`
	Command string `json:"command,omitempty"`
	Dir     string `json:"dir"`
	Input   string `json:"input,omitempty"`
	Output  string `json:"output,omitempty"`
	Error   string `json:"error,omitempty"`
}

// Row is one job or step, by the name of each field.
type Row map[string]string

// Reply answers a Request. Err is for standard error, and Code is the exit code if the request has failed.
type Reply struct {
	Out, Err string
	Code     int
	ID       int
	Rows     []Row
	// Now is the host's local time, as Slurm prints one.
	Now   string
	Start Start
}

// TimeLayout is how Slurm prints a time.
const TimeLayout = "2006-01-02T15:04:05"

// Start is what the Runner needs.
type Start struct {
	Script, Env []byte
	// Variables are the job's SLURM_ ones.
	Variables []string
}

// Notice tells the Runner of a signal for its job or, with Ending, that Slurm is ending it. Text is what Slurm said.
type Notice struct {
	Signal Signal
	Ending bool
	Text   string
}

// Target is the part of a job that a signal is for.
type Target int

// The targets.
const (
	Steps Target = iota
	Shell
	Everything
	targets
)

// Signal is a signal for a job. Name is one of Signals, or empty for none.
type Signal struct {
	Name   string
	Target Target
}

// Signals are those that can be sent to a job.
var Signals = []string{"HUP", "INT", "QUIT", "USR1", "USR2", "TERM", "URG", "XCPU"}

// firstCarrier is the first real-time signal that C libraries leave free.
const firstCarrier = 35

// carriers maps a real-time signal to each Signal. Slurm sees only the job's launcher, which must not take
// the agent's signal for its own, and has to learn whom inside it is for.
func carriers() map[Signal]syscall.Signal {
	all := map[Signal]syscall.Signal{}
	for _, name := range Signals {
		for target := range targets {
			all[Signal{Name: name, Target: target}] = syscall.Signal(firstCarrier + len(all))
		}
	}
	return all
}
