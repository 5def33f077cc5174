package slurmcli

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/jobs"
)

var sbatchSyntax = syntax{
	served:      jobOptions + ` a|array= ignore-pbs kill-on-invalid-dep= no-requeue parsable requeue W|wait wait-all-nodes= wrap= h|help`,
	refused:     refusedJobOptions + ` batch= export-file= get-user-env?`,
	stopsAtWord: true, badUsage: 255,
}

// sbatchVariables are the options that have a variable, by its name after SBATCH_.
var sbatchVariables = map[string]string{
	"ACCOUNT": "account", "ARRAY_INX": "array", "CONSTRAINT": "constraint", "CPUS_PER_GPU": "cpus-per-gpu", "ERROR": "error", "EXCLUSIVE": "exclusive",
	"EXPORT": "export", "GPUS": "gpus", "GPUS_PER_NODE": "gpus-per-node", "GPUS_PER_TASK": "gpus-per-task", "GRES": "gres", "GRES_FLAGS": "gres-flags",
	"HINT": "hint", "INPUT": "input", "JOB_NAME": "job-name", "MEM_PER_CPU": "mem-per-cpu", "MEM_PER_GPU": "mem-per-gpu", "MEM_PER_NODE": "mem",
	"NO_REQUEUE": "no-requeue", "OPEN_MODE": "open-mode", "OUTPUT": "output", "PARTITION": "partition", "QOS": "qos", "REQUEUE": "requeue",
	"RESERVATION": "reservation", "SIGNAL": "signal", "THREADS_PER_CORE": "threads-per-core", "TIMELIMIT": "time", "WAIT": "wait",
	"CLUSTERS": "clusters", "CONTAINER": "container", "GET_USER_ENV": "get-user-env", "BURST_BUFFER": "bb", "OVERCOMMIT": "overcommit",
}

// fromVariables returns the options that variables give.
func fromVariables(s syntax, prefix string, names map[string]string) (given options, err error) {
	for _, suffix := range slices.Sorted(maps.Keys(names)) {
		value, name := os.Getenv(prefix+suffix), names[suffix]
		if value == "" {
			continue
		}
		if slices.ContainsFunc(s.forms(), func(form optionForm) bool { return form.name == name && form.refused }) {
			return nil, notServed("--" + name + ", which " + prefix + suffix + " gives,")
		}
		given = append(given, option{name, value})
	}
	return given, nil
}

// script is all that the runner needs of a job but its variables. Only this package reads it.
type script struct {
	// Text is run with Args. Without it, Args are the command.
	Text                 []byte
	Args                 []string
	Name, Dir, SubmitDir string
	Input, Output, Error string
	Append               bool
	Umask                int
	// Spool, if set, is the directory through which an srun outside the job has its streams.
	Spool string
}

func (c command) sbatch(args []string) error {
	job, given, err := c.readBatch(args)
	if invalid, is := errors.AsType[invalidError](err); is {
		return exitError{code: sbatchSyntax.badUsage, text: c.complaint(invalid.Error())}
	} else if err != nil {
		return err
	}
	reply, err := c.ask(jobs.Request{Verb: jobs.Submit, Job: job})
	if err != nil {
		return err
	}
	fmt.Fprint(c.err, reply.Err)
	switch {
	case job.TestOnly:
		return nil
	case given.has("parsable"):
		fmt.Fprintln(c.out, reply.ID)
	case !given.has("quiet"):
		fmt.Fprintln(c.out, "Submitted batch job", reply.ID)
	}
	if !given.has("wait") {
		return nil
	}
	return c.await(reply.ID, func(string) {})
}

// readBatch puts together a job from its #SBATCH lines, then the variables, then the command line.
func (c command) readBatch(args []string) (job jobs.Job, given options, err error) {
	typed, words, err := c.parse(sbatchSyntax, args)
	if err != nil {
		return job, nil, err
	}
	s, path := script{Name: "sbatch"}, ""
	switch wrapped, isWrapped := typed.lookup("wrap"); {
	case isWrapped && len(words) > 0:
		return job, nil, slurmError("Script arguments not permitted with --wrap option")
	case isWrapped:
		s.Name, s.Text = "wrap", []byte("#!/bin/sh\n# This script was created by sbatch --wrap.\n\n"+wrapped+"\n")
	case len(words) == 0:
		s.Text, err = io.ReadAll(c.in)
	case words[0] == ":":
		return job, nil, notServed("a heterogeneous job")
	default:
		s.Name, s.Args = filepath.Base(words[0]), words[1:]
		if s.Text, err = os.ReadFile(words[0]); err != nil {
			return job, nil, slurmError("Unable to open file %s", words[0])
		}
		path, _ = filepath.Abs(words[0])
	}
	if err = cmp.Or(err, checkScript(s.Text)); err != nil {
		return job, nil, err
	}
	var written options
	if !typed.has("wrap") {
		if written, err = c.readDirectives(s.Text); err != nil {
			return job, nil, err
		}
	}
	exported, err := fromVariables(sbatchSyntax, "SBATCH_", sbatchVariables)
	if err != nil {
		return job, nil, err
	}
	given = slices.Concat(written, exported, typed)
	s.Dir, s.Input, s.Output, s.Error, s.Append = given.get("chdir"), given.get("input"), given.get("output"), given.get("error"), appends(given)
	job, err = newJob(given, s, path, exportedBy(given.get("export")))
	return job, given, err
}

func (c command) readDirectives(text []byte) (options, error) {
	lines, err := directives(string(text))
	if err != nil {
		return nil, err
	}
	written, stray, err := c.parse(sbatchSyntax, lines)
	switch {
	case err != nil || len(stray) == 0:
		return written, err
	case stray[0] == "hetjob" || stray[0] == "packjob":
		return nil, notServed("a heterogeneous job")
	}
	return nil, exitError{code: sbatchSyntax.badUsage, text: c.complaint("Invalid directive found in batch script: " + stray[0])}
}

func appends(given options) bool {
	return strings.HasPrefix(strings.ToLower(given.get("open-mode")), "a")
}

// newJob completes s with what this process knows, and makes the request for it.
func newJob(given options, s script, path string, env environment) (job jobs.Job, err error) {
	if job.Resources, err = resourcesOf(given); err != nil {
		return job, err
	}
	if s.SubmitDir, err = unix.Getwd(); err != nil {
		return job, fmt.Errorf("getcwd failed: %w", err)
	}
	if !filepath.IsAbs(s.Dir) {
		s.Dir = filepath.Join(s.SubmitDir, s.Dir)
	}
	s.Name, s.Umask = cmp.Or(given.get("job-name"), s.Name), unix.Umask(0o077) //nolint:forbidigo // the command has a process of its own
	unix.Umask(s.Umask)                                                        //nolint:forbidigo // as above
	job.Labels = jobs.Labels{Name: s.Name, Comment: given.get("comment"), Command: path, Dir: s.Dir, Input: s.Input, Output: s.Output, Error: s.Error}
	job.Script, job.Env, job.TestOnly = encode(s), encode(env), given.has("test-only")
	return job, nil
}

func encode(value any) []byte {
	var encoded bytes.Buffer
	_ = gob.NewEncoder(&encoded).Encode(value) // strings and numbers cannot fail
	return encoded.Bytes()
}
