package slurmcli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/internal/jobs"
)

// step is srun inside a job. The job has one node and one sandbox, so the tasks are plain processes here, and Slurm is not asked.
func (c command) step(given options, argv []string) error {
	r, err := resourcesOf(given)
	if err != nil {
		return err
	}
	variables := currentVariables()
	inherited := func(name string) int { n, _ := count(variables[name]); return n }
	tasks := cmp.Or(r.Numbers["ntasks"], r.Numbers["ntasks-per-node"], inherited("SLURM_NTASKS"), inherited("SLURM_NTASKS_PER_NODE"), 1)
	cpus := cmp.Or(r.Numbers["cpus-per-task"], inherited("SRUN_CPUS_PER_TASK"), 1)
	gpus := list(variables["CUDA_VISIBLE_DEVICES"])
	perTask := r.GPUs["gpus-per-task"]
	wantedGPUs := max(r.GPUs["gres"], r.GPUs["gpus"], r.GPUs["gpus-per-node"], perTask*tasks)
	if tasks*cpus > max(1, inherited("SLURM_CPUS_ON_NODE")) {
		return slurmError("Unable to create step for job %s: More processors requested than permitted", variables["SLURM_JOB_ID"])
	}
	// A step in a step has its parent's share.
	if !given.has("overlap") && variables["SLURM_STEP_ID"] == "" {
		_, release := takeShares("cpu", tasks*cpus, max(1, inherited("SLURM_CPUS_ON_NODE")))
		defer release()
		if wantedGPUs > 0 && wantedGPUs <= len(gpus) {
			taken, release := takeShares("gpu", wantedGPUs, len(gpus))
			defer release()
			for i, share := range taken {
				gpus[i] = gpus[share]
			}
			gpus = gpus[:wantedGPUs]
			variables["CUDA_VISIBLE_DEVICES"] = strings.Join(gpus, ",")
		}
	}
	env := stepVariables(variables, given.get("export"), tasks, r.Numbers["cpus-per-task"])
	cmds := make([]*exec.Cmd, tasks)
	for rank := range cmds {
		env["SLURM_PROCID"], env["SLURM_LOCALID"] = strconv.Itoa(rank), strconv.Itoa(rank)
		if perTask > 0 && perTask*tasks <= len(gpus) {
			env["CUDA_VISIBLE_DEVICES"] = strings.Join(gpus[rank*perTask:][:perTask], ",")
		}
		if cmds[rank], err = c.task(given, argv, env); err != nil {
			return err
		}
	}
	return c.runTasks(cmds, given, r, variables["SLURMD_NODENAME"])
}

// takeShares waits until so many of the job's CPUs or GPUs are free of other steps, and returns their positions.
func takeShares(kind string, wanted, all int) (taken []int, release func()) {
	for {
		var held []*os.File
		release = func() {
			for _, file := range held {
				_ = file.Close()
			}
		}
		for i := 0; i < all && len(held) < wanted; i++ {
			file, err := os.Create(filepath.Join(jobDir, kind+"-"+strconv.Itoa(i)))
			if err != nil || unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
				held, taken = append(held, file), append(taken, i)
			} else {
				_ = file.Close()
			}
		}
		if len(held) == wanted {
			return taken, release
		}
		release()
		taken = nil
		time.Sleep(time.Duration(50+os.Getpid()%50) * time.Millisecond) // two that each had half must not meet again
	}
}

// stepVariables are those that all of a step's tasks have.
func stepVariables(current map[string]string, export string, tasks, cpus int) map[string]string {
	exported := exportedBy(export)
	env := maps.Clone(exported.Variables)
	for name, value := range current {
		if strings.HasPrefix(name, "SLURM") || name == "CUDA_VISIBLE_DEVICES" {
			env[name] = value
		}
	}
	id := 0
	for os.IsExist(os.Mkdir(filepath.Join(jobDir, "step-"+strconv.Itoa(id)), 0o700)) {
		id++
	}
	ranks := make([]string, tasks)
	for rank := range ranks {
		ranks[rank] = strconv.Itoa(rank)
	}
	for _, name := range []string{"NTASKS", "NPROCS", "STEP_NUM_TASKS", "TASKS_PER_NODE", "STEP_TASKS_PER_NODE"} {
		env["SLURM_"+name] = strconv.Itoa(tasks)
	}
	maps.Copy(env, map[string]string{
		"SLURM_STEP_ID": strconv.Itoa(id), "SLURM_STEPID": strconv.Itoa(id), "SLURM_STEP_NUM_NODES": "1", "SLURM_GTIDS": strings.Join(ranks, ","),
		"SLURM_STEP_NODELIST": current["SLURM_JOB_NODELIST"], "SLURM_LAUNCH_NODE_IPADDR": "127.0.0.1",
	})
	if cpus > 0 {
		env["SLURM_CPUS_PER_TASK"] = strconv.Itoa(cpus)
	}
	return env
}

func (c command) task(given options, argv []string, env map[string]string) (*exec.Cmd, error) {
	dir, err := filepath.Abs(given.get("chdir"))
	if err != nil {
		return nil, err
	}
	cmd := &exec.Cmd{Path: argv[0], Args: argv, Dir: dir, Env: environOf(env), Stdout: c.out, Stderr: c.err, SysProcAttr: &syscall.SysProcAttr{Setpgid: true}}
	if found, err := exec.LookPath(argv[0]); err == nil && !strings.Contains(argv[0], "/") { //nolint:forbidigo // it runs inside
		cmd.Path = found
	}
	file := func(name string) string {
		if pattern := given.get(name); !strings.EqualFold(pattern, "all") {
			return pattern
		}
		return ""
	}
	if err := openFiles(cmd, fileNames(env), file("input"), file("output"), file("error"), appends(given)); err != nil {
		return nil, err
	}
	if given.has("label") {
		label := fmt.Sprintf("%*s: ", len(strconv.Itoa(len(list(env["SLURM_GTIDS"]))-1)), env["SLURM_PROCID"])
		cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &labeller{to: cmd.Stdout, label: label}, &labeller{to: cmd.Stderr, label: label}, time.Second
	}
	return cmd, nil
}

// shareInput gives every task that has no file all of our own input.
func (c command) shareInput(cmds []*exec.Cmd) {
	if cmds[0].Stdin != nil {
		return
	}
	if len(cmds) == 1 {
		cmds[0].Stdin = c.in
		return
	}
	var pipes []io.WriteCloser
	for _, cmd := range cmds {
		if pipe, err := cmd.StdinPipe(); err == nil {
			pipes = append(pipes, pipe)
		}
	}
	go func() {
		buffer := make([]byte, 32<<10)
		for err := error(nil); err == nil; {
			var n int
			n, err = c.in.Read(buffer)
			for _, pipe := range pipes {
				if _, _ = pipe.Write(buffer[:n]); err != nil {
					_ = pipe.Close()
				}
			}
		}
	}()
}

// runTasks returns the highest exit code as an error.
func (c command) runTasks(cmds []*exec.Cmd, given options, r jobs.Resources, node string) error {
	received := make(chan os.Signal, 4)
	signal.Notify(received, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGUSR1, unix.SIGUSR2)
	if minutes := r.Numbers["time"]; minutes > 0 {
		defer time.AfterFunc(time.Duration(minutes)*time.Minute, func() { received <- unix.SIGTERM }).Stop()
	}
	c.shareInput(cmds)
	codes := make([]int, len(cmds))
	var running sync.WaitGroup
	for rank, cmd := range cmds {
		if err := cmd.Start(); err != nil {
			codes[rank] = 2
			fmt.Fprintf(cmd.Stderr, "slurmstepd: error: execve(): %s: %v\n", cmd.Args[0], cmp.Or(errors.Unwrap(err), err))
			continue
		}
		_ = os.WriteFile(taskPath(cmd.Process.Pid), nil, 0o600)
		running.Go(func() {
			defer os.Remove(taskPath(cmd.Process.Pid))
			if codes[rank] = exitCode(cmd); codes[rank] != 0 && given.has("kill-on-bad-exit") && given.get("kill-on-bad-exit") != "0" {
				select {
				case received <- unix.SIGKILL:
				default:
				}
			}
		})
	}
	go func() {
		for number := range received {
			for _, cmd := range cmds {
				if cmd.Process != nil {
					_ = unix.Kill(-cmd.Process.Pid, number.(unix.Signal))
				}
			}
		}
	}()
	running.Wait()
	var exit exitError
	for rank, code := range codes {
		if code != 0 {
			exit.code, exit.text = max(exit.code, code), exit.text+c.complaint(fmt.Sprintf("%s: task %d: Exited with exit code %d", node, rank, code))
		}
	}
	return exit
}

// labeller starts each line with a task's number.
type labeller struct {
	to     io.Writer
	label  string
	inLine bool
}

func (l *labeller) Write(data []byte) (int, error) {
	var labelled []byte
	for line := range bytes.Lines(data) {
		if !l.inLine {
			labelled = append(labelled, l.label...)
		}
		labelled, l.inLine = append(labelled, line...), line[len(line)-1] != '\n'
	}
	_, err := l.to.Write(labelled)
	return len(data), err
}
