// Package slurmcli is Slurm's commands as they exist inside a sandbox. They read options as the real ones do, send a typed
// request to the launcher, and lay out its answer. They have the agent's rights and no more, so no rule is enforced here.
package slurmcli

import (
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"

	"github.com/agent-container/agent-container/internal/jobs"
	"github.com/agent-container/agent-container/internal/wire"
)

// command is one use of one of them.
type command struct {
	name     string
	in       io.Reader
	out, err io.Writer
	dial     func() (net.Conn, error)
}

// Main runs the command that program names, and returns its exit code.
func Main(program string, args []string) int {
	c := command{name: filepath.Base(program), in: os.Stdin, out: os.Stdout, err: os.Stderr, dial: func() (net.Conn, error) {
		return net.DialUnix("unix", nil, &net.UnixAddr{Name: wire.ServicePath(wire.SlurmService)})
	}}
	return c.run(args)
}

func (c command) run(args []string) int {
	run := map[string]func([]string) error{
		"sbatch": c.sbatch, "srun": c.srun, "squeue": c.squeue, "sacct": c.sacct, "scancel": c.scancel, "sinfo": c.sinfo,
		"scontrol": c.scontrol, "sacctmgr": c.sacctmgr, jobs.Runner: c.runJob,
	}[c.name]
	if run == nil {
		run = func([]string) error { return errors.New("there is no such command in the sandbox") }
	}
	err := run(args)
	if err == nil {
		return 0
	}
	exit, hasCode := errors.AsType[exitError](err)
	if !hasCode {
		exit = exitError{code: 1, text: c.complaint(err.Error())}
	}
	fmt.Fprint(c.err, exit.text)
	return exit.code
}

// exitError ends a command with a code, after text as it stands.
type exitError struct {
	code int
	text string
}

func (e exitError) Error() string { return e.text }

// complaint words a message as Slurm's commands do.
func (c command) complaint(message string) (text string) {
	for line := range strings.SplitSeq(message, "\n") {
		text += c.name + ": error: " + line + "\n"
	}
	return text
}

// slurmError is an error in Slurm's own words, which start with a capital.
func slurmError(format string, args ...any) error { return fmt.Errorf(format, args...) }

// exchange is a connection on which the launcher has answered.
type exchange struct {
	net.Conn
	more *gob.Decoder
}

// open sends a request. A reply that failed is an error.
func (c command) open(request jobs.Request) (reply jobs.Reply, x exchange, err error) {
	if x.Conn, err = c.dial(); err != nil {
		return reply, x, fmt.Errorf("the sandbox's launcher cannot be reached: %w", err)
	}
	x.more = gob.NewDecoder(x.Conn)
	go func() { _ = gob.NewEncoder(x.Conn).Encode(request) }() // one that is too large is answered before it is all read
	if err = x.more.Decode(&reply); err != nil {
		err = fmt.Errorf("the sandbox's launcher did not answer: %w", err)
	} else if text, isOurs := strings.CutPrefix(reply.Err, jobs.RefusalMark); isOurs {
		err = errors.New(text)
	} else if reply.Code != 0 {
		err = exitError{code: reply.Code, text: reply.Err}
	}
	if err != nil {
		_ = x.Close()
	}
	return reply, x, err
}

func (c command) ask(request jobs.Request) (jobs.Reply, error) {
	reply, x, err := c.open(request)
	if err == nil {
		_ = x.Close()
	}
	return reply, err
}

// relay prints the launcher's answer as it is.
func (c command) relay(request jobs.Request) error {
	reply, err := c.ask(request)
	if err == nil {
		fmt.Fprint(c.err, reply.Err)
	}
	fmt.Fprint(c.out, reply.Out)
	return err
}

func list(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}

// parseRefs reads job ids, with commas between them or not.
func parseRefs(words ...string) (refs []jobs.Ref, invalid string) {
	for _, word := range words {
		depth := 0
		for _, id := range strings.FieldsFunc(word, func(r rune) bool {
			depth += strings.Count(string(r), "[") - strings.Count(string(r), "]")
			return r == ',' && depth == 0
		}) {
			ref, ok := jobs.ParseRef(id)
			if !ok {
				return nil, id
			}
			refs = append(refs, ref)
		}
	}
	return refs, ""
}
