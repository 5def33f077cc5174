package slurmcli

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/jobs"
	"github.com/agent-container/agent-container/internal/wire"
)

// jobDir exists in a sandbox that is a job. Its steps keep their numbers, their tasks and their shares of the job there.
var jobDir = wire.ServicePath("job")

// runJob is the first process of a job. It has the sandbox's view, so no path of the job's can lead outside.
func (c command) runJob([]string) error {
	terminated := make(chan os.Signal, 1)
	signal.Notify(terminated, unix.SIGTERM)
	reply, launcher, err := c.open(jobs.Request{Verb: jobs.Attend})
	if err != nil {
		return err
	}
	defer launcher.Close()
	var s script
	var env environment
	err = errors.Join(gob.NewDecoder(bytes.NewReader(reply.Start.Script)).Decode(&s), gob.NewDecoder(bytes.NewReader(reply.Start.Env)).Decode(&env), os.Mkdir(jobDir, 0o700))
	if err != nil {
		return fmt.Errorf("the job did not arrive whole: %w", err)
	}
	variables := env.in(currentVariables())
	maps.Copy(variables, variablesOf(reply.Start.Variables))
	variables["SLURM_JOB_NAME"], variables["SLURM_SUBMIT_DIR"] = s.Name, s.SubmitDir

	cmd, err := s.command(variables)
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		fmt.Fprintln(cmd.Stderr, "slurmstepd: error: execve():", err)
		return exitError{code: 2}
	}
	ending := make(chan struct{})
	go obey(launcher.more, cmd, terminated, ending)
	code := exitCode(cmd)
	if code == signalled+int(unix.SIGTERM) { // Slurm's signal may reach the script before its reason reaches us
		select {
		case <-ending:
		case <-time.After(time.Second):
		}
	}
	select {
	case <-ending:
		for len(runningTasks()) > 0 { // they may be saving their work, and the launcher bounds the wait
			time.Sleep(50 * time.Millisecond)
		}
	default:
	}
	return exitError{code: code}
}

// command prepares the script, with its directory and its files.
func (s script) command(variables map[string]string) (cmd *exec.Cmd, err error) {
	argv := s.Args
	if s.Text != nil {
		dir, err := os.MkdirTemp("", "slurm-job")
		path := filepath.Join(dir, "slurm_script")
		if err = cmp.Or(err, os.WriteFile(path, s.Text, 0o700)); err != nil {
			return nil, err
		}
		// The interpreter is started by name, since that directory may be mounted noexec.
		first, _, _ := strings.Cut(string(s.Text[2:]), "\n")
		interpreter, argument, _ := strings.Cut(strings.TrimSpace(strings.ReplaceAll(first, "\t", " ")), " ")
		if argv = []string{interpreter}; argument != "" {
			argv = append(argv, strings.TrimSpace(argument))
		}
		argv = slices.Concat(argv, []string{path}, s.Args)
	}
	unix.Umask(s.Umask) //nolint:forbidigo // the runner has a process of its own
	if dir := variables["TMPDIR"]; dir != "" && os.MkdirAll(dir, 0o700) != nil {
		variables["TMPDIR"] = "/tmp"
	}
	cmd = &exec.Cmd{Path: argv[0], Args: argv, Dir: s.Dir}
	if s.Spool != "" {
		err = spool(s.Spool).connect(cmd)
	} else {
		names := fileNames(variables)
		err = openFiles(cmd, names, cmp.Or(s.Input, os.DevNull), cmp.Or(s.Output, names.Default()), s.Error, s.Append)
	}
	if err != nil {
		return nil, err
	}
	if err := unix.Access(s.Dir, unix.X_OK); err != nil {
		fmt.Fprintf(cmd.Stderr, "slurmstepd: error: couldn't chdir to `%s': %v: going to /tmp instead\n", s.Dir, err)
		cmd.Dir = "/tmp"
	}
	variables["PWD"] = cmd.Dir
	cmd.Env = environOf(variables)
	return cmd, nil
}

func fileNames(variables map[string]string) jobs.FileNames {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	return jobs.FileNames{
		Job: variables["SLURM_JOB_ID"], Array: variables["SLURM_ARRAY_JOB_ID"], Index: variables["SLURM_ARRAY_TASK_ID"], Name: variables["SLURM_JOB_NAME"],
		User: variables["SLURM_JOB_USER"], Host: cmp.Or(variables["SLURMD_NODENAME"], host), Step: variables["SLURM_STEP_ID"], Task: variables["SLURM_PROCID"],
	}
}

// openFiles gives cmd the files that patterns name. With no pattern, it keeps the stream that it has, but errors follow the output.
func openFiles(cmd *exec.Cmd, names jobs.FileNames, input, output, errorsTo string, appends bool) error {
	open := func(stream, pattern string, flags int) (*os.File, error) {
		path := names.Path(cmd.Dir, pattern)
		if strings.EqualFold(pattern, "none") {
			path = os.DevNull
		}
		file, err := os.OpenFile(path, flags, 0o666)
		if err != nil {
			return nil, slurmError("Could not open %s file: %w", stream, err)
		}
		return file, nil
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_APPEND // since tasks may share a file
	if !appends {
		flags |= os.O_TRUNC
	}
	var err error
	if output != "" {
		cmd.Stdout, err = open("stdout", output, flags)
		cmd.Stderr = cmd.Stdout
	}
	if errorsTo != "" && err == nil {
		cmd.Stderr, err = open("stderr", errorsTo, flags)
	}
	if input != "" && err == nil {
		cmd.Stdin, err = open("stdin", input, os.O_RDONLY)
	}
	return err
}

const signalled = 128

// exitCode waits for cmd.
func exitCode(cmd *exec.Cmd) int {
	_ = cmd.Wait()
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return signalled + int(status.Signal())
	}
	return cmd.ProcessState.ExitCode()
}

// obey delivers the launcher's notices, and closes ending once Slurm has begun to end the job.
func obey(notices *gob.Decoder, shell *exec.Cmd, terminated <-chan os.Signal, ending chan<- struct{}) {
	for {
		var notice jobs.Notice
		if notices.Decode(&notice) != nil {
			return
		}
		if notice.Ending {
			fmt.Fprint(shell.Stderr, notice.Text)
			close(ending)
			select {
			case <-terminated: // Slurm reaches every process of this sandbox itself
			case <-time.After(200 * time.Millisecond):
				_ = unix.Kill(0, unix.SIGTERM)
				signalTasks(unix.SIGTERM)
			}
			continue
		}
		number := unix.SignalNum("SIG" + notice.Signal.Name)
		if notice.Signal.Target != jobs.Steps {
			_ = shell.Process.Signal(number)
		}
		if notice.Signal.Target != jobs.Shell {
			signalTasks(number)
		}
	}
}

func taskPath(pid int) string { return filepath.Join(jobDir, "task-"+strconv.Itoa(pid)) }

// runningTasks lists the processes that steps have started.
func runningTasks() (pids []int) {
	entries, _ := os.ReadDir(jobDir)
	for _, entry := range entries {
		if pid, isTask := count(strings.TrimPrefix(entry.Name(), "task-")); isTask && pid > 1 && unix.Kill(pid, 0) == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func signalTasks(number unix.Signal) {
	for _, pid := range runningTasks() {
		_ = unix.Kill(-pid, number)
	}
}
