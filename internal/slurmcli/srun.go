package slurmcli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agent-container/agent-container/backend"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/jobs"
	"github.com/agent-container/agent-container/internal/paths"
	"github.com/agent-container/agent-container/internal/wire"
)

var srunSyntax = syntax{
	served: jobOptions + ` cpu-bind= cpu_bind= X|disable-status exact jobid= K|kill-on-bad-exit? l|label mpi= overlap E|preserve-env quit-on-interrupt
		u|unbuffered W|wait= whole h|help`,
	refused: refusedJobOptions + ` accel-bind= bcast? bcast-exclude= compress? epilog= het-group= I|immediate? msg-timeout= multi-prog Z|no-allocate prolog=
		pty? r|relative= resv-ports? send-libs? slurmd-debug= task-epilog= task-prolog= T|threads=`,
	stopsAtWord: true, badUsage: 255,
}

func (c command) srun(args []string) error {
	given, argv, err := c.parse(srunSyntax, args)
	switch mpi, id := given.get("mpi"), given.get("jobid"); {
	case err != nil:
		return err
	case len(argv) == 0:
		return exitError{code: 1, text: "srun: fatal: No command given to execute.\n"}
	case slices.Contains(argv, ":"):
		return notServed("a heterogeneous job")
	case mpi != "" && mpi != "none":
		return errors.New("--mpi is not available in the sandbox; start the ranks of one node with mpirun")
	case id != "" && (id != os.Getenv("SLURM_JOB_ID") || !paths.IsDir(jobDir)):
		return notServed("--jobid of another job")
	case paths.IsDir(jobDir) && os.Getenv("SLURM_JOB_ID") != "":
		return c.step(given, argv)
	}
	return c.runAsJob(given, args, argv)
}

// runAsJob submits a job whose one step is this very command line, and shows its output until it ends.
func (c command) runAsJob(given options, args, argv []string) error {
	dir, err := newSpool()
	if err != nil {
		return fmt.Errorf("the job's output passes through the home, which has no room: %w", err)
	}
	defer func() { _ = os.RemoveAll(string(dir)) }()
	s := script{Args: append([]string{backend.GuestPath, wire.SlurmFlag, "srun"}, args...), Name: filepath.Base(argv[0]), Spool: string(dir)}
	job, err := newJob(append(given, option{name: "no-requeue"}), s, argv[0], exportedBy("ALL"))
	if err != nil {
		return err
	}
	job.Tied = true
	reply, launcher, err := c.open(jobs.Request{Verb: jobs.Submit, Job: job})
	if err != nil {
		return err
	}
	defer launcher.Close()
	if fmt.Fprint(c.err, reply.Err); job.TestOnly {
		return nil
	}
	interrupted, stop := signalContext()
	defer stop()
	ended := make(chan error, 2)
	go func() {
		if err := dir.feed(c.in); err != nil {
			ended <- err
		}
	}()
	out, said := &tail{path: dir.path("out"), to: c.out}, &tail{path: dir.path("err"), to: c.err}
	go func() {
		began, told := time.Now(), given.has("quiet")
		err := c.await(reply.ID, func(state string) {
			if state == "PENDING" && !told && time.Since(began) > 3*time.Second {
				told = true
				fmt.Fprintf(c.err, "srun: job %d queued and waiting for resources\n", reply.ID)
			}
			out.copy()
			said.copy()
		})
		out.copy()
		said.copy()
		if _, hasLeftQueue := errors.AsType[exitError](err); hasLeftQueue {
			_, _ = launcher.Write([]byte{0}) // there is nothing to cancel
		}
		ended <- err
	}()
	select {
	case err := <-ended:
		return err
	case <-interrupted.Done():
		return exitError{code: 130, text: "srun: forcing job termination\n"}
	}
}

// spool is a directory in the home, which every node has. It carries the streams between an srun and its job.
type spool string

func newSpool() (spool, error) {
	parent := filepath.Join(os.Getenv("HOME"), ".cache")
	_ = os.MkdirAll(parent, 0o700)
	dir, err := os.MkdirTemp(parent, "srun-")
	for _, name := range []string{"in", "end", "out", "err"} { // made now, since NFS would remember for a while that they were missing
		if err == nil {
			err = os.WriteFile(spool(dir).path(name), nil, 0o600)
		}
	}
	return spool(dir), err
}

func (s spool) path(name string) string { return filepath.Join(string(s), name) }

// feed stores the job's input as it comes, and then marks its end.
func (s spool) feed(in io.Reader) error {
	const most = 100e6
	if !console.IsTerminal(in) {
		if n, _ := io.Copy(appender(s.path("in")), io.LimitReader(in, most)); n == most {
			return errors.New("standard input is too long to carry to the job; give it a file with --input")
		}
	}
	return os.WriteFile(s.path("end"), []byte("\n"), 0o600)
}

// connect gives the job's command its streams.
func (s spool) connect(cmd *exec.Cmd) error {
	input, fed, err := os.Pipe()
	if err != nil {
		return err
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = input, appender(s.path("out")), appender(s.path("err")), time.Second
	go func() {
		defer fed.Close()
		for in, end := (&tail{path: s.path("in"), to: fed}), []byte(nil); len(end) == 0; time.Sleep(100 * time.Millisecond) {
			end, _ = os.ReadFile(s.path("end"))
			in.copy()
		}
	}()
	return nil
}

// appender and tail open their file for each use, which is what makes NFS show one node's writes to another.
type appender string

func (path appender) Write(data []byte) (int, error) {
	file, err := os.OpenFile(string(path), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return 0, err
	}
	n, err := file.Write(data)
	return n, cmp.Or(err, file.Close())
}

type tail struct {
	path   string
	to     io.Writer
	offset int64
}

// copy passes on what is new.
func (t *tail) copy() {
	if file, err := os.Open(t.path); err == nil {
		defer file.Close()
		n, _ := io.Copy(t.to, io.NewSectionReader(file, t.offset, 1<<62))
		t.offset += n
	}
}

func signalContext() (context.Context, context.CancelFunc) {
	return signal.NotifyContext(context.Background(), unix.SIGINT, unix.SIGTERM, unix.SIGHUP)
}
