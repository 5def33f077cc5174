package launch

import (
	"cmp"
	"io"
	"sync/atomic"

	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/sandbox"
	"github.com/agent-container/agent-container/internal/screen"
	"github.com/agent-container/agent-container/internal/session"
	"github.com/agent-container/agent-container/internal/spec"
	"github.com/agent-container/agent-container/internal/stream"
	"github.com/agent-container/agent-container/internal/wire"
)

func isHeadless(task plan.Task) bool { return task.Prompt != "" && !task.TUI }

// HasScreen reports whether a detached run's command has a terminal to attach to.
func HasScreen(record *runs.Run) bool {
	described, err := spec.Load(record.SpecPath())
	return err != nil || !isHeadless(described.Task)
}

// streams carry a command's output to the terminal, to the record, or to both.
type streams struct {
	sandbox.Attachment
	record   *runs.Run
	terminal *console.Console // nil if nobody attends
	stored   *runs.Output     // nil if the output is the user's alone, as with a TUI or in a pipeline
	decoder  *stream.Decoder  // nil unless the agent was asked for events
	screen   *screen.Screen   // nil unless the run is detached, and its command has a terminal
	usage    atomic.Pointer[runs.Usage]
}

func connect(approved *approval.Approved, form string, p *plan.Plan, record *runs.Run, terminal *console.Console) *streams {
	s := &streams{record: record, terminal: terminal}
	s.IsAgent, s.Headless = !approved.Task().Exec, isHeadless(approved.Task())
	var outs, errs []io.Writer
	if record.Detached && !isHeadless(approved.Task()) {
		s.stored = record.OpenTranscript(p.Secrets)
		s.screen = screen.New(wire.Size{Rows: 40, Cols: 120}, s.stored)
		s.Streams = console.Console{In: s.screen, Out: s.screen, Err: s.screen}
		return s
	}
	if isHeadless(approved.Task()) || terminal == nil {
		s.stored = record.OpenOutput(p.Secrets)
		outs, errs = append(outs, s.stored), append(errs, s.stored) // first, so that it has what the terminal refuses
	}
	if terminal != nil {
		out, err, abandon := session.Outputs(*terminal)
		s.Streams.In, s.Foreground, s.Abandon = terminal.In, true, abandon
		outs, errs = append(outs, out), append(errs, err)
	}
	s.Streams.Out, s.Streams.Err = join(outs), join(errs)
	if !approved.Task().Stream {
		return s
	}
	render := stream.Pretty
	if form == "json" {
		render = stream.JSON
	}
	var renderers []stream.Renderer
	for _, out := range outs {
		renderers = append(renderers, render(out))
	}
	s.decoder = stream.NewDecoder(approved.Agent().Events, renderers...)
	s.Streams.Out = s
	return s
}

// Write decodes the agent's events, and notes what it has spent.
func (s *streams) Write(data []byte) (int, error) {
	n, err := s.decoder.Write(data)
	s.usage.Store(new(usageOf(s.decoder.SoFar())))
	return n, err
}

func usageOf(summary stream.Summary) runs.Usage {
	return runs.Usage{InputTokens: summary.InputTokens, OutputTokens: summary.OutputTokens, CostUSD: summary.CostUSD}
}

func (s *streams) usageSoFar() runs.Usage { return *cmp.Or(s.usage.Load(), &runs.Usage{}) }

// adjust gives a detached run's session its terminal, which also shows what the launcher says.
func (s *streams) adjust(run *session.Session) {
	if s.screen != nil {
		run.Terminal, run.Console.Err = s.screen, io.MultiWriter(s.screen.Messages(), run.Console.Err)
	}
}

// join leaves a single writer as it is, so that the session can see whether it is a terminal.
func join(writers []io.Writer) io.Writer {
	if len(writers) == 1 {
		return writers[0]
	}
	return io.MultiWriter(writers...)
}

// finish puts what the command's events said in the record. A failure among them changes the exit code.
func (s *streams) finish(code int) (_ int, err error) {
	if s.decoder != nil {
		summary := s.decoder.Finish(code)
		code, s.record.Error = summary.ExitCode, summary.Error
		s.record.Usage = usageOf(summary)
		err = s.decoder.Err()
	}
	if s.terminal != nil {
		err = cmp.Or(err, console.Settle(s.terminal.Out))
	}
	return code, session.CheckOutput(err)
}

func (s *streams) close() error {
	if s.screen != nil {
		s.screen.Close()
	}
	if s.stored == nil {
		return nil
	}
	return s.stored.Close()
}
