package batch

import (
	"context"
	"fmt"
	"strings"

	"github.com/agent-container/agent-container/internal/console"
)

// Retry runs tasks again, each from its work so far. The agent is told how its last run ended, and the feedback.
func (b *Batch) Retry(ctx context.Context, indexes []int, feedback string, options Options, con console.Console) (ok bool, err error) {
	return b.start(ctx, options, con, choice{tasks: func([]Result) []int { return indexes }, reopen: func(results []Result) error {
		for _, i := range indexes {
			if r := results[i]; r.Run == "" && r.FilesChanged > 0 && !r.Applied {
				return fmt.Errorf("%q has only a patch, from an earlier agent-container; apply it first, and then retry", r.Name)
			}
		}
		for _, i := range indexes {
			result := results[i]
			result.Retry = &Retry{From: result.Run, Prompt: b.retryPrompt(i, result, feedback)}
			result.State, result.Error = NotRun, "" // so that resume takes it up if this attempt does not
			if err := b.storeResult(i, result); err != nil {
				return err
			}
		}
		return nil
	}})
}

func (b *Batch) retryPrompt(index int, last Result, feedback string) string {
	const checkOutput = 16 << 10
	var parts []string
	if last.Retry != nil {
		parts = append(parts, last.Retry.Prompt)
	}
	if last.Run != "" {
		parts = append(parts, "You have worked on this task before, and your changes are in the workspace. Go on from there.")
	}
	if last.State != NotRun && last.Error != "" {
		parts = append(parts, "That run ended early: "+last.Error)
	}
	if last.CheckCode != nil && *last.CheckCode != 0 {
		output := b.logTail(index, checkOutput)
		if start := strings.LastIndex(output, "agent-container: check: "); start >= 0 {
			output = output[start:]
		}
		parts = append(parts, fmt.Sprintf("The check `%s` then failed. The end of its output:\n\n%s", b.Tasks[index].Check, strings.TrimSpace(output)))
	}
	if feedback != "" {
		parts = append(parts, "The user's feedback:\n"+feedback)
	}
	return strings.Join(parts, "\n\n")
}
