package launch

import (
	"cmp"
	"io"
	"sync"

	"github.com/agent-container/agent-container/internal/approval"
	"github.com/agent-container/agent-container/internal/clipboard"
	"github.com/agent-container/agent-container/internal/console"
	"github.com/agent-container/agent-container/internal/plan"
	"github.com/agent-container/agent-container/internal/runs"
	"github.com/agent-container/agent-container/internal/sandbox"
	"github.com/agent-container/agent-container/internal/session"
	"github.com/agent-container/agent-container/internal/stream"
)

func isHeadless(task plan.Task) bool { return task.Prompt != "" && !task.TUI }

// streams carry a command's output to the terminal, to the record, or to both.
type streams struct {
	sandbox.Attachment
	record   *runs.Run
	terminal *console.Console // nil if nobody attends
	stored   *runs.Output     // nil if the output is the user's alone, as with a TUI or in a pipeline
	decoder  *stream.Decoder  // nil unless the agent was asked for events
}

func connect(approved *approval.Approved, form string, p *plan.Plan, record *runs.Run, terminal *console.Console) *streams {
	s := &streams{record: record, terminal: terminal}
	s.IsAgent, s.Headless = !approved.Task().Exec, isHeadless(approved.Task())
	var outs, errs []io.Writer
	if isHeadless(approved.Task()) || terminal == nil {
		s.stored = record.OpenOutput(p.Secrets)
		outs, errs = append(outs, s.stored), append(errs, s.stored) // first, so that it has what the terminal refuses
	}
	if terminal != nil {
		abandon := make(chan struct{})
		s.Streams.In, s.Foreground, s.Abandon = terminal.In, true, sync.OnceFunc(func() { close(abandon) })
		outs = append(outs, console.Abandonable(clipboard.Guard(terminal.Out), abandon))
		errs = append(errs, console.Abandonable(clipboard.Guard(terminal.Err), abandon))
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
	s.Streams.Out = s.decoder
	return s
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
		s.record.InputTokens, s.record.OutputTokens, s.record.CostUSD = summary.InputTokens, summary.OutputTokens, summary.CostUSD
		err = s.decoder.Err()
	}
	if s.terminal != nil {
		err = cmp.Or(err, console.Settle(s.terminal.Out))
	}
	return code, session.CheckOutput(err)
}

func (s *streams) close() error {
	if s.stored == nil {
		return nil
	}
	return s.stored.Close()
}
