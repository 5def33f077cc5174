package jobs

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/slurm"
	"github.com/agent-container/agent-container/internal/spec"
)

// maxRequestBytes has room for the largest script that Slurm takes by default.
const maxRequestBytes = 5 << 20

// Options are what one sandbox may submit, and how.
type Options struct {
	Slurm  slurm.Client
	Ledger Ledger
	Caps   Cost
	// Partitions are those that are allowed; none means the default one.
	Partitions []string
	// Spec and State make the stored run of each job.
	Spec  spec.Spec
	State runs.State
	// Guest is this program, where every node sees it. User is the user's name.
	Guest, User string
	// Element is set if the sandbox is itself a job.
	Element *Element
}

// Server answers the commands of one sandbox.
type Server struct {
	Options
	polls throttle
	// slots bound the requests that are in memory, and the commands that run for them.
	slots chan struct{}
	// serving is held for reading while a request is under way.
	serving sync.RWMutex

	submitting sync.Mutex
	partitions map[string]partition

	accounting sync.Mutex
	// settled has the rows of the jobs that will not change again, by id.
	settled map[int][]Row
}

// NewServer does nothing until it is asked something.
func NewServer(options Options) *Server {
	const atOnce = 8
	return &Server{Options: options, polls: throttle{answers: map[question]*answer{}, now: time.Now}, slots: make(chan struct{}, atOnce), settled: map[int][]Row{}}
}

// Serve answers one connection. A request that has arrived is carried through, even if ctx ends.
func (s *Server) Serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	s.serving.RLock()
	defer s.serving.RUnlock()
	ctx = context.WithoutCancel(ctx)
	var request Request
	var reply Reply
	s.slots <- struct{}{}
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	if err := gob.NewDecoder(io.LimitReader(conn, maxRequestBytes)).Decode(&request); err != nil {
		reply = refusal(errors.New("the request is too large, or damaged; keep a script under 3 MB"))
	} else {
		reply = s.answer(ctx, request)
	}
	<-s.slots
	_ = conn.SetReadDeadline(time.Time{})
	reply.Now = time.Now().Format(TimeLayout)
	encoder := gob.NewEncoder(conn)
	_ = encoder.Encode(reply) // the command may have been interrupted
	switch {
	case request.Verb == Attend && reply.Code == 0:
		s.Element.notify(conn, encoder)
	case request.Job.Tied && reply.ID != 0:
		if done, _ := conn.Read(make([]byte, 1)); done == 0 {
			s.control(ctx, Request{Verb: Cancel, Refs: []Ref{{ID: reply.ID}}})
		}
	}
}

// Wait returns once no request is under way. The sandbox must have ended.
func (s *Server) Wait() {
	s.serving.Lock()
	defer s.serving.Unlock()
}

func (s *Server) answer(ctx context.Context, request Request) Reply {
	const maxRefs = 10_000
	if len(request.Refs) > maxRefs || slices.ContainsFunc(request.Refs, func(ref Ref) bool { return !ref.valid() }) {
		return refusal(errors.New("Invalid job id specified")) //nolint:staticcheck // Slurm's own words
	}
	switch request.Verb {
	case Submit:
		return s.submit(ctx, request.Job)
	case Queue:
		return s.queue(ctx)
	case Accounting:
		return s.account(ctx, request.Refs)
	case Show:
		return s.show(ctx, request.Refs)
	case Cancel, Requeue, Release:
		return s.control(ctx, request)
	case Nodes:
		return s.nodes(ctx, request.Nodes)
	case Accounts:
		return s.accounts(ctx)
	case Version:
		return s.polls.ask(question{verb: Version}, func() Reply { return s.call(ctx, "sinfo", "--version") })
	case Attend:
		if s.Element != nil {
			return Reply{Start: s.Element.start}
		}
	}
	return refusal(errors.New("the launcher does not know this request"))
}

// RefusalMark starts the Err of a Reply that is the launcher's own. The command inside puts its name there.
const RefusalMark = "\x00"

func refusal(err error) Reply { return Reply{Err: RefusalMark + err.Error(), Code: 1} }

// call runs one of Slurm's commands.
func (s *Server) call(ctx context.Context, argv ...string) Reply {
	return replyOf(s.Slurm.Call(ctx, "", argv...))
}

func replyOf(result slurm.Result, err error) Reply {
	if err != nil {
		return refusal(err)
	}
	return Reply{Out: result.Out, Err: result.Err, Code: result.Code}
}
