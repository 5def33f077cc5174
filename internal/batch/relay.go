package batch

import (
	"bytes"
	"context"
	"encoding/gob"
	"io"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/host"
	"github.com/agent-container/agent-container/internal/launch"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/relay"
	"github.com/agent-container/agent-container/vendors"
)

// RelayCommand is the hidden command that calls ServeRelay.
const RelayCommand = "batch-relay"

// startRelay leaves a process on this host for an attempt's jobs, and gives them their ticket.
func (b *Batch) startRelay(ctx context.Context, a attempt, con console.Console) error {
	var plans []*plan.Plan
	for _, task := range Samples(b.Tasks) {
		ready, err := b.load(ctx, task, nil, con)
		if err != nil {
			return err
		}
		p, err := ready.Approved.Plan()
		if err != nil {
			return err
		}
		plans = append(plans, p)
	}
	catalog, err := vendors.Load(b.Settings.Config.Dirs.Config)
	if err != nil {
		return err
	}
	server, listener, variables, err := relay.Open(b.caller.Host.Env, catalog, plans...)
	if err != nil {
		return err
	}
	defer listener.Close()
	port, err := listener.File()
	if err != nil {
		return err
	}
	defer port.Close()
	var described bytes.Buffer
	if err := gob.NewEncoder(&described).Encode(server); err != nil {
		return err
	}
	cmd := b.caller.Programs.Command(context.WithoutCancel(ctx), a.Program, RelayCommand, b.dir, strconv.Itoa(a.Number))
	cmd.Dir, cmd.ExtraFiles, cmd.SysProcAttr = "/", []*os.File{port}, &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	defer input.Close()
	if _, err := described.WriteTo(input); err != nil {
		return err
	}
	b.caller.Programs = b.caller.Programs.With(variables)
	con.Say("the jobs connect through a relay on %s, which ends with the last of them", host.Node())
	if note := launch.LogoutNote(ctx, b.caller.Host, b.caller.Programs, "the relay"); note != "" {
		con.Say("%s", note)
	}
	return nil
}

// ServeRelay serves what startRelay passed on, until no job of that attempt is left.
func (b *Batch) ServeRelay(ctx context.Context, number int, input io.Reader) error {
	var server relay.Server
	if err := gob.NewDecoder(input).Decode(&server); err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(3, "relay"))
	if err != nil {
		return err
	}
	go func() {
		defer listener.Close()
		for delay := time.Second; b.hasJobs(ctx, number); delay = min(delay+delay/4, time.Minute) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(delay):
			}
		}
	}()
	return server.Serve(listener, b.caller.Host)
}

// hasJobs is true while Slurm cannot say, since ending the relay would fail every job.
func (b *Batch) hasJobs(ctx context.Context, number int) bool {
	a, err := b.attempt()
	switch {
	case err != nil:
		return !os.IsNotExist(err)
	case a.Number != number:
		return false
	case a.Owner != "" && b.ownerLives(a): // it is still submitting
		return true
	case len(a.Arrays) == 0:
		return false
	}
	queue, err := b.slurm().Queue(ctx, b.jobName(), a.jobs())
	return err != nil || len(queue) > 0
}
